/* Launching a grid, and reducing over its threads in a fixed order. */
#ifndef SW_NN_CUDA_THREADS_CUH
#define SW_NN_CUDA_THREADS_CUH

extern "C" {
#include "base/numbers.h"
#include "nn/cuda/state.h"
}

/* A loop over an array that must stay in registers. NOLINTNEXTLINE(bugprone-macro-parentheses) */
#define UNROLLED(index, count) _Pragma("unroll") for (int index = 0; (index) < (count); (index)++)

constexpr int WARP = 32;
constexpr unsigned ALL_LANES = 0xffffffffU;
constexpr int MAX_THREADS = 1024;

struct grid {
    const char *name;
    int64_t block_count;
    int thread_count;
    int shared_bytes;
};

template <typename... Parameters, typename... Arguments>
sw_status launch(void *state, grid shape, void (*kernel)(Parameters...), Arguments... arguments)
{
    constexpr int UNASKED_SHARED_BYTES = 47 * 1024; /* of 48, with room for static arrays */
    if (shape.block_count == 0) return SW_OK;
    if (shape.block_count > INT32_MAX)
        return SW_FAIL(SW_ERR_ARGUMENT, "%s: the micro-batch is too large for one grid",
                       shape.name);
    cudaLaunchConfig_t config = {};
    config.gridDim = dim3((unsigned)shape.block_count);
    config.blockDim = dim3((unsigned)shape.thread_count);
    config.dynamicSmemBytes = (size_t)shape.shared_bytes;
    config.stream = (cudaStream_t)sw_cuda_stream_of(static_cast<sw_cuda_state *>(state));
    cudaError_t error = cudaSuccess;
    if (shape.shared_bytes > UNASKED_SHARED_BYTES)
        error = cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize,
                                     shape.shared_bytes);
    if (error == cudaSuccess) error = cudaLaunchKernelEx(&config, kernel, arguments...);
    if (error == cudaSuccess) return SW_OK;
    return SW_FAIL(error == cudaErrorMemoryAllocation ? SW_ERR_MEMORY : SW_ERR_SYSTEM,
                   "CUDA could not launch %s: %s", shape.name, cudaGetErrorString(error));
}

__device__ inline int thread_index()
{
    return (int)threadIdx.x;
}

__device__ inline int lane_index()
{
    return (int)(threadIdx.x % WARP);
}

__device__ inline int warp_index()
{
    return (int)(threadIdx.x / WARP);
}

struct sum_of {
    __device__ float operator()(float a, float b) const
    {
        return a + b;
    }
};

struct largest_of {
    __device__ float operator()(float a, float b) const
    {
        return fmaxf(a, b);
    }
};

/* Over each LANES neighbouring lanes, which all get the result. */
template <typename Operation, int LANES = WARP, typename T>
__device__ inline T across_lanes(T value)
{
#pragma unroll
    for (int distance = LANES / 2; distance > 0; distance /= 2)
        value = Operation()(value, __shfl_xor_sync(ALL_LANES, value, distance));
    return value;
}

/* Over a block of whole warps, whose threads all get the result. `partial` is shared memory that
 * the block uses for nothing else. */
template <typename Operation, typename T>
__device__ inline T across_block(T value, T neutral, T (&partial)[WARP])
{
    value = across_lanes<Operation>(value);
    if (blockDim.x == WARP) return value;
    if (lane_index() == 0) partial[warp_index()] = value;
    __syncthreads();
    return across_lanes<Operation>(lane_index() < (int)blockDim.x / WARP ? partial[lane_index()]
                                                                         : neutral);
}

#endif
