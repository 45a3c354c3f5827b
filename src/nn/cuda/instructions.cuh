/* All the PTX that the kernels use. The emulation has its own version of this file.
 *
 * In a warp's fragments, lane 4 g + t holds these elements:
 *   a (16 x 16), in pairs:  (g, 2t..)  (g + 8, 2t..)  (g, 2t + 8..)  (g + 8, 2t + 8..)
 *   b (16 x 8), in pairs:   (2t.., g)  (2t + 8.., g)
 *   sums (16 x 8):          (g, 2t)  (g, 2t + 1)  (g + 8, 2t)  (g + 8, 2t + 1) */
#ifndef SW_NN_CUDA_INSTRUCTIONS_CUH
#define SW_NN_CUDA_INSTRUCTIONS_CUH

#include <shardwright/types.h>

__device__ inline char *dynamic_shared()
{
    extern __shared__ __align__(128) char memory[];
    return memory;
}

/* Rounds to nearest even. */
template <sw_dtype TYPE> __device__ inline uint32_t pack_pair(float low, float high)
{
    uint32_t pair;
    if constexpr (TYPE == SW_BF16)
        asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
    else
        asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
    return pair;
}

__device__ inline float widen_f16(uint16_t bits)
{
    float value;
    asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
    return value;
}

__device__ inline float quick_exp2(float power)
{
    float value;
    asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(value) : "f"(power));
    return value;
}

__device__ inline uint32_t shared_address(const void *pointer)
{
    return (uint32_t)__cvta_generic_to_shared(pointer);
}

/* Starts to copy 16 bytes to shared memory, or zeros unless `present`. */
__device__ inline void copy_start(void *to, const void *from, bool present)
{
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(shared_address(to)),
                 "l"(__cvta_generic_to_global(from)), "r"(present ? 16 : 0)
                 : "memory");
}

/* For this thread's copies. Other threads see them after a barrier. */
__device__ inline void copies_wait()
{
    asm volatile("cp.async.wait_all;" ::: "memory");
}

/* Lanes 8 i to 8 i + 7 give the rows of the 8 x 8 matrix i. Lane 4 g + t gets its elements
 * (g, 2t..) in pairs[i], or (2t.., g) if TRANSPOSED. */
template <bool TRANSPOSED>
__device__ inline void load_matrices(uint32_t (&pairs)[4], const void *row)
{
    if constexpr (TRANSPOSED)
        asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                     : "=r"(pairs[0]), "=r"(pairs[1]), "=r"(pairs[2]), "=r"(pairs[3])
                     : "r"(shared_address(row))
                     : "memory");
    else
        asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                     : "=r"(pairs[0]), "=r"(pairs[1]), "=r"(pairs[2]), "=r"(pairs[3])
                     : "r"(shared_address(row))
                     : "memory");
}

#define SW_MMA(type)                                                                               \
    asm volatile("mma.sync.aligned.m16n8k16.row.col.f32." type "." type ".f32 "                    \
                 "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"                 \
                 : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])                      \
                 : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1))

/* sums += a b, on the tensor cores. */
template <sw_dtype TYPE>
__device__ inline void multiply_add(float (&sums)[4], const uint32_t (&a)[4], uint32_t b0,
                                    uint32_t b1)
{
    if constexpr (TYPE == SW_BF16)
        SW_MMA("bf16");
    else
        SW_MMA("f16");
}

#endif
