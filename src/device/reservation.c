#include "device/reservation.h"

#include "base/memory.h"

sw_status sw_reservation_init(sw_reservation *self, const sw_device *device, size_t size_bytes,
                              size_t start_bytes)
{
    *self = (sw_reservation){device, {.size_bytes = device->is_host ? size_bytes : start_bytes}};
    self->start.memory = device->alloc(device, self->start.size_bytes);
    return self->start.memory ? SW_OK : SW_ERR_MEMORY;
}

void sw_reservation_free(sw_reservation *self, bool frees_memory)
{
    const sw_device *device = self->device;
    if (self->start.memory && frees_memory)
        device->free(device, self->start.memory, self->start.size_bytes);
    for (sw_reserved_piece *piece = self->start.next, *next; piece; piece = next) {
        next = piece->next;
        if (frees_memory) device->free(device, piece->memory, piece->size_bytes);
        sw_free(piece);
    }
    *self = (sw_reservation){0};
}

sw_status sw_reservation_claim(sw_reservation *self, size_t offset_bytes, size_t size_bytes)
{
    if (sw_reservation_at(self, offset_bytes, size_bytes)) return SW_OK;
    sw_reserved_piece *piece = sw_calloc(1, sizeof *piece);
    char *memory = piece ? self->device->alloc(self->device, size_bytes) : NULL;
    if (!memory) {
        sw_free(piece);
        return SW_ERR_MEMORY;
    }
    *piece = (sw_reserved_piece){offset_bytes, size_bytes, memory, self->start.next};
    self->start.next = piece;
    return SW_OK;
}

char *sw_reservation_at(const sw_reservation *self, size_t offset_bytes, size_t size_bytes)
{
    for (const sw_reserved_piece *piece = &self->start; piece; piece = piece->next)
        if (offset_bytes >= piece->offset_bytes &&
            offset_bytes + size_bytes <= piece->offset_bytes + piece->size_bytes)
            return piece->memory + (offset_bytes - piece->offset_bytes);
    return NULL;
}
