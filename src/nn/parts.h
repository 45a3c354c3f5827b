/* Fused kernels as calls of simpler ones, for a device that gains nothing by fusing, or can't. */
#ifndef SW_NN_PARTS_H
#define SW_NN_PARTS_H

#include "nn/kernels.h"

/* Calls `matmul`, and `activation` or `column_sum`. */
sw_status sw_fused_matmul_in_parts(const sw_kernels *kernels, void *state,
                                   const sw_fused_matmul_args *args);

static inline sw_status sw_column_sum_into(const sw_kernels *kernels, void *state,
                                           sw_column_sum_args sum, sw_sum_target target)
{
    sum.out = target.row;
    sum.accumulate = target.accumulate;
    return sum.out.data ? kernels->column_sum(state, &sum) : SW_OK;
}

/* The gradients of a norm's weight and bias alone, by `column_sum`. It is inline so that CUDA's
 * kernels link without the rest of the layer. */
static inline sw_status sw_norm_vector_gradients(const sw_kernels *kernels, void *state,
                                                 const sw_norm_backward_args *args)
{
    sw_column_sum_args sum = {.in = args->d_out};
    SW_TRY(sw_column_sum_into(kernels, state, sum, args->d_bias));
    sum.norm_input = args->sum;
    sum.stats = args->stats;
    return sw_column_sum_into(kernels, state, sum, args->d_weight);
}

#endif
