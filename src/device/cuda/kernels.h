#ifndef SW_DEVICE_CUDA_KERNELS_H
#define SW_DEVICE_CUDA_KERNELS_H

#include "device/cuda/cuda.h"

/* Fills in the table's kernels, and loads them onto the current GPU. */
void sw_cuda_kernels_open(sw_device *device);

#endif
