#include "device/cpu_kernels.h"

const sw_device sw_device_cpu_avx2 = CPU_DEVICE_TABLE("cpu-avx2");
