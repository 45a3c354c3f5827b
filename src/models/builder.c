#include "models/builder.h"

#include <inttypes.h>
#include <stdio.h>

#include "base/memory.h"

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
    traits.optional = builder->optional;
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

sw_linear sw_add_linear(sw_builder *builder, const char *name, int64_t inputs, int64_t outputs)
{
    sw_linear layer = {.weight = add_matrix(builder, name, outputs, inputs)};
    if (!builder->without_bias) layer.bias = sw_add_bias(builder, name, outputs);
    return layer;
}

sw_linear sw_add_conv1d(sw_builder *builder, const char *name, int64_t inputs, int64_t outputs)
{
    sw_linear layer = {.weight = add_matrix(builder, name, inputs, outputs), .inputs_first = true};
    layer.bias = sw_add_bias(builder, name, outputs);
    return layer;
}

sw_norm sw_add_rms_norm(sw_builder *builder, const char *name, int64_t width, double epsilon)
{
    return (sw_norm){.weight = add_vector(builder, name, "weight", width, 1),
                     .epsilon = (float)epsilon,
                     .rms = true};
}

sw_linear sw_add_lm_head(sw_builder *builder, sw_weight words, bool tied_by_default)
{
    if (!sw_config_flag(&builder->config, "tie_word_embeddings", tied_by_default))
        return (sw_linear){.weight = add_matrix(builder, "lm_head", words.rows, words.cols)};
    sw_add_alias(builder, words, "lm_head.weight");
    return (sw_linear){.weight = words};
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
