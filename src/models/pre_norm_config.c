/* The keys that families over the pre-norm backbone share. */
#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "base/json.h"
#include "models/pre_norm.h"

const char *const sw_layer_type_names[SW_LAYER_TYPE_COUNT] = {"full_attention",
                                                              "sliding_attention"};

static const sw_pre_norm_names llama_names = {
    .words = "model.embed_tokens",
    .blocks = "model.layers",
    .final_norm = "model.norm",
    .qkv = {"self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"},
    .attention_output = "self_attn.o_proj",
    .gate_and_up = {"mlp.gate_proj", "mlp.up_proj"},
    .down = "mlp.down_proj",
    .attention_norm = "input_layernorm",
    .mlp_norm = "post_attention_layernorm"};

static sw_attention read_attention(sw_config *config, const sw_pre_norm_defaults *defaults,
                                   int64_t width)
{
    const char *count_key = "num_attention_heads", *keys_key = "num_key_value_heads";
    sw_attention attention = {.heads.count =
                                  sw_config_size(config, count_key, defaults->head_count)};
    sw_heads *heads = &attention.heads;
    heads->width = sw_config_int(config, "head_dim", defaults->head_width, 2, SW_MAX_HEAD_WIDTH);
    if (!heads->width)
        attention =
            sw_config_attention(config, "hidden_size", width, count_key, defaults->head_count);
    bool has_default = defaults->key_count && !sw_config_is_null(config, keys_key);
    heads->key_count =
        sw_config_size(config, keys_key, has_default ? defaults->key_count : heads->count);
    sw_config_divide(config, count_key, heads->count, keys_key, heads->key_count);
    attention.scale = (float)(1 / sqrt((double)heads->width));
    attention.causal = true;
    attention.dropout = sw_config_dropout(config, "attention_dropout", 0);
    return attention;
}

static const char *or_else(const char *text, const char *fallback)
{
    return text ? text : fallback;
}

sw_pre_norm_form sw_pre_norm_read(sw_builder *builder, const sw_pre_norm_defaults *defaults)
{
    sw_config *config = &builder->config;
    sw_arch_facts *facts = &builder->facts;
    sw_pre_norm_form form = {.names = llama_names};
    form.block_count =
        sw_config_int(config, "num_hidden_layers", defaults->block_count, 1, SW_CONFIG_MAX_LAYERS);
    facts->vocab_size = sw_config_size(config, "vocab_size", defaults->vocab_size);
    facts->max_positions = sw_config_size(config, "max_position_embeddings", defaults->positions);
    form.width = sw_config_size(config, "hidden_size", defaults->width);
    form.inner = sw_config_size(config, "intermediate_size", defaults->inner);
    form.epsilon = sw_config_positive(config, or_else(defaults->epsilon_key, "rms_norm_eps"),
                                      defaults->epsilon);
    form.activation = sw_config_activation(config, or_else(defaults->activation_key, "hidden_act"),
                                           or_else(defaults->activation, "silu"));
    form.attention = read_attention(config, defaults, form.width);
    builder->stddev = sw_config_positive(config, "initializer_range", 0.02);
    facts->pad_id = sw_config_pad_id(config, defaults->pad_id, facts->vocab_size);
    facts->end_id_count =
        sw_config_end_ids(config, defaults->end_id, facts->end_ids, SW_MAX_END_IDS);
    facts->block_count = form.block_count;
    facts->cache_width = 2 * form.attention.heads.key_count * form.attention.heads.width;
    return form;
}

int64_t sw_pre_norm_read_window(sw_config *config, int64_t fallback)
{
    const char *key = "sliding_window";
    return sw_config_is_null(config, key) ? 0 : sw_config_size(config, key, fallback);
}

static bool is_named(const json_t *name, sw_layer_type type)
{
    return json_is_string(name) && strcmp(json_string_value(name), sw_layer_type_names[type]) == 0;
}

void sw_pre_norm_read_layer_types(sw_config *config, sw_pre_norm_form *form)
{
    const json_t *types = sw_json_member(config->object, "layer_types");
    if (types && (int64_t)json_array_size(types) != form->block_count)
        SW_CONFIG_FAIL(
            config, "\"layer_types\" must be a list with a name for each of the %" PRId64 " layers",
            form->block_count);
    for (int64_t i = 0; i < form->block_count; i++) {
        const json_t *name = json_array_get(types, (size_t)i);
        if (types) form->slides[i] = is_named(name, SW_SLIDING_ATTENTION);
        if (types && !form->slides[i] && !is_named(name, SW_FULL_ATTENTION))
            sw_config_refuse(config, "layer_types", "full_attention or sliding_attention");
        if (form->slides[i] && !form->window)
            SW_CONFIG_FAIL(config,
                           "layer %" PRId64
                           " has sliding attention, but \"sliding_window\" is null or not in use",
                           i);
    }
}
