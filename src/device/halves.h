/* Between 16-bit values on a device and fp32 on the host, which needn't be aligned. */
#ifndef SW_DEVICE_HALVES_H
#define SW_DEVICE_HALVES_H

#include "device/device.h"

/* On the host, `from` may be `host` itself. */
sw_status sw_download_widened(const sw_device *device, void *host, const void *from, sw_dtype dtype,
                              int64_t count);
/* Gives whether rounding changed no value. A `to` of NULL only asks that, and needs no device. */
bool sw_upload_rounded(const sw_device *device, void *to, sw_dtype dtype, const void *host,
                       int64_t count);

#endif
