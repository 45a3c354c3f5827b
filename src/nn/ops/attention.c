#include "nn/ops.h"
#include "nn/record.h"

typedef struct attention_state {
    sw_tensor q, k, v;
    sw_attention_args args;
} attention_state;

static void attention_backward(sw_tape *tape, const void *saved, sw_tensor d_out)
{
    const attention_state *state = saved;
    sw_matrix shape = state->q.matrix;
    sw_tensor d_q = sw_tensor_like(tape, state->q, shape.cols);
    sw_tensor d_k = sw_tensor_like(tape, state->k, state->k.matrix.cols);
    sw_tensor d_v = sw_tensor_like(tape, state->v, state->v.matrix.cols);
    sw_attention_backward_args args = {
        .forward = state->args,
        .d_out = d_out.matrix,
        .d_q = d_q.matrix,
        .d_k = d_k.matrix,
        .d_v = d_v.matrix,
        .workspace = sw_tensor_make(tape, SW_F32, shape.rows, shape.cols).matrix};
    SW_LAUNCH(tape, attention_backward, &args);
    sw_tape_add_gradient(tape, state->q, d_q);
    sw_tape_add_gradient(tape, state->k, d_k);
    sw_tape_add_gradient(tape, state->v, d_v);
}

sw_tensor sw_op_attention(sw_tape *tape, sw_tensor q, sw_tensor k, sw_tensor v, sw_samples samples,
                          int64_t head_count, double dropout)
{
    sw_tensor out = sw_tensor_like(tape, q, q.matrix.cols);
    sw_tensor log_sums = sw_tensor_make(tape, SW_F32, q.matrix.rows, head_count);
    sw_attention_args args = {.q = q.matrix,
                              .k = k.matrix,
                              .v = v.matrix,
                              .head_count = head_count,
                              .sample_count = samples.count,
                              .offsets = samples.offsets,
                              .dropout = sw_tape_dropout(tape, dropout, q.origins),
                              .out = out.matrix,
                              .log_sums = log_sums.matrix};
    SW_LAUNCH(tape, attention, &args);
    attention_state state = {q, k, v, args};
    sw_node node = {
        attention_backward, &state, sizeof state, out, {q.id, k.id, v.id, out.id, log_sums.id}};
    sw_tape_record(tape, &node);
    return out;
}
