#include "base/fifo.h"

#include <string.h>

#include "base/memory.h"

sw_status sw_fifo_init(sw_fifo *self, size_t item_bytes, size_t capacity)
{
    *self = (sw_fifo){sw_calloc(capacity + 1, item_bytes), item_bytes, .capacity = capacity + 1};
    return self->items ? SW_OK : SW_ERR_MEMORY;
}

void sw_fifo_free(sw_fifo *self)
{
    sw_free(self->items);
    *self = (sw_fifo){0};
}

void *sw_fifo_push(sw_fifo *self)
{
    if (self->count == self->capacity) {
        char *grown = sw_realloc(self->items, 2 * self->capacity, self->item_bytes);
        if (!grown) return NULL;
        /* What had wrapped round now follows the rest. */
        memcpy(grown + self->capacity * self->item_bytes, grown, self->first * self->item_bytes);
        self->items = grown;
        self->capacity *= 2;
    }
    return memset(sw_fifo_at(self, self->count++), 0, self->item_bytes);
}

void sw_fifo_pop(sw_fifo *self)
{
    self->first = (self->first + 1) % self->capacity;
    self->count--;
}
