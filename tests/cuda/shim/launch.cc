/* Launches, within the limits that CUDA documents. */
#include "cuda_runtime.h"

#include <pthread.h>

extern "C" bool sw_double_skips_kernels(void);

namespace
{
struct queued_grid {
    uint3 grid_size, block_size;
    size_t shared_bytes;
    void (*thread)(void *);
    void *call;
    void (*destroy)(void *);
};

struct allowance {
    const void *kernel;
    int shared_bytes;
};

pthread_mutex_t allowances_lock = PTHREAD_MUTEX_INITIALIZER;
allowance allowances[256];

/* Sets it first, unless `shared_bytes` is negative. */
int shared_limit(const void *kernel, int shared_bytes)
{
    pthread_mutex_lock(&allowances_lock);
    allowance *entry = allowances;
    while (entry->kernel && entry->kernel != kernel) entry++;
    if (shared_bytes >= 0) *entry = {kernel, shared_bytes};
    int limit = entry->kernel ? entry->shared_bytes : SW_SHIM_DEFAULT_SHARED_BYTES;
    pthread_mutex_unlock(&allowances_lock);
    return limit;
}

bool fits(dim3 size, unsigned x, unsigned y, unsigned z)
{
    return size.x && size.y && size.z && size.x <= x && size.y <= y && size.z <= z;
}

void run(void *context)
{
    queued_grid *grid = static_cast<queued_grid *>(context);
    if (!sw_double_skips_kernels())
        sw_shim_run(grid->grid_size, grid->block_size, grid->shared_bytes, grid->thread,
                    grid->call);
    grid->destroy(grid->call);
    delete grid;
}
} // namespace

cudaError_t shim::set_attribute(const void *kernel, cudaFuncAttribute attribute, int value)
{
    if (attribute != cudaFuncAttributeMaxDynamicSharedMemorySize || value < 0 ||
        value > SW_SHIM_MAX_SHARED_BYTES)
        return cudaErrorInvalidValue;
    shared_limit(kernel, value);
    return cudaSuccess;
}

cudaError_t shim::launch(const cudaLaunchConfig_t &config, const void *kernel,
                         void (*thread)(void *), void *call, void (*destroy)(void *))
{
    dim3 block = config.blockDim;
    auto *grid =
        new queued_grid{config.gridDim, block, config.dynamicSmemBytes, thread, call, destroy};
    cudaError_t error = cudaSuccess;
    if (!fits(config.gridDim, INT32_MAX, 65535, 65535) || !fits(block, 1024, 1024, 64) ||
        block.x * block.y * block.z > SW_SHIM_MAX_THREADS)
        error = cudaErrorInvalidConfiguration;
    else if (config.dynamicSmemBytes > (size_t)shared_limit(kernel, -1))
        error = cudaErrorInvalidValue;
    else
        error = cudaLaunchHostFunc(config.stream, run, grid);
    if (error != cudaSuccess) {
        destroy(call);
        delete grid;
    }
    return error;
}
