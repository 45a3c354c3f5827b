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

static void drop_right_half(sw_tape *tape, sw_matrix matrix, sw_dropout dropout)
{
    sw_matrix half = sw_matrix_cols(matrix, matrix.cols / 2, matrix.cols / 2);
    SW_LAUNCH(tape, dropout, &(sw_dropout_args){.in = half, .out = half, .dropout = dropout});
}

static void gate_dropout_backward(sw_tape *tape, const void *saved, sw_tensor d_y)
{
    const dropout_state *state = saved;
    drop_right_half(tape, d_y.matrix, state->dropout);
    sw_tape_add_gradient(tape, state->x, d_y);
}

sw_tensor sw_op_gate_dropout(sw_tape *tape, sw_tensor x, double probability)
{
    dropout_state state = {.x = x, .dropout = sw_tape_dropout(tape, probability, x.origins)};
    if (!state.dropout.threshold) return x;
    sw_tensor y = sw_tensor_like(tape, x, x.matrix.cols);
    SW_LAUNCH(tape, copy, &(sw_copy_args){.in = x.matrix, .out = y.matrix});
    drop_right_half(tape, y.matrix, state.dropout);
    sw_tape_record(tape, &(sw_node){gate_dropout_backward, &state, sizeof state, y, {0}});
    return y;
}

typedef struct norm_state {
    sw_tensor x, residual;
    sw_tensor sum, y;
    sw_matrix stats;
    sw_dropout dropout;
    sw_norm norm;
} norm_state;

static sw_norm_args norm_args(sw_tape *tape, sw_norm norm, sw_matrix in, sw_matrix out,
                              sw_matrix stats)
{
    return (sw_norm_args){.in = in,
                          .weight = sw_tape_weights(tape, norm.weight),
                          .bias = sw_tape_weights(tape, norm.bias),
                          .weight_offset = norm.weight_offset,
                          .epsilon = norm.epsilon,
                          .rms = norm.rms,
                          .out = out,
                          .stats = stats};
}

/* They ask for the gradients of the weight and the bias alone. */
static sw_norm_backward_args backward_args(sw_tape *tape, const norm_state *state, sw_tensor d_y)
{
    sw_norm_backward_args args = {.d_out = d_y.matrix,
                                  .sum = state->sum.matrix,
                                  .stats = state->stats,
                                  .weight = sw_tape_weights(tape, state->norm.weight),
                                  .weight_offset = state->norm.weight_offset,
                                  .rms = state->norm.rms,
                                  .dropout = state->dropout};
    args.d_bias = sw_vector_gradient(tape, state->norm.bias);
    args.d_weight = sw_vector_gradient(tape, state->norm.weight);
    return args;
}

static void norm_backward(sw_tape *tape, const void *saved, sw_tensor d_y)
{
    const norm_state *state = saved;
    sw_norm_backward_args args = backward_args(tape, state, d_y);
    if (state->sum.constant || !state->residual.id) {
        if (!state->sum.constant)
            args.d_sum = sw_tape_gradient(tape, state->x, &args.accumulate).matrix;
        SW_LAUNCH(tape, norm_backward, &args);
        return;
    }
    sw_tensor d_x = sw_tensor_like(tape, d_y, d_y.matrix.cols);
    args.d_sum = d_y.matrix;
    args.d_in = d_x.matrix;
    SW_LAUNCH(tape, norm_backward, &args);
    sw_tape_add_gradient(tape, state->x, d_x);
    sw_tape_add_gradient(tape, state->residual, d_y);
}

static void normalise_again(sw_tape *tape, const void *saved, sw_matrix y)
{
    const norm_state *state = saved;
    sw_norm_args args = norm_args(tape, state->norm, state->sum.matrix, y, state->stats);
    SW_LAUNCH(tape, norm, &args);
}

/* Without a residual there is no dropout either, and x is its own sum. */
static norm_state normalise(sw_tape *tape, sw_tensor x, sw_dropout dropout, sw_tensor residual,
                            sw_norm norm, sw_tensor *stats)
{
    sw_tensor sum = residual.id ? sw_tensor_like(tape, x, x.matrix.cols) : x;
    sum.constant &= !sw_tensor_varies(residual);
    sw_tensor y = sw_tensor_like(tape, sum, x.matrix.cols);
    y.constant &= !sw_tape_trains(tape, norm.weight) && !sw_tape_trains(tape, norm.bias);
    *stats = sw_tensor_make(tape, SW_F32, x.matrix.rows, 2);
    sw_norm_args args = norm_args(tape, norm, x.matrix, y.matrix, stats->matrix);
    args.residual = residual.matrix;
    args.dropout = dropout;
    if (residual.id) args.sum = sum.matrix;
    SW_LAUNCH(tape, norm, &args);
    return (norm_state){x, residual, sum, y, stats->matrix, dropout, norm};
}

static sw_tensor norm_of_sum(sw_tape *tape, sw_tensor x, sw_dropout dropout, sw_tensor residual,
                             sw_norm norm)
{
    sw_tensor stats;
    norm_state state = normalise(tape, x, dropout, residual, norm, &stats);
    sw_node node = {norm_backward, &state, sizeof state, state.y, {state.sum.id, stats.id}};
    sw_tape_record(tape, &node);
    if (!sw_tape_program(tape)->for_gpu) sw_tape_offer_recipe(tape, state.y, normalise_again);
    if (residual.id) sw_tensor_drop(tape, state.sum);
    return state.y;
}

sw_tensor sw_op_residual_norm(sw_tape *tape, sw_tensor x, double dropout, sw_tensor residual,
                              sw_norm norm)
{
    return norm_of_sum(tape, x, sw_tape_dropout(tape, dropout, x.origins), residual, norm);
}

sw_tensor sw_op_norm(sw_tape *tape, sw_tensor x, sw_norm norm)
{
    return norm_of_sum(tape, x, (sw_dropout){0}, (sw_tensor){0}, norm);
}

/* The sum's other users came later, so this completes its gradient, and can drop out x's from it.
 */
static void branch_backward(sw_tape *tape, const void *saved, sw_tensor d_y)
{
    const norm_state *state = saved;
    sw_norm_backward_args args = backward_args(tape, state, d_y);
    if (!state->sum.constant)
        args.d_sum = sw_tape_gradient(tape, state->sum, &args.accumulate).matrix;
    if (!state->x.constant) args.d_in = d_y.matrix;
    SW_LAUNCH(tape, norm_backward, &args);
    sw_tape_add_gradient(tape, state->x, d_y);
}

static void sum_backward(sw_tape *tape, const void *saved, sw_tensor d_sum)
{
    const norm_state *state = saved;
    if (sw_tape_got_gradient(tape, state->y))
        sw_tape_add_gradient(tape, state->residual, d_sum);
    else
        dropout_backward(tape, &(dropout_state){state->x, state->residual, state->dropout}, d_sum);
}

sw_tensor sw_op_add_and_norm(sw_tape *tape, sw_tensor x, double dropout, sw_tensor *residual,
                             sw_norm norm)
{
    /* Fused, backward rounds once less, and a resumed run on a CPU would get other bits. */
    if (!sw_tape_program(tape)->for_gpu) {
        *residual = sw_op_residual(tape, x, dropout, *residual);
        return sw_op_norm(tape, *residual, norm);
    }
    sw_tensor stats;
    norm_state state =
        normalise(tape, x, sw_tape_dropout(tape, dropout, x.origins), *residual, norm, &stats);
    sw_tape_record(tape, &(sw_node){sum_backward, &state, sizeof state, state.sum, {0}});
    sw_node node = {branch_backward, &state, sizeof state, state.y, {state.sum.id, stats.id}};
    sw_tape_record(tape, &node);
    *residual = state.sum;
    return state.y;
}
