/* The only way between tensors and the host memory that files are written from and read into.
 * `device` is where the tensor is, or NULL for the host. Any thread may call these. A
 * failure is kept by the device, and must be asked for before the result counts. */
#ifndef SW_CHECKPOINT_TRANSFER_H
#define SW_CHECKPOINT_TRANSFER_H

#include <string.h>

#include "device/halves.h"

/* Files hold fp32 for a tensor whose `dtype` is 16 bits wide, and sizes count the file's bytes. */
static inline int64_t sw_tensor_bytes(sw_dtype dtype, int64_t file_bytes)
{
    return dtype == SW_F32 ? file_bytes : file_bytes / 2;
}

static inline void sw_copy_to_host(const sw_device *device, void *host, const void *tensor,
                                   sw_dtype dtype, size_t size_bytes)
{
    if (dtype != SW_F32)
        sw_download_widened(device, host, device ? tensor : memcpy(host, tensor, size_bytes / 2),
                            dtype, (int64_t)(size_bytes / sizeof(float)));
    else if (device)
        device->download(device, host, tensor, size_bytes);
    else
        memcpy(host, tensor, size_bytes);
}

/* Gives whether the tensor now has those very values. */
static inline bool sw_copy_from_host(const sw_device *device, void *tensor, sw_dtype dtype,
                                     const void *host, size_t size_bytes)
{
    if (dtype != SW_F32)
        return sw_upload_rounded(device, tensor, dtype, host,
                                 (int64_t)(size_bytes / sizeof(float))) &&
               size_bytes % sizeof(float) == 0;
    if (device)
        device->upload(device, tensor, host, size_bytes);
    else
        memcpy(tensor, host, size_bytes);
    return true;
}

#endif
