#include "nn/parts.h"

sw_status sw_fused_matmul_in_parts(const sw_kernels *kernels, void *state,
                                   const sw_fused_matmul_args *args)
{
    const sw_matmul_args *product = &args->product;
    if (args->fusion == SW_SUM_A || args->fusion == SW_SUM_B) {
        sw_column_sum_args sum = {.in = args->fusion == SW_SUM_A ? product->a : product->b};
        SW_TRY(sw_column_sum_into(kernels, state, sum, args->sum));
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
