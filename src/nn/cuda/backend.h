/* The kernel table on a CUDA device's compute stream. It is compiled and checked in emulation, and
 * has not run on a GPU.
 *
 * Its `finish` waits for the uploads and downloads alone. Later kernels may still be running, ahead
 * of whatever else is put on the stream. */
#ifndef SW_NN_CUDA_BACKEND_H
#define SW_NN_CUDA_BACKEND_H

#include "device/device.h"
#include "nn/kernels.h"

/* The device memory that a backend takes for itself. */
#define SW_CUDA_SCRATCH_BYTES (INT64_C(16) << 20)
#define SW_CUDA_WORKSPACE_BYTES (INT64_C(32) << 20) /* what cuBLAS asks for on Hopper */

/* Borrows `device`. Release `*out` with sw_backend_destroy() whatever the outcome. Only in a build
 * with CUDA. */
sw_status sw_backend_create_cuda(const sw_device *device, sw_backend *out);

#endif
