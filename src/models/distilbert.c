/* DistilBERT (Sanh et al., 2019): BERT under other names, without token types. */
#include "models/post_norm.h"

static const sw_post_norm_names names = {
    .words = "distilbert.embeddings.word_embeddings",
    .positions = "distilbert.embeddings.position_embeddings",
    .embedding_norm = "distilbert.embeddings.LayerNorm",
    .blocks = "distilbert.transformer.layer",
    .qkv = {"attention.q_lin", "attention.k_lin", "attention.v_lin"},
    .attention_output = "attention.out_lin",
    .attention_norm = "sa_layer_norm",
    .intermediate = "ffn.lin1",
    .output = "ffn.lin2",
    .output_norm = "output_layer_norm"};

static void *build(sw_builder *builder)
{
    sw_config *config = &builder->config;
    sw_arch_facts *facts = &builder->facts;
    const char *layers_key = sw_config_key(config, "n_layers", "num_hidden_layers");
    const char *width_key = sw_config_key(config, "dim", "hidden_size");
    const char *heads_key = sw_config_key(config, "n_heads", "num_attention_heads");
    sw_post_norm_form form = {.names = names, .epsilon = 1e-12};
    form.block_count = sw_config_int(config, layers_key, 6, 1, SW_CONFIG_MAX_LAYERS);
    facts->vocab_size = sw_config_size(config, "vocab_size", 30522);
    facts->max_positions = form.position_count =
        sw_config_size(config, "max_position_embeddings", 512);
    facts->pad_id = sw_config_pad_id(config, 0, facts->vocab_size);
    form.width = sw_config_size(config, width_key, 768);
    form.inner = sw_config_size(config, "hidden_dim", 3072);
    form.attention = sw_config_attention(config, width_key, form.width, heads_key, 12);
    form.attention.dropout = sw_config_dropout(config, "attention_dropout", 0.1);
    form.hidden_dropout = sw_config_dropout(config, "dropout", 0.1);
    form.activation = sw_config_activation(config, "activation", "gelu");
    builder->stddev = sw_config_positive(config, "initializer_range", 0.02);
    sw_config_only_flag(config, "sinusoidal_pos_embds", false);
    return sw_post_norm_build(builder, &form);
}

static bool describe_head(sw_config *config, const void *network, sw_head_kind kind,
                          sw_head_form *form)
{
    const sw_post_norm_form *backbone = sw_post_norm_form_of(network);
    if (kind == SW_HEAD_MASKED_TOKEN) {
        *form = (sw_head_form){.dense = "vocab_transform",
                               .activation = backbone->activation,
                               .norm = "vocab_layer_norm",
                               .epsilon = backbone->epsilon,
                               .output = "vocab_projector",
                               .bias = "vocab_projector"};
        if (sw_config_flag(config, "tie_word_embeddings", true))
            form->tied_name = "vocab_projector.weight";
        return true;
    }
    *form = (sw_head_form){
        .dropout = backbone->hidden_dropout, .output = "classifier", .bias = "classifier"};
    if (kind == SW_HEAD_SEQUENCE) {
        form->pooling = SW_POOL_FIRST;
        form->dense = "pre_classifier";
        form->activation = SW_RELU;
        form->dropout = sw_config_dropout(config, "seq_classif_dropout", 0.2);
    }
    return kind != SW_HEAD_NEXT_TOKEN;
}

const sw_family sw_family_distilbert = {.model_type = "distilbert",
                                        .class_stem = "DistilBert",
                                        .base_prefix = "distilbert.",
                                        .usual_head = SW_HEAD_MASKED_TOKEN,
                                        .build = build,
                                        .describe_head = describe_head,
                                        .forward = sw_post_norm_forward};
