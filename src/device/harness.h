/* Holds a device's kernels against the reference. A new kernel is a new row in harness.c. */
#ifndef SW_DEVICE_HARNESS_H
#define SW_DEVICE_HARNESS_H

#include "device/device.h"

/* Fails with SW_ERR_MISMATCH, naming the kernel, unless each gives the reference's bits wherever
 * its buffers are cut, and writes nothing past their end. */
sw_status sw_device_check_kernels(const sw_device *device);

#endif
