/* What the CUDA kernels share, and their entries in the kernel table. */
#ifndef SW_NN_CUDA_STATE_H
#define SW_NN_CUDA_STATE_H

#include "nn/cuda/backend.h"

typedef struct sw_cuda_state {
    const sw_device *device;
    void *scratch; /* for the length of one call of the table */
    int64_t scratch_bytes;
    void *workspace; /* cuBLASLt's */
    struct sw_cublas *cublas;
    struct sw_transfers *transfers;
} sw_cuda_state;

/* Makes the GPU this thread's device, and gives the compute stream as a cudaStream_t. */
static inline void *sw_cuda_stream_of(const sw_cuda_state *state)
{
    return state->device->native_stream(state->device, SW_COMPUTE);
}

sw_status sw_cuda_zero_matrix(void *state, const sw_matrix *matrix);
/* Takes zeros for an `in` that is left out. */
sw_status sw_cuda_copy_matrix(void *state, const sw_copy_args *args);
sw_status sw_cuda_matmul(void *state, const sw_matmul_args *args);
sw_status sw_cuda_fused_matmul(void *state, const sw_fused_matmul_args *args);
sw_status sw_cuda_column_sum(void *state, const sw_column_sum_args *args);
/* Two sums of few rows and one width, in one launch. One whose `out` is left out is skipped. */
sw_status sw_cuda_column_sum_pair(void *state, const sw_column_sum_args *args);
sw_status sw_cuda_gather(void *state, const sw_lookup_args *args);
sw_status sw_cuda_scatter_add(void *state, const sw_lookup_args *args);
sw_status sw_cuda_mean_rows(void *state, const sw_mean_rows_args *args);
sw_status sw_cuda_activation(void *state, const sw_activation_args *args);
sw_status sw_cuda_dropout(void *state, const sw_dropout_args *args);
sw_status sw_cuda_norm(void *state, const sw_norm_args *args);
sw_status sw_cuda_norm_backward(void *state, const sw_norm_backward_args *args);
sw_status sw_cuda_rotary_table(void *state, const sw_rotary_table_args *args);
sw_status sw_cuda_rotate(void *state, const sw_rotate_args *args);
sw_status sw_cuda_cross_entropy(void *state, const sw_cross_entropy_args *args);
sw_status sw_cuda_squared_error(void *state, const sw_squared_error_args *args);

/* On tensor cores where the operands allow, and otherwise through the two after them. */
sw_status sw_cuda_attention(void *state, const sw_attention_args *args);
sw_status sw_cuda_attention_backward(void *state, const sw_attention_backward_args *args);
sw_status sw_cuda_plain_attention(void *state, const sw_attention_args *args);
sw_status sw_cuda_plain_attention_backward(void *state, const sw_attention_backward_args *args);

#endif
