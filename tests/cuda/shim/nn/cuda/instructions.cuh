/* Takes the place of src/nn/cuda/instructions.cuh. */
#ifndef SW_NN_CUDA_INSTRUCTIONS_CUH
#define SW_NN_CUDA_INSTRUCTIONS_CUH

#include <shardwright/types.h>

extern "C" {
#include "base/half.h"
#include "tensor_cores.h"
}

inline char *dynamic_shared()
{
    return static_cast<char *>(sw_shim_here.shared);
}

template <sw_dtype TYPE> uint32_t pack_pair(float low, float high)
{
    return sw_shim_pack_pair(TYPE, low, high);
}

inline float widen_f16(uint16_t bits)
{
    return sw_f16_to_f32(bits);
}

inline float quick_exp2(float power)
{
    return power < -126 ? 0 : exp2f(power);
}

inline void copy_start(void *to, const void *from, bool present)
{
    sw_shim_copy_start(to, from, present);
}

inline void copies_wait()
{
    sw_shim_copies_wait();
}

template <bool TRANSPOSED> void load_matrices(uint32_t (&pairs)[4], const void *row)
{
    sw_shim_load_matrices(pairs, row, TRANSPOSED);
}

template <sw_dtype TYPE>
void multiply_add(float (&sums)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1)
{
    sw_shim_multiply_add(TYPE, sums, a, b0, b1);
}

#endif
