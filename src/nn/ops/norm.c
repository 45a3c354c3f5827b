/* Dropout and layer norm. */
#include "nn/ops/product.h"

typedef struct dropout_state {
    sw_tensor x;
    sw_dropout dropout;
} dropout_state;

static void dropout_backward(sw_tape *tape, const void *saved, sw_tensor d_y)
{
    const dropout_state *state = saved;
    sw_dropout_args args = {d_y.matrix, d_y.matrix, state->dropout};
    SW_LAUNCH(tape, dropout, &args);
    sw_tape_add_gradient(tape, state->x, d_y);
}

sw_tensor sw_op_dropout(sw_tape *tape, sw_tensor x, double probability)
{
    dropout_state state = {x, sw_tape_dropout(tape, probability, x.origins)};
    if (!state.dropout.threshold) return x;
    sw_tensor y = sw_tensor_like(tape, x, x.matrix.cols);
    sw_dropout_args args = {x.matrix, y.matrix, state.dropout};
    SW_LAUNCH(tape, dropout, &args);
    sw_tape_record(tape, &(sw_node){dropout_backward, &state, sizeof state, y, {0}});
    return y;
}

typedef struct norm_state {
    sw_tensor x, residual;
    sw_matrix sum, stats;
    sw_dropout dropout;
    sw_norm norm;
} norm_state;

static void norm_backward(sw_tape *tape, const void *saved, sw_tensor d_y)
{
    const norm_state *state = saved;
    sw_column_sum_args sum = {.in = d_y.matrix};
    sw_vector_gradient(tape, state->norm.bias, sum);
    sum.norm_input = state->sum;
    sum.stats = state->stats;
    sw_vector_gradient(tape, state->norm.weight, sum);

    int64_t width = d_y.matrix.cols;
    sw_tensor d_x = sw_tensor_like(tape, d_y, width);
    sw_tensor d_residual = state->residual.id ? sw_tensor_like(tape, d_y, width) : (sw_tensor){0};
    sw_norm_backward_args args = {.d_out = d_y.matrix,
                                  .sum = state->sum,
                                  .stats = state->stats,
                                  .weight = sw_tape_weights(tape, state->norm.weight),
                                  .dropout = state->dropout,
                                  .d_in = d_x.matrix,
                                  .d_residual = d_residual.matrix};
    SW_LAUNCH(tape, norm_backward, &args);
    sw_tape_add_gradient(tape, state->x, d_x);
    sw_tape_add_gradient(tape, state->residual, d_residual);
}

sw_tensor sw_op_residual_norm(sw_tape *tape, sw_tensor x, double dropout, sw_tensor residual,
                              sw_norm norm)
{
    sw_tensor sum = sw_tensor_like(tape, x, x.matrix.cols);
    sw_tensor y = sw_tensor_like(tape, x, x.matrix.cols);
    sw_tensor stats = sw_tensor_make(tape, SW_F32, x.matrix.rows, 2);
    sw_norm_args args = {.in = x.matrix,
                         .residual = residual.matrix,
                         .dropout = sw_tape_dropout(tape, dropout, x.origins),
                         .weight = sw_tape_weights(tape, norm.weight),
                         .bias = sw_tape_weights(tape, norm.bias),
                         .epsilon = norm.epsilon,
                         .sum = sum.matrix,
                         .out = y.matrix,
                         .stats = stats.matrix};
    SW_LAUNCH(tape, norm, &args);
    norm_state state = {x, residual, sum.matrix, stats.matrix, args.dropout, norm};
    sw_tape_record(tape, &(sw_node){norm_backward, &state, sizeof state, y, {sum.id, stats.id}});
    sw_tensor_drop(tape, sum);
    return y;
}

sw_tensor sw_op_norm(sw_tape *tape, sw_tensor x, sw_norm norm)
{
    return sw_op_residual_norm(tape, x, 0, (sw_tensor){0}, norm);
}
