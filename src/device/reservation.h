/* A range of offsets of which most may never be used. On the host it is one mapping, since pages
 * that nobody touches cost nothing. Elsewhere only its start has memory at first, and each further
 * piece gets its own when it is claimed. */
#ifndef SW_DEVICE_RESERVATION_H
#define SW_DEVICE_RESERVATION_H

#include "device/device.h"

typedef struct sw_reserved_piece {
    size_t offset_bytes, size_bytes;
    char *memory;
    struct sw_reserved_piece *next;
} sw_reserved_piece;

typedef struct sw_reservation {
    const sw_device *device;
    sw_reserved_piece start;
} sw_reservation;

/* Free it after a failure too. */
sw_status sw_reservation_init(sw_reservation *self, const sw_device *device, size_t size_bytes,
                              size_t start_bytes);
/* Accepts a zeroed one. Without `frees_memory`, the device's memory is left to whoever uses it. */
void sw_reservation_free(sw_reservation *self, bool frees_memory);

/* Claims of a piece must all be alike, and must not overlap another. */
sw_status sw_reservation_claim(sw_reservation *self, size_t offset_bytes, size_t size_bytes);
/* NULL unless that much has memory there. */
char *sw_reservation_at(const sw_reservation *self, size_t offset_bytes, size_t size_bytes);

#endif
