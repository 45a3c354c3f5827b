/* Qwen2 and Qwen3 (Yang et al., 2024 and 2025). */
#include "models/pre_norm.h"
#include "models/rotary.h"

static sw_pre_norm_form read_form(sw_builder *builder, int64_t default_head_width)
{
    sw_pre_norm_defaults defaults = {.vocab_size = 151936,
                                     .positions = 32768,
                                     .width = 4096,
                                     .inner = 22016,
                                     .block_count = 32,
                                     .head_count = 32,
                                     .key_count = 32,
                                     .head_width = default_head_width,
                                     .pad_id = -1,
                                     .end_id = -1,
                                     .epsilon = 1e-6};
    sw_config *config = &builder->config;
    sw_pre_norm_form form = sw_pre_norm_read(builder, &defaults);
    sw_rotary_read(builder, &form);
    if (sw_config_flag(config, "use_sliding_window", false)) {
        form.window = sw_pre_norm_read_window(config, 4096);
        int64_t first = sw_config_int(config, "max_window_layers", 28, 0, SW_CONFIG_MAX_SIZE);
        for (int64_t i = first; i < form.block_count; i++) form.slides[i] = form.window > 0;
    }
    sw_pre_norm_read_layer_types(config, &form);
    return form;
}

static void *build_qwen2(sw_builder *builder)
{
    sw_pre_norm_form form = read_form(builder, 0);
    form.has_qkv_bias = true;
    return sw_pre_norm_build(builder, &form);
}

static void *build_qwen3(sw_builder *builder)
{
    sw_pre_norm_form form = read_form(builder, 128);
    form.has_qkv_bias = form.has_output_bias =
        sw_config_flag(&builder->config, "attention_bias", false);
    form.names.query_norm = "self_attn.q_norm";
    form.names.key_norm = "self_attn.k_norm";
    return sw_pre_norm_build(builder, &form);
}

const sw_family sw_family_qwen2 = {.model_type = "qwen2",
                                   .class_stem = "Qwen2",
                                   .base_prefix = "model.",
                                   .usual_head = SW_HEAD_NEXT_TOKEN,
                                   .build = build_qwen2,
                                   .describe_head = sw_pre_norm_describe_head,
                                   .forward = sw_pre_norm_forward};

const sw_family sw_family_qwen3 = {.model_type = "qwen3",
                                   .class_stem = "Qwen3",
                                   .base_prefix = "model.",
                                   .usual_head = SW_HEAD_NEXT_TOKEN,
                                   .build = build_qwen3,
                                   .describe_head = sw_pre_norm_describe_head,
                                   .forward = sw_pre_norm_forward};
