/* The text model of Gemma 3 (Gemma Team, 2025). */
#include <math.h>

#include "models/pre_norm.h"
#include "models/rotary.h"

static void *build(sw_builder *builder)
{
    static const sw_pre_norm_defaults defaults = {.vocab_size = 262208,
                                                  .positions = 131072,
                                                  .width = 2304,
                                                  .inner = 9216,
                                                  .block_count = 26,
                                                  .head_count = 8,
                                                  .key_count = 4,
                                                  .head_width = 256,
                                                  .pad_id = 0,
                                                  .end_id = 1,
                                                  .epsilon = 1e-6,
                                                  .activation = "gelu_pytorch_tanh",
                                                  .activation_key = "hidden_activation"};
    static const sw_older_rotary older[] = {{"rope_theta", 1e6, true},
                                            {"rope_local_base_freq", 1e4, false}};
    sw_config *config = &builder->config;
    sw_config_only_empty(config, "attn_logit_softcapping");
    sw_config_only_empty(config, "final_logit_softcapping");
    sw_config_only_flag(config, "use_bidirectional_attention", false);
    sw_pre_norm_form form = sw_pre_norm_read(builder, &defaults);
    form.names.query_norm = "self_attn.q_norm";
    form.names.key_norm = "self_attn.k_norm";
    form.names.attention_result_norm = "post_attention_layernorm";
    form.names.mlp_norm = "pre_feedforward_layernorm";
    form.names.mlp_result_norm = "post_feedforward_layernorm";
    builder->norm_offset = 1;
    form.words_factor = (float)sqrt((double)form.width);
    form.is_tied_by_default = true;
    form.has_qkv_bias = form.has_output_bias = sw_config_flag(config, "attention_bias", false);
    form.attention.scale =
        (float)(1 / sqrt(sw_config_positive(config, "query_pre_attn_scalar", 256)));
    sw_rotary_read_by_layer(builder, &form, older);
    form.window = sw_pre_norm_read_window(config, 4096);
    int64_t period = sw_config_size(config, "sliding_window_pattern", 6);
    for (int64_t i = 0; i < form.block_count; i++) form.slides[i] = (i + 1) % period != 0;
    sw_pre_norm_read_layer_types(config, &form);
    return sw_pre_norm_build(builder, &form);
}

static bool describe_head(sw_config *config, const void *network, sw_head_kind kind,
                          sw_head_form *form)
{
    if (kind == SW_HEAD_TOKEN || !sw_pre_norm_describe_head(config, network, kind, form))
        return false;
    if (kind == SW_HEAD_NEXT_TOKEN) form->class_name = "Gemma3ForCausalLM";
    return true;
}

const sw_family sw_family_gemma3 = {.model_type = "gemma3_text",
                                    .class_stem = "Gemma3Text",
                                    .base_prefix = "model.",
                                    .usual_head = SW_HEAD_NEXT_TOKEN,
                                    .build = build,
                                    .describe_head = describe_head,
                                    .forward = sw_pre_norm_forward};
