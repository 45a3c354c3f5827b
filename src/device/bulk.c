#include "device/bulk.h"

void sw_bulk_add(sw_bulk *bulk, const sw_bulk_piece *piece)
{
    const sw_device *device = bulk->device;
    if (device->run_pieces) {
        bulk->waiting[bulk->count++] = *piece;
        if (bulk->count == SW_BULK_PIECES) sw_bulk_flush(bulk);
    } else if (bulk->kernel == SW_BULK_SQUARES) {
        device->sum_squares(device, piece->buffers.gradient, piece->count, piece->sums);
    } else if (bulk->kernel == SW_BULK_LAMB_MOMENTS) {
        device->lamb_moments(device, &piece->rule, &piece->buffers, piece->count, piece->sums);
    } else {
        device->update(device, &piece->rule, &piece->buffers, piece->count);
    }
}

void sw_bulk_flush(sw_bulk *bulk)
{
    if (bulk->count == 0) return;
    bulk->device->run_pieces(bulk->device, bulk->kernel, bulk->waiting, bulk->count);
    bulk->count = 0;
}
