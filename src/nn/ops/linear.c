/* Linear layers and activations. */
#include "nn/ops/adapters.h"
#include "nn/ops/product.h"

/* Whether a layer's products are in 8 bits. A head's are not: rounded logits would go straight into
 * the loss, and its input's gradient is what little is left when large terms cancel. Nor are those
 * of a single token, since rounding the weights would take longer than multiplying by them. */
static bool is_int8(const sw_tape *tape, int64_t token_count)
{
    return sw_tape_program(tape)->int8 && sw_tape_is_in_block(tape) && token_count > 1;
}

static void multiply(sw_tape *tape, const sw_matmul_args *args, bool in_int8)
{
    if (in_int8)
        SW_LAUNCH(tape, int8_matmul, args);
    else
        SW_LAUNCH(tape, matmul, args);
}

static sw_matmul_args forward_product(sw_tape *tape, sw_linear layer, sw_matrix x, sw_matrix y)
{
    return (sw_matmul_args){.a = x,
                            .b = sw_tape_weights(tape, layer.weight),
                            .transpose_b = !layer.inputs_first,
                            .bias = sw_tape_weights(tape, layer.bias),
                            .out = y};
}

static sw_matmul_args backward_product(sw_tape *tape, sw_linear layer, sw_matrix d_y, sw_matrix d_x)
{
    return (sw_matmul_args){.a = d_y,
                            .b = sw_tape_weights(tape, layer.weight),
                            .transpose_b = layer.inputs_first,
                            .out = d_x};
}

void sw_linear_forward(sw_tape *tape, sw_linear layer, sw_matrix x, sw_matrix y)
{
    sw_matmul_args args = forward_product(tape, layer, x, y);
    multiply(tape, &args, is_int8(tape, x.rows));
}

void sw_linear_input_gradient(sw_tape *tape, sw_linear layer, sw_matrix d_y, sw_matrix d_x,
                              bool accumulate)
{
    sw_matmul_args args = backward_product(tape, layer, d_y, d_x);
    args.accumulate = accumulate;
    multiply(tape, &args, is_int8(tape, d_y.rows));
}

sw_sum_target sw_vector_gradient(sw_tape *tape, sw_weight vector)
{
    sw_sum_target target;
    target.row = sw_tape_weight_gradient(tape, vector, &target.accumulate);
    return target;
}

void sw_linear_weight_gradients(sw_tape *tape, sw_linear layer, sw_matrix x, sw_matrix d_y)
{
    sw_sum_target d_bias = sw_vector_gradient(tape, layer.bias);
    sw_matmul_args product = {
        .a = layer.inputs_first ? x : d_y, .transpose_a = true, .b = layer.inputs_first ? d_y : x};
    product.out = sw_tape_weight_gradient(tape, layer.weight, &product.accumulate);
    bool in_int8 = is_int8(tape, x.rows);
    if (product.out.data && d_bias.row.data && !in_int8) {
        sw_fused_matmul_args both = {product, layer.inputs_first ? SW_SUM_B : SW_SUM_A,
                                     .sum = d_bias};
        SW_LAUNCH(tape, fused_matmul, &both);
        return;
    }
    if (product.out.data) multiply(tape, &product, in_int8);
    if (d_bias.row.data) {
        sw_column_sum_args sum = {d_y, d_bias.row, .accumulate = d_bias.accumulate};
        SW_LAUNCH(tape, column_sum, &sum);
    }
}

/* Whether its gradients are made from its input. */
static bool needs_input(const sw_tape *tape, sw_linear layer)
{
    return sw_tape_trains(tape, layer.weight) || sw_tape_trains(tape, layer.adapter.a);
}

static bool trains(const sw_tape *tape, sw_linear layer)
{
    return needs_input(tape, layer) || sw_tape_trains(tape, layer.bias) ||
           sw_tape_trains(tape, layer.adapter.b);
}

typedef struct linears_state {
    sw_tensor x, low;
    int recipe; /* for x, if that is not saved */
    int count;
    sw_linear layers[SW_MAX_LINEARS];
} linears_state;

static void linears_backward(sw_tape *tape, const void *saved, sw_tensor d_y)
{
    const linears_state *state = saved;
    sw_matrix x = state->recipe ? sw_tape_remake(tape, state->recipe) : state->x.matrix;
    sw_layers layers = {state->layers, state->count};
    sw_tensor d_low = sw_adapters_backward(tape, layers, state->low, d_y.matrix), d_x = {0};
    sw_adapters_weight_gradients(tape, layers, x, d_low);
    int64_t col = 0;
    for (const sw_linear *layer = state->layers; layer < state->layers + state->count; layer++) {
        sw_matrix part = sw_matrix_cols(d_y.matrix, col, sw_linear_outputs(*layer));
        col += part.cols;
        sw_linear_weight_gradients(tape, *layer, x, part);
        if (state->x.constant) continue;
        bool accumulate = false;
        d_x = sw_tape_gradient(tape, state->x, &accumulate);
        sw_linear_input_gradient(tape, *layer, part, d_x.matrix, accumulate);
    }
    if (d_x.id) sw_adapters_input_gradient(tape, layers, d_low, d_x.matrix);
}

/* Gives `y`, the layers' results, with their adapters' added and its node on the tape. */
static sw_tensor finish_linears(sw_tape *tape, sw_tensor x, const sw_linear *layers, int count,
                                sw_tensor y)
{
    linears_state state = {.x = x, .count = count};
    state.low = sw_adapters_forward(tape, (sw_layers){layers, count}, x, y.matrix);
    bool needs_x = false;
    for (int i = 0; i < count; i++) {
        state.layers[i] = layers[i];
        y.constant &= !trains(tape, layers[i]);
        needs_x |= needs_input(tape, layers[i]);
    }
    state.recipe = needs_x ? sw_tape_recipe(tape, x) : 0;
    sw_node node = {linears_backward,
                    &state,
                    sizeof state,
                    y,
                    {needs_x && !state.recipe ? x.id : 0, state.low.id}};
    sw_tape_record(tape, &node);
    return y;
}

sw_tensor sw_op_linears(sw_tape *tape, sw_tensor x, const sw_linear *layers, int count)
{
    int64_t width = 0, col = 0;
    for (int i = 0; i < count; i++) width += sw_linear_outputs(layers[i]);
    sw_tensor y = sw_tensor_like(tape, x, width);
    for (int i = 0; i < count; i++) {
        sw_matrix part = sw_matrix_cols(y.matrix, col, sw_linear_outputs(layers[i]));
        col += part.cols;
        sw_linear_forward(tape, layers[i], x.matrix, part);
    }
    return finish_linears(tape, x, layers, count, y);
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
    sw_tensor low;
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

/* Gives the layer's input, if that is wanted. If there is a `d_x`, it starts with the gradient of
 * that input, which the same pass turns into the gradient of x. */
static sw_tensor activate(sw_tape *tape, const activation_state *state, bool is_wanted,
                          sw_matrix d_x)
{
    int64_t width = sw_linear_inputs(state->layer);
    sw_tensor activated = is_wanted ? sw_tensor_like(tape, state->x, width) : (sw_tensor){0};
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
    sw_layers layers = {&state->layer, 1};
    sw_tensor d_low = sw_adapters_backward(tape, layers, state->low, d_y.matrix), d_x = {0};
    if (!state->x.constant) {
        d_x = sw_tensor_like(tape, state->x, state->x.matrix.cols);
        sw_matrix d_activated = sw_matrix_cols(d_x.matrix, 0, sw_linear_inputs(state->layer));
        sw_linear_input_gradient(tape, state->layer, d_y.matrix, d_activated, false);
        sw_adapters_input_gradient(tape, layers, d_low, d_activated);
    }
    sw_tensor activated = activate(tape, state, needs_input(tape, state->layer), d_x.matrix);
    sw_adapters_weight_gradients(tape, layers, activated.matrix, d_low);
    sw_linear_weight_gradients(tape, state->layer, activated.matrix, d_y.matrix);
    sw_tape_add_gradient(tape, state->x, d_x);
}

static sw_tensor activated_linear(sw_tape *tape, activation_state state)
{
    sw_tensor y = sw_tensor_like(tape, state.x, sw_linear_outputs(state.layer));
    y.constant &= !trains(tape, state.layer);
    sw_tensor activated = activate(tape, &state, true, (sw_matrix){0});
    sw_linear_forward(tape, state.layer, activated.matrix, y.matrix);
    state.low = sw_adapters_forward(tape, (sw_layers){&state.layer, 1}, activated, y.matrix);
    sw_tensor_drop(tape, activated);
    sw_node node = {activated_linear_backward, &state, sizeof state, y, {state.x.id, state.low.id}};
    sw_tape_record(tape, &node);
    return y;
}

sw_tensor sw_op_activated_linear(sw_tape *tape, sw_tensor x, sw_activation function,
                                 sw_linear layer)
{
    return activated_linear(tape, (activation_state){x, function, .layer = layer});
}

sw_tensor sw_op_gated_linear(sw_tape *tape, sw_tensor x, sw_activation function, sw_linear layer)
{
    return activated_linear(tape, (activation_state){x, function, .gated = true, .layer = layer});
}

typedef struct contraction_state {
    sw_tensor hidden;
    sw_matrix activated;
    sw_linear layer;
} contraction_state;

static void contraction_backward(sw_tape *tape, const void *saved, sw_tensor d_y)
{
    const contraction_state *state = saved;
    sw_tensor hidden = state->hidden;
    sw_linear_weight_gradients(tape, state->layer, state->activated, d_y.matrix);
    if (hidden.constant) return;
    sw_tensor d_hidden = sw_tensor_like(tape, hidden, hidden.matrix.cols);
    sw_fused_matmul_args args = {backward_product(tape, state->layer, d_y.matrix, d_hidden.matrix),
                                 SW_GELU_GRADIENT, .gelu_input = hidden.matrix};
    SW_LAUNCH(tape, fused_matmul, &args);
    sw_tape_add_gradient(tape, hidden, d_hidden);
}

/* Where products apply the function, its result is kept, and so never takes a pass of its own. */
sw_tensor sw_op_feed_forward(sw_tape *tape, sw_tensor x, sw_linear expand, sw_activation function,
                             sw_linear contract)
{
    bool is_adapted = expand.adapter.a.rows || contract.adapter.a.rows;
    if (!sw_tape_program(tape)->for_gpu || function != SW_GELU_TANH || is_adapted)
        return sw_op_activated_linear(tape, sw_op_linear(tape, x, expand), function, contract);
    sw_tensor hidden = sw_tensor_like(tape, x, sw_linear_outputs(expand));
    sw_tensor activated = sw_tensor_like(tape, x, hidden.matrix.cols);
    sw_fused_matmul_args args = {forward_product(tape, expand, x.matrix, activated.matrix),
                                 SW_THEN_GELU, .gelu_input = hidden.matrix};
    SW_LAUNCH(tape, fused_matmul, &args);
    hidden = finish_linears(tape, x, &expand, 1, hidden);

    sw_tensor y = sw_tensor_like(tape, hidden, sw_linear_outputs(contract));
    y.constant &= !trains(tape, contract);
    sw_linear_forward(tape, contract, activated.matrix, y.matrix);
    contraction_state state = {hidden, activated.matrix, contract};
    sw_node node = {contraction_backward, &state, sizeof state, y, {0}};
    if (!hidden.constant) node.saved[0] = hidden.id;
    if (sw_tape_trains(tape, contract.weight)) node.saved[1] = activated.id;
    sw_tape_record(tape, &node);
    sw_tensor_drop(tape, activated);
    return y;
}
