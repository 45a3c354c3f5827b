/* Choosing a GPU, and keeping its first failure. */
#include <stdatomic.h>
#include <string.h>

#include "base/memory.h"
#include "device/cuda/kernels.h"
#include "device/cuda/state.h"

#if CUDART_VERSION / 1000 == 12
#define NEEDED_DRIVER "driver 525 or later"
#elif CUDART_VERSION / 1000 == 13
#define NEEDED_DRIVER "driver 580 or later; update the driver, or build with CUDA 12"
#else
#define NEEDED_DRIVER "a later driver"
#endif

bool sw_cuda_check(const sw_device *device, const char *what, int error)
{
    sw_cuda_device *self = (sw_cuda_device *)device;
    const char *none = NULL;
    if (error != cudaSuccess && atomic_compare_exchange_strong(&self->failed_call, &none, what))
        self->error = error;
    return error == cudaSuccess;
}

sw_cuda_device *sw_cuda_enter(const sw_device *device)
{
    sw_cuda_device *self = (sw_cuda_device *)device;
    SW_CUDA_CALL(self, cudaSetDevice, device->index);
    return self;
}

static sw_status cuda_status(const sw_device *device)
{
    const sw_cuda_device *self = (const sw_cuda_device *)device;
    if (!self->failed_call) return SW_OK;
    while (self->error == cudaSuccess) continue; /* another thread is just storing it */
    cudaError_t error = (cudaError_t)self->error;
    return SW_FAIL(error == cudaErrorMemoryAllocation ? SW_ERR_MEMORY : SW_ERR_SYSTEM,
                   "GPU %d failed, as %s found: %s%s", device->index, self->failed_call,
                   cudaGetErrorString(error),
                   error == cudaErrorNoKernelImageForDevice
                       ? "; build with its compute capability in SW_CUDA_ARCHITECTURES"
                       : "");
}

static void cuda_destroy(const sw_device *device)
{
    sw_cuda_device *self = sw_cuda_enter(device);
    sw_cuda_memory_close(self);
    sw_cuda_streams_close(self);
    sw_free(self);
}

int sw_cuda_device_count(void)
{
    int count = 0, driver_version = 0;
    cudaError_t error = cudaGetDeviceCount(&count);
    if (error == cudaSuccess && count > 0) return count;
    cudaDriverGetVersion(&driver_version);
    if (driver_version == 0)
        sw_error_format("there is no GPU to use: no NVIDIA driver is installed");
    else if (error == cudaErrorInsufficientDriver)
        sw_error_format("there is no GPU to use: the driver is for CUDA %d, and this build is for "
                        "CUDA %d, which needs %s",
                        driver_version / 1000, CUDART_VERSION / 1000, NEEDED_DRIVER);
    else
        sw_error_format("there is no GPU to use: %s",
                        cudaGetErrorString(error ? error : cudaErrorNoDevice));
    return 0;
}

static sw_status choose_index(const sw_comm_config *config, int local_rank, int *index)
{
    int count = sw_cuda_device_count();
    if (count == 0) return SW_ERR_UNSUPPORTED;
    if (config->device_index < -1 || config->device_index >= count)
        return SW_FAIL(SW_ERR_ARGUMENT, "there is no GPU %d: this process sees %d",
                       config->device_index, count);
    *index = config->device_index >= 0 ? config->device_index : local_rank % count;
    return SW_OK;
}

static void find_facts(sw_cuda_device *self)
{
    struct cudaDeviceProp properties;
    sw_gpu_facts *facts = &self->table.facts;
    if (!SW_CUDA_CALL(self, cudaGetDeviceProperties, &properties, self->table.index)) return;
    memcpy(self->table.uuid, properties.uuid.bytes, sizeof self->table.uuid);
    *facts = (sw_gpu_facts){"", properties.major, properties.minor,
                            (int64_t)properties.totalGlobalMem, .runtime_version = CUDART_VERSION};
    memcpy(facts->name, properties.name, sizeof facts->name - 1);
    SW_CUDA_CALL(self, cudaDriverGetVersion, &facts->driver_version);
}

sw_status sw_device_open_cuda(const sw_comm_config *config, int local_rank, const sw_device **out)
{
    int index;
    if (!config->allocate != !config->release)
        return SW_FAIL(SW_ERR_ARGUMENT, "`allocate` and `release` must be given together");
    SW_TRY(choose_index(config, local_rank, &index));
    sw_cuda_device *self = sw_calloc(1, sizeof *self);
    if (!self) return SW_ERR_MEMORY;
    self->config = *config;
    self->table =
        (sw_device){"cuda", SW_DEVICE_CUDA, index, .status = cuda_status, .destroy = cuda_destroy};
    sw_cuda_enter(&self->table);
    find_facts(self);
    sw_cuda_streams_open(self);
    sw_cuda_memory_open(self);
    sw_cuda_shared_pinned_open(self);
    sw_cuda_kernels_open(&self->table);

    sw_status status = cuda_status(&self->table);
    if (status == SW_OK)
        *out = &self->table;
    else
        cuda_destroy(&self->table);
    return status;
}
