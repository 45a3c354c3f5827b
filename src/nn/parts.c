#include "nn/parts.h"

static sw_status sum_into(const sw_kernels *kernels, void *state, sw_column_sum_args sum,
                          sw_sum_target target)
{
    sum.out = target.row;
    sum.accumulate = target.accumulate;
    return sum.out.data ? kernels->column_sum(state, &sum) : SW_OK;
}

sw_status sw_fused_matmul_in_parts(const sw_kernels *kernels, void *state,
                                   const sw_fused_matmul_args *args)
{
    const sw_matmul_args *product = &args->product;
    if (args->fusion == SW_SUM_A || args->fusion == SW_SUM_B) {
        sw_column_sum_args sum = {.in = args->fusion == SW_SUM_A ? product->a : product->b};
        SW_TRY(sum_into(kernels, state, sum, args->sum));
        return kernels->matmul(state, product);
    }
    sw_activation_args activation = {SW_GELU_TANH, .in = args->gelu_input};
    if (args->fusion == SW_GELU_GRADIENT) {
        activation.gradient = product->out;
        SW_TRY(kernels->matmul(state, product));
    } else {
        sw_matmul_args before = *product;
        before.out = args->gelu_input;
        activation.out = product->out;
        SW_TRY(kernels->matmul(state, &before));
    }
    return kernels->activation(state, &activation);
}

sw_status sw_norm_vector_gradients(const sw_kernels *kernels, void *state,
                                   const sw_norm_backward_args *args)
{
    sw_column_sum_args sum = {.in = args->d_out};
    SW_TRY(sum_into(kernels, state, sum, args->d_bias));
    sum.norm_input = args->sum;
    sum.stats = args->stats;
    return sum_into(kernels, state, sum, args->d_weight);
}
