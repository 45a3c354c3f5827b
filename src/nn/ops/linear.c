/* Linear layers and activations. */
#include "nn/ops/product.h"

void sw_linear_forward(sw_tape *tape, sw_linear layer, sw_matrix x, sw_matrix y)
{
    sw_matmul_args args = {.a = x,
                           .b = sw_tape_weights(tape, layer.weight),
                           .transpose_b = !layer.inputs_first,
                           .bias = sw_tape_weights(tape, layer.bias),
                           .out = y};
    SW_LAUNCH(tape, matmul, &args);
}

void sw_linear_input_gradient(sw_tape *tape, sw_linear layer, sw_matrix d_y, sw_matrix d_x,
                              bool accumulate)
{
    sw_matmul_args args = {.a = d_y,
                           .b = sw_tape_weights(tape, layer.weight),
                           .transpose_b = layer.inputs_first,
                           .out = d_x,
                           .accumulate = accumulate};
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
    sw_matmul_args args = {
        .a = layer.inputs_first ? x : d_y, .transpose_a = true, .b = layer.inputs_first ? d_y : x};
    args.out = sw_tape_weight_gradient(tape, layer.weight, &args.accumulate);
    if (args.out.data) SW_LAUNCH(tape, matmul, &args);
}

static bool trains(const sw_tape *tape, sw_linear layer)
{
    return sw_tape_trains(tape, layer.weight) || sw_tape_trains(tape, layer.bias);
}

typedef struct linears_state {
    sw_tensor x;
    int recipe; /* for x, if that is not saved */
    int count;
    sw_linear layers[SW_MAX_LINEARS];
} linears_state;

static void linears_backward(sw_tape *tape, const void *saved, sw_tensor d_y)
{
    const linears_state *state = saved;
    sw_matrix x = state->recipe ? sw_tape_remake(tape, state->recipe) : state->x.matrix;
    int64_t col = 0;
    for (const sw_linear *layer = state->layers; layer < state->layers + state->count; layer++) {
        sw_matrix part = sw_matrix_cols(d_y.matrix, col, sw_linear_outputs(*layer));
        col += part.cols;
        sw_linear_weight_gradients(tape, *layer, x, part);
        if (state->x.constant) continue;
        bool accumulate = false;
        sw_tensor d_x = sw_tape_gradient(tape, state->x, &accumulate);
        sw_linear_input_gradient(tape, *layer, part, d_x.matrix, accumulate);
    }
}

sw_tensor sw_op_linears(sw_tape *tape, sw_tensor x, const sw_linear *layers, int count)
{
    linears_state state = {.x = x, .count = count};
    int64_t width = 0, col = 0;
    for (int i = 0; i < count; i++) width += sw_linear_outputs(layers[i]);
    sw_tensor y = sw_tensor_like(tape, x, width);
    bool needs_x = false;
    for (int i = 0; i < count; i++) {
        sw_matrix part = sw_matrix_cols(y.matrix, col, sw_linear_outputs(layers[i]));
        col += part.cols;
        sw_linear_forward(tape, layers[i], x.matrix, part);
        state.layers[i] = layers[i];
        y.constant &= !trains(tape, layers[i]);
        needs_x |= sw_tape_trains(tape, layers[i].weight);
    }
    state.recipe = needs_x ? sw_tape_recipe(tape, x) : 0;
    sw_node node = {
        linears_backward, &state, sizeof state, y, {needs_x && !state.recipe ? x.id : 0}};
    sw_tape_record(tape, &node);
    return y;
}

sw_tensor sw_op_linear(sw_tape *tape, sw_tensor x, sw_linear layer)
{
    return sw_op_linears(tape, x, &layer, 1);
}

typedef struct activation_state {
    sw_tensor x;
    sw_activation function;
    bool gated;
    sw_linear layer;
} activation_state;

static void activation_backward(sw_tape *tape, const void *saved, sw_tensor d_y)
{
    const activation_state *state = saved;
    sw_activation_args args = {state->function, state->x.matrix, .gradient = d_y.matrix};
    SW_LAUNCH(tape, activation, &args);
    sw_tape_add_gradient(tape, state->x, d_y);
}

sw_tensor sw_op_activation(sw_tape *tape, sw_tensor x, sw_activation function)
{
    sw_tensor y = sw_tensor_like(tape, x, x.matrix.cols);
    sw_activation_args args = {function, x.matrix, .out = y.matrix};
    SW_LAUNCH(tape, activation, &args);
    activation_state state = {.x = x, .function = function};
    sw_tape_record(tape, &(sw_node){activation_backward, &state, sizeof state, y, {x.id}});
    return y;
}

/* Gives the layer's input. If there is a `d_x`, it starts with the gradient of that input, which
 * the same pass turns into the gradient of x. */
static sw_tensor activate(sw_tape *tape, const activation_state *state, sw_matrix d_x)
{
    int64_t width = sw_linear_inputs(state->layer);
    sw_tensor activated = sw_tensor_like(tape, state->x, width);
    sw_activation_args args = {.function = state->function,
                               .in = sw_matrix_cols(state->x.matrix, 0, width),
                               .out = activated.matrix,
                               .gradient = sw_matrix_cols(d_x, 0, width)};
    if (state->gated) {
        args.factor = sw_matrix_cols(state->x.matrix, width, width);
        args.d_factor = sw_matrix_cols(d_x, width, width);
    }
    SW_LAUNCH(tape, activation, &args);
    return activated;
}

static void activated_linear_backward(sw_tape *tape, const void *saved, sw_tensor d_y)
{
    const activation_state *state = saved;
    sw_tensor d_x = {0};
    if (!state->x.constant) {
        d_x = sw_tensor_like(tape, state->x, state->x.matrix.cols);
        sw_matrix d_activated = sw_matrix_cols(d_x.matrix, 0, sw_linear_inputs(state->layer));
        sw_linear_input_gradient(tape, state->layer, d_y.matrix, d_activated, false);
    }
    sw_tensor activated = activate(tape, state, d_x.matrix);
    sw_linear_weight_gradients(tape, state->layer, activated.matrix, d_y.matrix);
    sw_tape_add_gradient(tape, state->x, d_x);
}

static sw_tensor activated_linear(sw_tape *tape, activation_state state)
{
    sw_tensor y = sw_tensor_like(tape, state.x, sw_linear_outputs(state.layer));
    y.constant &= !trains(tape, state.layer);
    sw_tensor activated = activate(tape, &state, (sw_matrix){0});
    sw_linear_forward(tape, state.layer, activated.matrix, y.matrix);
    sw_tensor_drop(tape, activated);
    sw_node node = {activated_linear_backward, &state, sizeof state, y, {state.x.id}};
    sw_tape_record(tape, &node);
    return y;
}

sw_tensor sw_op_activated_linear(sw_tape *tape, sw_tensor x, sw_activation function,
                                 sw_linear layer)
{
    return activated_linear(tape, (activation_state){x, function, false, layer});
}

sw_tensor sw_op_gated_linear(sw_tape *tape, sw_tensor x, sw_activation function, sw_linear layer)
{
    return activated_linear(tape, (activation_state){x, function, true, layer});
}
