#include "device/cpu_kernels.h"

const sw_device sw_device_cpu_ref = CPU_DEVICE_TABLE("cpu");

const sw_device *sw_device_cpu(sw_isa isa)
{
    if (isa >= SW_ISA_AVX512) return &sw_device_cpu_avx512;
    return isa == SW_ISA_AVX2 ? &sw_device_cpu_avx2 : &sw_device_cpu_ref;
}
