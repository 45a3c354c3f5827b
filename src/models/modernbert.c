/* ModernBERT (Warner et al., 2024): Llama's blocks, with attention to both sides. */
#include <math.h>
#include <string.h>

#include "models/pre_norm.h"
#include "models/rotary.h"

static const sw_pre_norm_names names = {.words = "model.embeddings.tok_embeddings",
                                        .words_norm = "model.embeddings.norm",
                                        .blocks = "model.layers",
                                        .final_norm = "model.final_norm",
                                        .qkv = {"attn.Wqkv"},
                                        .attention_output = "attn.Wo",
                                        .gate_and_up = {"mlp.Wi"},
                                        .down = "mlp.Wo",
                                        .attention_norm = "attn_norm",
                                        .mlp_norm = "mlp_norm"};

static void read_attention(sw_builder *builder, sw_pre_norm_form *form)
{
    static const sw_older_rotary older[] = {{"global_rope_theta", 1.6e5, true},
                                            {"local_rope_theta", 1e4, true}};
    sw_config *config = &builder->config;
    form->attention.causal = false;
    form->attention_result_dropout = form->attention.dropout;
    form->has_qkv_bias = form->has_output_bias = sw_config_flag(config, "attention_bias", false);
    /* Its meaning has changed from one release of transformers to the next. */
    if (sw_config_is_null(config, "local_rope_theta"))
        sw_config_refuse(config, "local_rope_theta", "a number");
    sw_rotary_read_by_layer(builder, form, older);
    int64_t each_side = sw_config_size(config, "local_attention", 128) / 2;
    form->window = sw_config_size(config, "sliding_window", each_side) + 1;
    int64_t period = sw_config_size(config, "global_attn_every_n_layers", 3);
    for (int64_t i = 0; i < form->block_count; i++) form->slides[i] = i % period != 0;
    sw_pre_norm_read_layer_types(config, form);
}

static void *build(sw_builder *builder)
{
    static const sw_pre_norm_defaults defaults = {.vocab_size = 50368,
                                                  .positions = 8192,
                                                  .width = 768,
                                                  .inner = 1152,
                                                  .block_count = 22,
                                                  .head_count = 12,
                                                  .pad_id = 50283,
                                                  .end_id = 50282,
                                                  .epsilon = 1e-5,
                                                  .epsilon_key = "norm_eps",
                                                  .activation = "gelu",
                                                  .activation_key = "hidden_activation"};
    sw_config *config = &builder->config;
    sw_pre_norm_form form = sw_pre_norm_read(builder, &defaults);
    form.names = names;
    read_attention(builder, &form);
    form.has_layer_norms = true;
    form.has_norm_bias = sw_config_flag(config, "norm_bias", false);
    form.has_mlp_bias = sw_config_flag(config, "mlp_bias", false);
    form.words_dropout = sw_config_dropout(config, "embedding_dropout", 0);
    form.gate_dropout = sw_config_dropout(config, "mlp_dropout", 0);
    form.result_stddev = builder->stddev / sqrt(2 * (double)form.block_count);
    builder->cutoff = sw_config_positive(config, "initializer_cutoff_factor", 2);
    if (builder->cutoff < SW_MIN_CUTOFF)
        sw_config_refuse(config, "initializer_cutoff_factor", "0.1 or more");
    void *network = sw_pre_norm_build(builder, &form);
    builder->stddev = form.result_stddev; /* for the head */
    return network;
}

static sw_pooling read_pooling(sw_config *config)
{
    const char *key = "classifier_pooling", *name = sw_config_text(config, key, "cls");
    if (strcmp(name, "mean") == 0) return SW_POOL_MEAN;
    if (strcmp(name, "cls") != 0) sw_config_refuse(config, key, "cls or mean");
    return SW_POOL_FIRST;
}

static bool describe_head(sw_config *config, const void *network, sw_head_kind kind,
                          sw_head_form *form)
{
    const sw_pre_norm_form *backbone = sw_pre_norm_form_of(network);
    *form = (sw_head_form){.dense = "head.dense",
                           .norm = "head.norm",
                           .norm_lacks_bias = !backbone->has_norm_bias,
                           .epsilon = backbone->epsilon};
    form->dense_lacks_bias = !sw_config_flag(config, "classifier_bias", false);
    form->activation = sw_config_activation(config, "classifier_activation", "gelu");
    if (kind == SW_HEAD_MASKED_TOKEN) {
        form->output = "decoder";
        if (sw_config_flag(config, "tie_word_embeddings", true)) form->tied_name = "decoder.weight";
        if (sw_config_flag(config, "decoder_bias", true)) form->bias = "decoder";
        return true;
    }
    if (kind == SW_HEAD_SEQUENCE) form->pooling = read_pooling(config);
    form->dropout = sw_config_dropout(config, "classifier_dropout", 0);
    form->output = form->bias = "classifier";
    form->output_stddev = 1 / sqrt((double)backbone->width);
    return kind != SW_HEAD_NEXT_TOKEN;
}

const sw_family sw_family_modernbert = {.model_type = "modernbert",
                                        .class_stem = "ModernBert",
                                        .base_prefix = "model.",
                                        .usual_head = SW_HEAD_MASKED_TOKEN,
                                        .build = build,
                                        .describe_head = describe_head,
                                        .forward = sw_pre_norm_forward};
