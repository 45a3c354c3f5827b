#ifndef SW_NN_BACKEND_H
#define SW_NN_BACKEND_H

#include "device/device.h"
#include "nn/kernels.h"

/* The kernels that models run on `device`, which it borrows. Release `*out`, which starts zeroed,
 * with sw_backend_destroy() whatever the outcome. */
sw_status sw_backend_create(const sw_device *device, int thread_count, sw_backend *out);

/* Names the arithmetic of those kernels: within a release, machines that give one name give the
 * same bits. `has_bf16_products` says whether the job multiplies bf16 matrices. Checkpoints keep
 * the names, so they never change. */
sw_status sw_backend_arithmetic(const sw_device *device, bool has_bf16_products, const char **name);

#endif
