/* Linear layers and activations. */
#include "nn/ops/product.h"

void sw_linear_forward(sw_tape *tape, sw_linear layer, sw_matrix x, sw_matrix y)
{
    sw_matmul_args args = {.a = x,
                           .b = sw_tape_weights(tape, layer.weight),
                           .transpose_b = true,
                           .bias = sw_tape_weights(tape, layer.bias),
                           .out = y};
    SW_LAUNCH(tape, matmul, &args);
}

void sw_linear_input_gradient(sw_tape *tape, sw_linear layer, sw_matrix d_y, sw_matrix d_x,
                              bool accumulate)
{
    sw_matmul_args args = {
        .a = d_y, .b = sw_tape_weights(tape, layer.weight), .out = d_x, .accumulate = accumulate};
    SW_LAUNCH(tape, matmul, &args);
}

void sw_vector_gradient(sw_tape *tape, sw_weight vector, sw_column_sum_args sum)
{
    sum.out = sw_tape_weight_gradient(tape, vector, &sum.accumulate);
    if (sum.out.data) SW_LAUNCH(tape, column_sum, &sum);
}

void sw_linear_weight_gradients(sw_tape *tape, sw_linear layer, sw_matrix x, sw_matrix d_y)
{
    sw_vector_gradient(tape, layer.bias, (sw_column_sum_args){.in = d_y});
    sw_matmul_args args = {.a = d_y, .transpose_a = true, .b = x};
    args.out = sw_tape_weight_gradient(tape, layer.weight, &args.accumulate);
    if (args.out.data) SW_LAUNCH(tape, matmul, &args);
}

typedef struct layer_state {
    sw_tensor x;
    sw_linear layer;
    sw_activation function;
} layer_state;

static sw_tensor record(sw_tape *tape, sw_backward_fn backward, layer_state state, sw_tensor y)
{
    sw_tape_record(tape, &(sw_node){backward, &state, sizeof state, y, {state.x.id}});
    return y;
}

static void linear_backward(sw_tape *tape, const void *saved, sw_tensor d_y)
{
    const layer_state *state = saved;
    sw_linear_weight_gradients(tape, state->layer, state->x.matrix, d_y.matrix);
    if (state->x.constant) return;
    bool accumulate = false;
    sw_tensor d_x = sw_tape_gradient(tape, state->x, &accumulate);
    sw_linear_input_gradient(tape, state->layer, d_y.matrix, d_x.matrix, accumulate);
}

sw_tensor sw_op_linear(sw_tape *tape, sw_tensor x, sw_linear layer)
{
    sw_tensor y = sw_tensor_like(tape, x, layer.weight.rows);
    sw_linear_forward(tape, layer, x.matrix, y.matrix);
    return record(tape, linear_backward, (layer_state){.x = x, .layer = layer}, y);
}

/* Gives function(x), and multiplies `gradient`, if there is one, by the slope in the same pass. */
static sw_tensor activate(sw_tape *tape, sw_tensor x, sw_activation function, sw_matrix gradient)
{
    sw_tensor y = sw_tensor_like(tape, x, x.matrix.cols);
    sw_activation_args args = {function, x.matrix, y.matrix, gradient};
    SW_LAUNCH(tape, activation, &args);
    return y;
}

static void activation_backward(sw_tape *tape, const void *saved, sw_tensor d_y)
{
    const layer_state *state = saved;
    sw_activation_args args = {state->function, state->x.matrix, .gradient = d_y.matrix};
    SW_LAUNCH(tape, activation, &args);
    sw_tape_add_gradient(tape, state->x, d_y);
}

sw_tensor sw_op_activation(sw_tape *tape, sw_tensor x, sw_activation function)
{
    sw_tensor y = activate(tape, x, function, (sw_matrix){0});
    return record(tape, activation_backward, (layer_state){.x = x, .function = function}, y);
}

static void activated_linear_backward(sw_tape *tape, const void *saved, sw_tensor d_y)
{
    const layer_state *state = saved;
    sw_tensor d_x = sw_tensor_like(tape, state->x, state->x.matrix.cols);
    sw_linear_input_gradient(tape, state->layer, d_y.matrix, d_x.matrix, false);
    sw_tensor activated = activate(tape, state->x, state->function, d_x.matrix);
    sw_linear_weight_gradients(tape, state->layer, activated.matrix, d_y.matrix);
    sw_tape_add_gradient(tape, state->x, d_x);
}

sw_tensor sw_op_activated_linear(sw_tape *tape, sw_tensor x, sw_activation function,
                                 sw_linear layer)
{
    sw_tensor y = sw_tensor_like(tape, x, layer.weight.rows);
    sw_tensor activated = activate(tape, x, function, (sw_matrix){0});
    sw_linear_forward(tape, layer, activated.matrix, y.matrix);
    sw_tensor_drop(tape, activated);
    return record(tape, activated_linear_backward, (layer_state){x, layer, function}, y);
}
