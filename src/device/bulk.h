/* One kernel over the pieces of many tensors. A GPU takes them in few launches. The host works on
 * each at once, and there several threads may add at the same time. */
#ifndef SW_DEVICE_BULK_H
#define SW_DEVICE_BULK_H

#include "device/device.h"

#define SW_BULK_PIECES 120

/* Set the first two, and zero the rest. */
typedef struct sw_bulk {
    const sw_device *device;
    sw_bulk_kernel kernel;
    int count;
    sw_bulk_piece waiting[SW_BULK_PIECES];
} sw_bulk;

/* Pieces may share their sums, but no memory that another writes. */
void sw_bulk_add(sw_bulk *bulk, const sw_bulk_piece *piece);
/* Puts what still waits on the compute stream. */
void sw_bulk_flush(sw_bulk *bulk);

#endif
