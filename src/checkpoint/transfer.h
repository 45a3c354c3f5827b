/* The only way between tensors and the host memory that files are written from and read into.
 * `device` is where the tensor is, or NULL for the host. Any thread may call these. A
 * failure is kept by the device, and must be asked for before the result counts. */
#ifndef SW_CHECKPOINT_TRANSFER_H
#define SW_CHECKPOINT_TRANSFER_H

#include <string.h>

#include "device/device.h"

static inline void sw_copy_to_host(const sw_device *device, void *host, const void *tensor,
                                   size_t size_bytes)
{
    if (device)
        device->download(device, host, tensor, size_bytes);
    else
        memcpy(host, tensor, size_bytes);
}

static inline void sw_copy_from_host(const sw_device *device, void *tensor, const void *host,
                                     size_t size_bytes)
{
    if (device)
        device->upload(device, tensor, host, size_bytes);
    else
        memcpy(tensor, host, size_bytes);
}

#endif
