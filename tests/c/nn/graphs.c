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
    sw_embedding embedding = {GRAPH_ROWS, scope->origins, .lookup_count = 3};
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
    for (sw_activation function = SW_GELU; function <= SW_SILU; function++)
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
    return sw_op_gated_linear(scope->tape, x, SW_SILU, layer(scope, x.matrix.cols / 2, 4));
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

const graph graphs[] = {
    {"cross-entropy", 5, nothing},
    {"embed", 5, embed},
    {"select rows", 5, select_rows},
    {"linear", 5, linear},
    {"linears", 5, linears},
    {"a layer used twice", 3, shared_layer},
    {"activations", 5, activations},
    {"activated linear", 5, activated_linear},
    {"feed forward", 3, feed_forward},
    {"gated linear", 6, gated_linear},
    {"dropout", 9, dropout},
    {"norm", 5, norm},
    {"RMS norm and residual", 5, rms_norm_on_a_branch},
    {"residual norm", 5, residual_norm},
    {"add and norm", 4, add_and_norm},
    {"norms before layers", 5, norms_before_layers},
    {"attention", 18, attention},
    {"causal, grouped and rotary attention", 3, causal_attention},
};

const int graph_count = SW_COUNT_OF(graphs);
