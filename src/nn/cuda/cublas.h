/* One product by cuBLASLt. */
#ifndef SW_NN_CUDA_CUBLAS_H
#define SW_NN_CUDA_CUBLAS_H

#include "nn/cuda/state.h"

typedef struct sw_cublas sw_cublas;

/* Since 12.6, cuBLASLt can lose what is left over when it splits a depth into equal parts that are
 * multiples of this. Nothing is left if the depth is one too, and has at most this many parts.
 * Other products don't get the workspace that splitting needs. */
#define SW_CUBLAS_DEPTH_MULTIPLE 64

static inline int64_t sw_depth_of(const sw_matmul_args *args)
{
    return args->transpose_a ? args->a.rows : args->a.cols;
}

/* For the current device. Release `*out` with sw_cublas_destroy(), which accepts NULL. */
sw_status sw_cublas_create(sw_cublas **out);
void sw_cublas_destroy(sw_cublas *cublas);

/* No size is 0, and a bias or a sum has the type of `out`. A sum is overwritten, and the rows of
 * GELU's input are a multiple of 8 apart. Fails with SW_ERR_UNSUPPORTED, having done nothing, if
 * cuBLASLt has no algorithm for it. */
sw_status sw_cublas_multiply(const sw_cuda_state *state, const sw_fused_matmul_args *fused);

#endif
