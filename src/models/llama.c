/* Llama (Touvron et al., 2023), and Mistral (Jiang et al., 2023), which adds a sliding window. */
#include "models/pre_norm.h"
#include "models/rotary.h"

static void *build_llama(sw_builder *builder)
{
    static const sw_pre_norm_defaults defaults = {.vocab_size = 32000,
                                                  .positions = 2048,
                                                  .width = 4096,
                                                  .inner = 11008,
                                                  .block_count = 32,
                                                  .head_count = 32,
                                                  .pad_id = -1,
                                                  .end_id = 2,
                                                  .epsilon = 1e-6};
    sw_config *config = &builder->config;
    sw_pre_norm_form form = sw_pre_norm_read(builder, &defaults);
    sw_rotary_read(builder, &form);
    form.has_qkv_bias = form.has_output_bias = sw_config_flag(config, "attention_bias", false);
    form.has_mlp_bias = sw_config_flag(config, "mlp_bias", false);
    return sw_pre_norm_build(builder, &form);
}

static void *build_mistral(sw_builder *builder)
{
    static const sw_pre_norm_defaults defaults = {.vocab_size = 32000,
                                                  .positions = 131072,
                                                  .width = 4096,
                                                  .inner = 14336,
                                                  .block_count = 32,
                                                  .head_count = 32,
                                                  .key_count = 8,
                                                  .pad_id = -1,
                                                  .end_id = 2,
                                                  .epsilon = 1e-6};
    sw_pre_norm_form form = sw_pre_norm_read(builder, &defaults);
    sw_rotary_read(builder, &form);
    form.window = sw_pre_norm_read_window(&builder->config, 4096);
    for (int64_t i = 0; i < form.block_count; i++) form.slides[i] = form.window > 0;
    sw_pre_norm_read_layer_types(&builder->config, &form);
    return sw_pre_norm_build(builder, &form);
}

const sw_family sw_family_llama = {.model_type = "llama",
                                   .class_stem = "Llama",
                                   .base_prefix = "model.",
                                   .usual_head = SW_HEAD_NEXT_TOKEN,
                                   .build = build_llama,
                                   .describe_head = sw_pre_norm_describe_head,
                                   .forward = sw_pre_norm_forward};

const sw_family sw_family_mistral = {.model_type = "mistral",
                                     .class_stem = "Mistral",
                                     .base_prefix = "model.",
                                     .usual_head = SW_HEAD_NEXT_TOKEN,
                                     .build = build_mistral,
                                     .describe_head = sw_pre_norm_describe_head,
                                     .forward = sw_pre_norm_forward};
