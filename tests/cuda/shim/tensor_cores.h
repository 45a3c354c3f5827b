/* A warp's matrix instructions, with the fragment layouts that the PTX manual gives them. */
#ifndef SW_SHIM_TENSOR_CORES_H
#define SW_SHIM_TENSOR_CORES_H

#include <shardwright/types.h>

/* cvt.rn to bf16x2 or f16x2 */
uint32_t sw_shim_pack_pair(sw_dtype dtype, float low, float high);

/* ldmatrix.m8n8.x4. It fails if a matrix's rows share a bank, which would cost time. */
void sw_shim_load_matrices(uint32_t pairs[4], const void *row, bool transposed);

/* mma.m16n8k16.row.col, with sums in fp32 */
void sw_shim_multiply_add(sw_dtype dtype, float sums[4], const uint32_t a[4], uint32_t b0,
                          uint32_t b1);

#endif
