#include "models/builder.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>

#include "base/memory.h"
#include "models/lora_choice.h"

#define FIRST_ADAPTER_SITE (UINT64_C(1) << 32)

int sw_builder_begin_block(sw_builder *builder, const char *stem, int64_t index)
{
    char name[sizeof builder->prefix - 1];
    snprintf(name, sizeof name, "%s.%" PRId64, stem, index);
    snprintf(builder->prefix, sizeof builder->prefix, "%s.", name);
    if (builder->config.status == SW_OK)
        builder->config.status =
            sw_layout_add_unit(builder->layout, SW_ROOT_UNIT, name, &builder->unit);
    return builder->unit;
}

void sw_builder_end_blocks(sw_builder *builder)
{
    builder->unit = SW_ROOT_UNIT;
    builder->prefix[0] = '\0';
}

static sw_status add_param(sw_builder *builder, const char *name, sw_param_traits traits,
                           sw_weight *weight)
{
    const int64_t shape[] = {weight->rows, weight->cols};
    int ndim = traits.role == SW_ROLE_VECTOR ? 1 : 2;
    SW_TRY(sw_layout_add_param(builder->layout, builder->unit, name, ndim, shape + 2 - ndim,
                               &weight->param));
    SW_TRY(sw_reserve(&builder->traits, &builder->trait_capacity, (size_t)weight->param + 1,
                      sizeof traits));
    if (!traits.is_adapter) traits.site = builder->base_count++;
    traits.optional = builder->optional || traits.is_adapter;
    traits.is_fresh = builder->is_fresh;
    traits.cutoff = (float)builder->cutoff;
    builder->traits[weight->param] = traits;
    return SW_OK;
}

static sw_weight add(sw_builder *builder, const char *module, const char *leaf, int64_t rows,
                     int64_t cols, sw_param_traits traits)
{
    char name[SW_NAME_CAPACITY];
    snprintf(name, sizeof name, "%s%s.%s", builder->prefix, module, leaf);
    sw_weight weight = {.rows = rows, .cols = cols};
    if (builder->config.status == SW_OK)
        builder->config.status = add_param(builder, name, traits, &weight);
    return weight;
}

static sw_weight add_vector(sw_builder *builder, const char *module, const char *leaf,
                            int64_t width, float value)
{
    sw_param_traits traits = {.role = SW_ROLE_VECTOR, .mean = value, .zero_row = -1};
    return add(builder, module, leaf, 1, width, traits);
}

static sw_weight add_matrix(sw_builder *builder, const char *module, int64_t rows, int64_t cols)
{
    sw_param_traits traits = {.role = builder->unit == SW_ROOT_UNIT ? SW_ROLE_OUTER_MATRIX
                                                                    : SW_ROLE_HIDDEN_MATRIX,
                              .stddev = (float)builder->stddev,
                              .zero_row = -1};
    return add(builder, module, "weight", rows, cols, traits);
}

sw_weight sw_add_embedding(sw_builder *builder, const char *name, int64_t rows, int64_t width,
                           int64_t pad_id)
{
    sw_param_traits traits = {
        .role = SW_ROLE_OUTER_MATRIX, .stddev = (float)builder->stddev, .zero_row = pad_id};
    return add(builder, name, "weight", rows, width, traits);
}

sw_weight sw_add_bias(sw_builder *builder, const char *name, int64_t width)
{
    return add_vector(builder, name, "bias", width, 0);
}

/* A starts as kaiming_uniform_(a=sqrt(5)) leaves it, and B as zeros, which is how PEFT has them. */
static sw_linear adapt(sw_builder *builder, const char *name, sw_linear layer)
{
    if (builder->config.status != SW_OK) return layer;
    const sw_lora *lora = builder->options->lora;
    char module[SW_NAME_CAPACITY];
    snprintf(module, sizeof module, "%s%s", builder->prefix, name);
    sw_param_traits *base = &builder->traits[layer.weight.param];
    base->is_adaptable = true;
    if (!lora || !sw_lora_adapts(lora, module, builder->unit != SW_ROOT_UNIT)) return layer;

    int64_t inputs = sw_linear_inputs(layer), outputs = sw_linear_outputs(layer);
    sw_param_traits b = {.role = base->role, .zero_row = -1, .is_adapter = true}, a = b;
    a.bound = (float)(1 / sqrt((double)inputs));
    a.site = FIRST_ADAPTER_SITE + base->site;
    layer.adapter = (sw_low_rank){.scale = sw_lora_scale(lora), .dropout = lora->dropout};
    layer.adapter.a = add(builder, name, "lora_A.weight", lora->rank, inputs, a);
    layer.adapter.b = add(builder, name, "lora_B.weight", outputs, lora->rank, b);
    if (builder->config.status != SW_OK) return layer;
    sw_adapted_layer all = {layer.weight.param, layer.adapter.a.param, layer.adapter.b.param,
                            layer.adapter.scale, layer.inputs_first};
    builder->traits[all.weight].adapted = all;
    builder->traits[all.a].adapted = builder->traits[all.b].adapted = all;
    return layer;
}

sw_linear sw_add_linear(sw_builder *builder, const char *name, int64_t inputs, int64_t outputs)
{
    sw_linear layer = {.weight = add_matrix(builder, name, outputs, inputs)};
    if (!builder->without_bias) layer.bias = sw_add_bias(builder, name, outputs);
    return adapt(builder, name, layer);
}

sw_linear sw_add_conv1d(sw_builder *builder, const char *name, int64_t inputs, int64_t outputs)
{
    sw_linear layer = {.weight = add_matrix(builder, name, inputs, outputs), .inputs_first = true};
    layer.bias = sw_add_bias(builder, name, outputs);
    return adapt(builder, name, layer);
}

sw_linear sw_add_output_layer(sw_builder *builder, const char *name, int64_t inputs,
                              int64_t outputs)
{
    return (sw_linear){.weight = add_matrix(builder, name, outputs, inputs)};
}

sw_norm sw_add_rms_norm(sw_builder *builder, const char *name, int64_t width, double epsilon)
{
    return (sw_norm){.weight = add_vector(builder, name, "weight", width, 1 - builder->norm_offset),
                     .weight_offset = builder->norm_offset,
                     .epsilon = (float)epsilon,
                     .rms = true};
}

sw_norm sw_add_layer_norm(sw_builder *builder, const char *name, int64_t width, double epsilon)
{
    sw_norm norm = {.weight = add_vector(builder, name, "weight", width, 1),
                    .epsilon = (float)epsilon};
    norm.bias = sw_add_bias(builder, name, width);
    return norm;
}

void sw_add_alias(sw_builder *builder, sw_weight weight, const char *alias)
{
    if (builder->config.status == SW_OK) builder->traits[weight.param].alias = alias;
}
