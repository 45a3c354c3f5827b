#include "nn/backend.h"

#include "nn/cpu/backend.h"
#include "nn/cuda/backend.h"

sw_status sw_backend_create(const sw_device *device, int thread_count, sw_backend *out)
{
#if SW_HAVE_CUDA
    if (device->kind == SW_DEVICE_CUDA) return sw_backend_create_cuda(device, out);
#endif
    (void)device;
    sw_cpu_options options;
    SW_TRY(sw_cpu_choose(sw_cpu_isa(), &options));
    return sw_backend_create_cpu(&options, thread_count, out);
}

sw_status sw_backend_arithmetic(const sw_device *device, bool has_bf16_products, const char **name)
{
    *name = "cuda";
    if (device->kind == SW_DEVICE_CUDA) return SW_OK;
    sw_cpu_options options;
    SW_TRY(sw_cpu_choose(sw_cpu_isa(), &options));
    *name = sw_cpu_arithmetic(&options, has_bf16_products);
    return SW_OK;
}
