/* Phi-3 (Abdin et al., 2024), which stores layers that share an input as one. */
#include "models/pre_norm.h"
#include "models/rotary.h"

static void *build(sw_builder *builder)
{
    static const sw_pre_norm_defaults defaults = {.vocab_size = 32064,
                                                  .positions = 4096,
                                                  .width = 3072,
                                                  .inner = 8192,
                                                  .block_count = 32,
                                                  .head_count = 32,
                                                  .pad_id = 32000,
                                                  .end_id = 32000,
                                                  .epsilon = 1e-5};
    sw_config *config = &builder->config;
    sw_pre_norm_form form = sw_pre_norm_read(builder, &defaults);
    form.names.qkv[0] = "self_attn.qkv_proj";
    form.names.gate_and_up[0] = "mlp.gate_up_proj";
    form.names.qkv[1] = form.names.qkv[2] = form.names.gate_and_up[1] = NULL;
    sw_rotary_read_long(builder, &form);
    form.window = sw_pre_norm_read_window(config, 0);
    for (int64_t i = 0; i < form.block_count; i++) form.slides[i] = form.window > 0;
    sw_config_only_empty(config, "layer_types");
    /* transformers has no use for "embd_pdrop". */
    form.attention_result_dropout = form.mlp_result_dropout =
        sw_config_dropout(config, "resid_pdrop", 0);
    return sw_pre_norm_build(builder, &form);
}

const sw_family sw_family_phi3 = {.model_type = "phi3",
                                  .class_stem = "Phi3",
                                  .base_prefix = "model.",
                                  .adopted_code = "modeling_phi3.Phi3ForCausalLM",
                                  .usual_head = SW_HEAD_NEXT_TOKEN,
                                  .build = build,
                                  .describe_head = sw_pre_norm_describe_head,
                                  .forward = sw_pre_norm_forward};
