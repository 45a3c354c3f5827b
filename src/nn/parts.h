/* Fused kernels as calls of simpler ones, for a device that gains nothing by fusing, or can't. */
#ifndef SW_NN_PARTS_H
#define SW_NN_PARTS_H

#include "nn/kernels.h"

/* Calls `matmul`, and `activation` or `column_sum`. */
sw_status sw_fused_matmul_in_parts(const sw_kernels *kernels, void *state,
                                   const sw_fused_matmul_args *args);

/* The gradients of a norm's weight and bias alone, by `column_sum`. */
sw_status sw_norm_vector_gradients(const sw_kernels *kernels, void *state,
                                   const sw_norm_backward_args *args);

#endif
