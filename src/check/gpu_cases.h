/* The harness's cases, and more at the sizes for which a GPU chooses other code. */
#ifndef SW_CHECK_GPU_CASES_H
#define SW_CHECK_GPU_CASES_H

#include "nn/harness/harness.h"

int sw_gpu_case_count(void);
sw_kernel_case sw_gpu_case(int index);

#endif
