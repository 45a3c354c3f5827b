/* One product by cuBLASLt. */
#ifndef SW_NN_CUDA_CUBLAS_H
#define SW_NN_CUDA_CUBLAS_H

#include "nn/cuda/state.h"

typedef struct sw_cublas sw_cublas;

/* For the current device. Release `*out` with sw_cublas_destroy(), which accepts NULL. */
sw_status sw_cublas_create(sw_cublas **out);
void sw_cublas_destroy(sw_cublas *cublas);

/* No size is 0, and a bias has the type of `out`. Fails with SW_ERR_UNSUPPORTED, having done
 * nothing, if cuBLASLt has no algorithm for it. */
sw_status sw_cublas_multiply(const sw_cuda_state *state, const sw_matmul_args *args);

#endif
