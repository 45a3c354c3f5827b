/* The CUDA device, as those who need no CUDA header see it. */
#ifndef SW_DEVICE_CUDA_CUDA_H
#define SW_DEVICE_CUDA_CUDA_H

#include "device/device.h"

sw_status sw_device_open_cuda(const sw_comm_config *config, int local_rank, const sw_device **out);

/* Keeps a cudaError_t as the device's failure, if it is the first. Returns whether all is well.
 * `what` is a static string. */
bool sw_cuda_check(const sw_device *device, const char *what, int error);

#endif
