/* Uploads and downloads by way of pinned memory, so that they don't stop the host. */
#ifndef SW_NN_CUDA_TRANSFERS_H
#define SW_NN_CUDA_TRANSFERS_H

#include "base/error.h"
#include "device/device.h"

typedef struct sw_transfers sw_transfers;

/* Borrows `device`. Release `*out` with sw_transfers_destroy(), which accepts NULL. */
sw_status sw_transfers_create(const sw_device *device, sw_transfers **out);
void sw_transfers_destroy(sw_transfers *transfers);

/* These wait only if the pinned memory is full. */
sw_status sw_transfers_upload(sw_transfers *transfers, void *memory, const void *host,
                              int64_t size_bytes);
sw_status sw_transfers_download(sw_transfers *transfers, void *host, const void *memory,
                                int64_t size_bytes);

/* Waits for the last transfer, and hands the downloads over. */
sw_status sw_transfers_finish(sw_transfers *transfers);

#endif
