/* Dropout, residual sums and norms. */
#include "nn/ops/product.h"

typedef struct dropout_state {
    sw_tensor x, residual;
    sw_dropout dropout;
} dropout_state;

static void dropout_backward(sw_tape *tape, const void *saved, sw_tensor d_y)
{
    const dropout_state *state = saved;
    /* Gradients are changed in place, so two tensors never share one. */
    sw_tensor d_x = state->residual.id ? sw_tensor_like(tape, d_y, d_y.matrix.cols) : d_y;
    sw_dropout_args args = {.in = d_y.matrix, .out = d_x.matrix, .dropout = state->dropout};
    SW_LAUNCH(tape, dropout, &args);
    sw_tape_add_gradient(tape, state->x, d_x);
    sw_tape_add_gradient(tape, state->residual, d_y);
}

sw_tensor sw_op_residual(sw_tape *tape, sw_tensor x, double dropout, sw_tensor residual)
{
    dropout_state state = {x, residual, sw_tape_dropout(tape, dropout, x.origins)};
    if (!state.dropout.threshold && !residual.id) return x;
    sw_tensor y = sw_tensor_like(tape, x, x.matrix.cols);
    y.constant &= !sw_tensor_varies(residual);
    sw_dropout_args args = {x.matrix, y.matrix, state.dropout, residual.matrix};
    SW_LAUNCH(tape, dropout, &args);
    sw_tape_record(tape, &(sw_node){dropout_backward, &state, sizeof state, y, {0}});
    return y;
}

sw_tensor sw_op_dropout(sw_tape *tape, sw_tensor x, double probability)
{
    return sw_op_residual(tape, x, probability, (sw_tensor){0});
}

typedef struct norm_state {
    sw_tensor x, residual;
    sw_matrix sum, stats;
    sw_dropout dropout;
    sw_norm norm;
} norm_state;

static sw_norm_args norm_args(sw_tape *tape, sw_norm norm, sw_matrix in, sw_matrix out,
                              sw_matrix stats)
{
    return (sw_norm_args){.in = in,
                          .weight = sw_tape_weights(tape, norm.weight),
                          .bias = sw_tape_weights(tape, norm.bias),
                          .epsilon = norm.epsilon,
                          .rms = norm.rms,
                          .out = out,
                          .stats = stats};
}

static void norm_backward(sw_tape *tape, const void *saved, sw_tensor d_y)
{
    const norm_state *state = saved;
    sw_column_sum_args sum = {.in = d_y.matrix};
    sw_vector_gradient(tape, state->norm.bias, sum);
    sum.norm_input = state->sum;
    sum.stats = state->stats;
    sw_vector_gradient(tape, state->norm.weight, sum);
    if (state->x.constant && !sw_tensor_varies(state->residual)) return;

    sw_norm_backward_args args = {.d_out = d_y.matrix,
                                  .sum = state->sum,
                                  .stats = state->stats,
                                  .weight = sw_tape_weights(tape, state->norm.weight),
                                  .rms = state->norm.rms};
    if (!state->residual.id) {
        args.d_sum = sw_tape_gradient(tape, state->x, &args.accumulate).matrix;
        SW_LAUNCH(tape, norm_backward, &args);
        return;
    }
    sw_tensor d_x = sw_tensor_like(tape, d_y, d_y.matrix.cols);
    args.d_sum = d_y.matrix;
    args.d_in = d_x.matrix;
    args.dropout = state->dropout;
    SW_LAUNCH(tape, norm_backward, &args);
    sw_tape_add_gradient(tape, state->x, d_x);
    sw_tape_add_gradient(tape, state->residual, d_y);
}

static void normalise_again(sw_tape *tape, const void *saved, sw_matrix y)
{
    const norm_state *state = saved;
    sw_norm_args args = norm_args(tape, state->norm, state->sum, y, state->stats);
    SW_LAUNCH(tape, norm, &args);
}

/* Without a residual there is no dropout either, and x is its own sum. */
static sw_tensor normalise(sw_tape *tape, sw_tensor x, sw_dropout dropout, sw_tensor residual,
                           sw_norm norm)
{
    sw_tensor sum = residual.id ? sw_tensor_like(tape, x, x.matrix.cols) : x;
    sw_tensor y = sw_tensor_like(tape, x, x.matrix.cols);
    sw_tensor stats = sw_tensor_make(tape, SW_F32, x.matrix.rows, 2);
    y.constant &= !sw_tensor_varies(residual) && !sw_tape_trains(tape, norm.weight) &&
                  !sw_tape_trains(tape, norm.bias);
    sw_norm_args args = norm_args(tape, norm, x.matrix, y.matrix, stats.matrix);
    args.residual = residual.matrix;
    args.dropout = dropout;
    if (residual.id) args.sum = sum.matrix;
    SW_LAUNCH(tape, norm, &args);
    norm_state state = {x, residual, sum.matrix, stats.matrix, dropout, norm};
    sw_tape_record(tape, &(sw_node){norm_backward, &state, sizeof state, y, {sum.id, stats.id}});
    sw_tape_offer_recipe(tape, y, normalise_again);
    if (residual.id) sw_tensor_drop(tape, sum);
    return y;
}

sw_tensor sw_op_residual_norm(sw_tape *tape, sw_tensor x, double dropout, sw_tensor residual,
                              sw_norm norm)
{
    return normalise(tape, x, sw_tape_dropout(tape, dropout, x.origins), residual, norm);
}

sw_tensor sw_op_norm(sw_tape *tape, sw_tensor x, sw_norm norm)
{
    return normalise(tape, x, (sw_dropout){0}, (sw_tensor){0}, norm);
}
