#include "nn/graphs.h"

#include "base/numbers.h"

#define DROPPED 0.3

static sw_linear layer(graph_scope *scope, int64_t inputs, int64_t outputs)
{
    sw_linear made = {.weight = graph_param(scope, outputs, inputs)};
    made.bias = graph_param(scope, 1, outputs);
    return made;
}

static sw_norm layer_norm(graph_scope *scope, int64_t width)
{
    sw_norm made = {.weight = graph_param(scope, 1, width), .epsilon = 0.1F};
    made.bias = graph_param(scope, 1, width);
    return made;
}

static sw_tensor nothing(graph_scope *scope, sw_tensor x)
{
    (void)scope;
    return x;
}

static sw_tensor embed(graph_scope *scope, sw_tensor x)
{
    sw_embedding embedding = {GRAPH_ROWS, scope->origins, .lookup_count = 3, .factor = 0.7F};
    sw_weight twice_used = graph_param(scope, 5, x.matrix.cols);
    embedding.lookups[0] = (sw_lookup){twice_used, scope->ids, -1};
    embedding.lookups[1] = (sw_lookup){graph_param(scope, 2, x.matrix.cols), NULL, -1};
    embedding.lookups[2] = (sw_lookup){twice_used, NULL, -1};
    return sw_op_residual(scope->tape, sw_op_embed(scope->tape, &embedding), 0, x);
}

static sw_tensor select_rows(graph_scope *scope, sw_tensor x)
{
    sw_rows rows = {GRAPH_ROWS, scope->ids, scope->origins};
    return sw_op_residual(scope->tape, x, 0, sw_op_select_rows(scope->tape, x, rows));
}

/* The means go back to all rows, beside x, whose gradient is then added to. */
static sw_tensor mean_rows(graph_scope *scope, sw_tensor x)
{
    sw_rows rows = {GRAPH_ROWS, scope->sample_ids, scope->origins};
    sw_tensor means = sw_op_mean_rows(scope->tape, x, scope->samples, scope->origins);
    return sw_op_residual(scope->tape, x, 0, sw_op_select_rows(scope->tape, means, rows));
}

static sw_tensor linear(graph_scope *scope, sw_tensor x)
{
    return sw_op_linear(scope->tape, x, layer(scope, x.matrix.cols, 3));
}

static sw_tensor linears(graph_scope *scope, sw_tensor x)
{
    sw_linear layers[3] = {layer(scope, x.matrix.cols, 3)};
    layers[1] = (sw_linear){.weight = graph_param(scope, 2, x.matrix.cols)};
    layers[2] = (sw_linear){.weight = graph_param(scope, x.matrix.cols, 4), .inputs_first = true};
    return sw_op_linears(scope->tape, x, layers, 3);
}

static sw_tensor shared_layer(graph_scope *scope, sw_tensor x)
{
    sw_linear shared = layer(scope, x.matrix.cols, x.matrix.cols);
    return sw_op_linear(scope->tape, sw_op_linear(scope->tape, x, shared), shared);
}

static sw_tensor activations(graph_scope *scope, sw_tensor x)
{
    sw_tensor sum = sw_op_activation(scope->tape, x, SW_RELU);
    for (sw_activation function = SW_GELU; function <= SW_TANH; function++)
        sum = sw_op_residual(scope->tape, sw_op_activation(scope->tape, x, function), 0, sum);
    return sum;
}

static sw_tensor activated_linear(graph_scope *scope, sw_tensor x)
{
    return sw_op_activated_linear(scope->tape, x, SW_GELU, layer(scope, x.matrix.cols, 3));
}

static sw_tensor feed_forward(graph_scope *scope, sw_tensor x)
{
    sw_linear expand = layer(scope, x.matrix.cols, 4);
    return sw_op_feed_forward(scope->tape, x, expand, SW_GELU_TANH, layer(scope, 4, 2));
}

static sw_tensor gated_linear(graph_scope *scope, sw_tensor x)
{
    x = sw_op_gate_dropout(scope->tape, x, DROPPED);
    return sw_op_gated_linear(scope->tape, x, SW_SILU, layer(scope, x.matrix.cols / 2, 4));
}

static sw_linear bare_layer(graph_scope *scope, int64_t inputs, int64_t outputs)
{
    return (sw_linear){.weight = graph_param(scope, outputs, inputs)};
}

static sw_linear adapted(graph_scope *scope, sw_linear layer, int64_t rank, double dropout)
{
    layer.adapter = (sw_low_rank){.scale = 0.7F, .dropout = dropout};
    layer.adapter.a = graph_param(scope, rank, sw_linear_inputs(layer));
    layer.adapter.b = graph_param(scope, sw_linear_outputs(layer), rank);
    return layer;
}

/* The norm has the layers compute their input again, and the second has no adapter. */
static sw_tensor adapt_linears(graph_scope *scope, sw_tensor x, double dropout)
{
    sw_norm rms = {.weight = graph_param(scope, 1, 4), .epsilon = 0.1F, .rms = true};
    sw_linear layers[3] = {adapted(scope, bare_layer(scope, 4, 4), 2, dropout)};
    layers[1] = (sw_linear){.weight = layers[0].weight};
    sw_linear turned = {.weight = graph_param(scope, 4, 3), .inputs_first = true};
    layers[2] = adapted(scope, turned, 1, dropout);
    return sw_op_linears(scope->tape, sw_op_norm(scope->tape, x, rms), layers, 3);
}

static sw_tensor adapted_linears(graph_scope *scope, sw_tensor x)
{
    return adapt_linears(scope, x, 0);
}

static sw_tensor adapted_linears_with_dropout(graph_scope *scope, sw_tensor x)
{
    return adapt_linears(scope, x, DROPPED);
}

static sw_tensor adapted_feed_forward(graph_scope *scope, sw_tensor x)
{
    sw_linear expand = adapted(scope, bare_layer(scope, x.matrix.cols, 4), 2, 0);
    sw_linear contract = adapted(scope, bare_layer(scope, 4, 2), 2, 0);
    return sw_op_feed_forward(scope->tape, x, expand, SW_GELU_TANH, contract);
}

static sw_tensor adapted_gated_linear(graph_scope *scope, sw_tensor x)
{
    return sw_op_gated_linear(scope->tape, x, SW_SILU,
                              adapted(scope, layer(scope, x.matrix.cols / 2, 4), 2, DROPPED));
}

static sw_tensor dropout(graph_scope *scope, sw_tensor x)
{
    return sw_op_dropout(scope->tape, sw_op_dropout(scope->tape, x, DROPPED), DROPPED);
}

static sw_tensor norm(graph_scope *scope, sw_tensor x)
{
    return sw_op_norm(scope->tape, x, layer_norm(scope, x.matrix.cols));
}

static sw_tensor rms_norm_on_a_branch(graph_scope *scope, sw_tensor x)
{
    sw_norm rms = {.weight = graph_param(scope, 1, x.matrix.cols), .epsilon = 0.1F, .rms = true};
    return sw_op_residual(scope->tape, sw_op_norm(scope->tape, x, rms), DROPPED, x);
}

static sw_tensor residual_norm(graph_scope *scope, sw_tensor x)
{
    sw_tensor y = sw_op_linear(scope->tape, x, layer(scope, x.matrix.cols, x.matrix.cols));
    return sw_op_residual_norm(scope->tape, y, DROPPED, x, layer_norm(scope, x.matrix.cols));
}

/* Of the first sum only the norm is used, of the second both, and of the third only the sum. */
static sw_tensor add_and_norm(graph_scope *scope, sw_tensor x)
{
    sw_norm shared = layer_norm(scope, x.matrix.cols);
    sw_tensor unused = x,
              y = sw_op_linear(scope->tape, x, layer(scope, x.matrix.cols, x.matrix.cols));
    y = sw_op_add_and_norm(scope->tape, y, DROPPED, &unused, shared);
    y = sw_op_add_and_norm(scope->tape, y, DROPPED, &x, shared);
    sw_op_add_and_norm(scope->tape, y, DROPPED, &x, shared);
    return x;
}

/* The layers compute their inputs again in backward, unless those are constant. */
static sw_tensor norms_before_layers(graph_scope *scope, sw_tensor x)
{
    sw_norm shared = layer_norm(scope, x.matrix.cols);
    sw_tensor y = sw_op_linear(scope->tape, sw_op_norm(scope->tape, x, shared),
                               layer(scope, x.matrix.cols, x.matrix.cols));
    return linear(scope, sw_op_residual_norm(scope->tape, y, DROPPED, x, shared));
}

static sw_tensor attention(graph_scope *scope, sw_tensor x)
{
    sw_attention plain = {{2, 2, 3}, .scale = 0.9F, .dropout = DROPPED, .samples = scope->samples};
    return sw_op_attention(scope->tape, x, &plain);
}

static sw_tensor causal_attention(graph_scope *scope, sw_tensor x)
{
    sw_attention grouped = {{4, 2, 4},
                            .scale = 0.9F,
                            .causal = true,
                            .samples = scope->samples,
                            .rotary_table = scope->rotary_table};
    return sw_op_attention(scope->tape,
                           sw_op_linear(scope->tape, x, layer(scope, x.matrix.cols, 32)), &grouped);
}

static sw_tensor normed_heads_in_a_window(graph_scope *scope, sw_tensor x)
{
    sw_attention local = {{2, 1, 5},
                          .scale = 0.5F,
                          .window = 2,
                          .samples = scope->samples,
                          .rotary_table = scope->rotary_table};
    sw_norm norms[2];
    for (int i = 0; i < 2; i++)
        norms[i] = (sw_norm){
            .weight = graph_param(scope, 1, 5), .epsilon = 0.3F, .rms = true, .weight_offset = 1};
    x = sw_op_linear(scope->tape, x, layer(scope, x.matrix.cols, 20));
    return sw_op_attention(
        scope->tape, sw_op_head_norms(scope->tape, x, local.heads, norms[0], norms[1]), &local);
}

const graph graphs[] = {
    {"cross-entropy", 5, .block = nothing},
    {"squared error", 5, .block = nothing, .is_regression = true},
    {"embed", 5, .block = embed},
    {"select rows", 5, .block = select_rows},
    {"mean of rows", 5, .block = mean_rows},
    {"linear", 5, .block = linear},
    {"linears", 5, .block = linears},
    {"a layer used twice", 3, .block = shared_layer},
    {"activations", 5, .block = activations},
    {"activated linear", 5, .block = activated_linear},
    {"feed forward", 3, .block = feed_forward},
    {"gated linear", 6, .block = gated_linear},
    {"adapted linears", 4, .block = adapted_linears},
    {"adapted linears with dropout", 4, .block = adapted_linears_with_dropout},
    {"adapted feed forward", 3, .block = adapted_feed_forward},
    {"adapted gated linear", 6, .block = adapted_gated_linear},
    {"dropout", 9, .block = dropout},
    {"norm", 5, .block = norm},
    {"RMS norm and residual", 5, .block = rms_norm_on_a_branch},
    {"residual norm", 5, .block = residual_norm},
    {"add and norm", 4, .block = add_and_norm},
    {"norms before layers", 5, .block = norms_before_layers},
    {"attention", 18, .block = attention},
    {"causal, grouped and rotary attention", 3, .block = causal_attention},
    {"normed heads in a window, partly turned", 3, .block = normed_heads_in_a_window},
};

const int graph_count = SW_COUNT_OF(graphs);
