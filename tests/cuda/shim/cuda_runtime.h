/* Stands in for the header that nvcc puts before every .cu file, so that a C++ compiler can build
 * the kernels' own source. The C API is the real header's, and doubles/ implements it. A launch,
 * which must be written with cudaLaunchKernelEx, joins its stream as a host function. */
#ifndef SW_SHIM_CUDA_RUNTIME_H
#define SW_SHIM_CUDA_RUNTIME_H

#include <cuda_runtime_api.h>
#include <vector_functions.h>

#include <math.h>
#include <stdint.h>
#include <string.h>

extern "C" {
#include "grid.h"
}

#undef __shared__
#define __shared__ static /* one block runs at a time */
#undef __launch_bounds__
#define __launch_bounds__(...)
#undef __grid_constant__
#define __grid_constant__
#undef __forceinline__
#define __forceinline__ inline
#undef __noinline__
#define __noinline__

static const uint3 &threadIdx = sw_shim_here.thread, &blockIdx = sw_shim_here.block;
static const uint3 &blockDim = sw_shim_here.block_size, &gridDim = sw_shim_here.grid_size;

namespace shim
{
cudaError_t launch(const cudaLaunchConfig_t &config, const void *kernel, void (*thread)(void *),
                   void *call, void (*destroy)(void *));
cudaError_t set_attribute(const void *kernel, cudaFuncAttribute attribute, int value);

template <typename T> struct same {
    using type = T;
};

template <typename To, typename From> To bits_as(From from)
{
    static_assert(sizeof(To) == sizeof(From));
    To to;
    memcpy(&to, &from, sizeof to);
    return to;
}

inline int lane()
{
    return sw_shim_here.index % SW_SHIM_WARP;
}

inline void sync_warp(unsigned mask, sw_shim_operation *operation, void *mine)
{
    if (mask != 0xffffffffU) sw_shim_fail("only whole warps are emulated");
    sw_shim_sync_warp(operation, mine);
}

template <typename T> T shuffle(unsigned mask, T value, int source)
{
    struct slot {
        T given, taken;
        int source;
    } mine = {value, value, source};
    auto exchange = [](void *const *lanes) {
        for (int i = 0; i < SW_SHIM_WARP; i++) {
            slot *to = static_cast<slot *>(lanes[i]);
            if (to->source >= 0 && to->source < SW_SHIM_WARP)
                to->taken = static_cast<slot *>(lanes[to->source])->given;
        }
    };
    sync_warp(mask, exchange, &mine);
    return mine.taken;
}
} // namespace shim

template <typename... Parameters>
cudaError_t cudaLaunchKernelEx(const cudaLaunchConfig_t *config, void (*kernel)(Parameters...),
                               typename shim::same<Parameters>::type... arguments)
{
    auto body = [=] { kernel(arguments...); };
    using call = decltype(body);
    return shim::launch(
        *config, reinterpret_cast<const void *>(kernel),
        [](void *copy) { (*static_cast<call *>(copy))(); }, new call(body),
        [](void *copy) { delete static_cast<call *>(copy); });
}

template <typename... Parameters>
cudaError_t cudaFuncSetAttribute(void (*kernel)(Parameters...), cudaFuncAttribute attribute,
                                 int value)
{
    return shim::set_attribute(reinterpret_cast<const void *>(kernel), attribute, value);
}

inline void __syncthreads()
{
    sw_shim_sync_block();
}

inline void __syncwarp(unsigned mask = 0xffffffffU)
{
    shim::sync_warp(mask, nullptr, nullptr);
}

template <typename T> T __shfl_sync(unsigned mask, T value, int lane)
{
    return shim::shuffle(mask, value, lane % SW_SHIM_WARP);
}

template <typename T> T __shfl_xor_sync(unsigned mask, T value, int lane_mask)
{
    return shim::shuffle(mask, value, shim::lane() ^ lane_mask);
}

template <typename T> T __shfl_down_sync(unsigned mask, T value, unsigned distance)
{
    return shim::shuffle(mask, value, shim::lane() + (int)distance);
}

inline unsigned __ballot_sync(unsigned mask, int predicate)
{
    unsigned mine = predicate != 0;
    auto vote = [](void *const *lanes) {
        unsigned all = 0;
        for (int i = 0; i < SW_SHIM_WARP; i++) all |= *static_cast<unsigned *>(lanes[i]) << i;
        for (int i = 0; i < SW_SHIM_WARP; i++) *static_cast<unsigned *>(lanes[i]) = all;
    };
    shim::sync_warp(mask, vote, &mine);
    return mine;
}

/* Integers only: the order of floating-point atomics would change the bits. */
template <typename T> T atomicAdd(T *address, typename shim::same<T>::type value)
{
    return __atomic_fetch_add(address, value, __ATOMIC_RELAXED);
}

template <typename T> T atomicOr(T *address, typename shim::same<T>::type value)
{
    return __atomic_fetch_or(address, value, __ATOMIC_RELAXED);
}

template <typename T> T min(T a, T b)
{
    return b < a ? b : a;
}

template <typename T> T max(T a, T b)
{
    return a < b ? b : a;
}

inline void sincospif(float half_turns, float *sine, float *cosine)
{
    *sine = (float)sin(M_PI * half_turns);
    *cosine = (float)cos(M_PI * half_turns);
}

#define __float_as_uint(value) shim::bits_as<unsigned, float>(value)
#define __uint_as_float(value) shim::bits_as<float, unsigned>(value)
#define __double_as_longlong(value) shim::bits_as<long long, double>(value)
#define __longlong_as_double(value) shim::bits_as<double, long long>(value)
#define __umulhi(a, b) ((unsigned)((uint64_t)(a) * (b) >> 32))
#define __popc __builtin_popcount
#define __ffs __builtin_ffs
#define __expf expf
#define __fdividef(a, b) ((a) / (b))
#define rsqrtf(value) (1 / sqrtf(value))

#endif
