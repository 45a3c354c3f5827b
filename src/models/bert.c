/* BERT (Devlin et al., 2019), and RoBERTa (Liu et al., 2019), which has other heads and positions.
 */
#include "models/post_norm.h"

#define NAMES_UNDER(prefix)                                                                        \
    (sw_post_norm_names)                                                                           \
    {                                                                                              \
        .words = prefix "embeddings.word_embeddings",                                              \
        .positions = prefix "embeddings.position_embeddings",                                      \
        .token_types = prefix "embeddings.token_type_embeddings",                                  \
        .embedding_norm = prefix "embeddings.LayerNorm", .blocks = prefix "encoder.layer",         \
        .qkv = {"attention.self.query", "attention.self.key", "attention.self.value"},             \
        .attention_output = "attention.output.dense",                                              \
        .attention_norm = "attention.output.LayerNorm", .intermediate = "intermediate.dense",      \
        .output = "output.dense", .output_norm = "output.LayerNorm"                                \
    }

static sw_post_norm_form read_form(sw_builder *builder, int64_t default_vocab_size,
                                   int64_t default_pad_id)
{
    sw_config *config = &builder->config;
    sw_arch_facts *facts = &builder->facts;
    sw_post_norm_form form = {0};
    form.block_count = sw_config_int(config, "num_hidden_layers", 12, 1, SW_CONFIG_MAX_LAYERS);
    facts->vocab_size = sw_config_size(config, "vocab_size", default_vocab_size);
    facts->max_positions = form.position_count =
        sw_config_size(config, "max_position_embeddings", 512);
    facts->token_type_count = sw_config_size(config, "type_vocab_size", 2);
    form.width = sw_config_size(config, "hidden_size", 768);
    form.inner = sw_config_size(config, "intermediate_size", 3072);
    form.epsilon = sw_config_positive(config, "layer_norm_eps", 1e-12);
    builder->stddev = sw_config_positive(config, "initializer_range", 0.02);
    facts->pad_id = sw_config_pad_id(config, default_pad_id, facts->vocab_size);
    sw_config_only_text(config, "position_embedding_type", "absolute");
    sw_config_only_flag(config, "is_decoder", false);
    sw_config_only_flag(config, "add_cross_attention", false);
    form.attention =
        sw_config_attention(config, "hidden_size", form.width, "num_attention_heads", 12);
    form.hidden_dropout = form.attention_result_dropout =
        sw_config_dropout(config, "hidden_dropout_prob", 0.1);
    form.attention.dropout = sw_config_dropout(config, "attention_probs_dropout_prob", 0.1);
    form.activation = sw_config_activation(config, "hidden_act", "gelu");
    return form;
}

static void *build_bert(sw_builder *builder)
{
    sw_post_norm_form form = read_form(builder, 30522, 0);
    form.names = NAMES_UNDER("bert.");
    return sw_post_norm_build(builder, &form);
}

static void *build_roberta(sw_builder *builder)
{
    sw_arch_facts *facts = &builder->facts;
    sw_post_norm_form form = read_form(builder, 50265, 1);
    form.names = NAMES_UNDER("roberta.");
    facts->counts_from_pad_id = true;
    facts->max_positions -= facts->pad_id + 1;
    if (facts->pad_id < 0 || facts->max_positions < 1)
        SW_CONFIG_FAIL(&builder->config, "RoBERTa's positions start after \"pad_token_id\", which "
                                         "must be set and well below \"max_position_embeddings\"");
    return sw_post_norm_build(builder, &form);
}

static sw_head_form token_classifier(sw_config *config, const sw_post_norm_form *backbone)
{
    double dropout = sw_config_dropout(config, "classifier_dropout", backbone->hidden_dropout);
    return (sw_head_form){.dropout = dropout, .output = "classifier", .bias = "classifier"};
}

static bool describe_bert_head(sw_config *config, const void *network, sw_head_kind kind,
                               sw_head_form *form)
{
    static const char *const carried_names[] = {
        "bert.pooler.dense.weight", "bert.pooler.dense.bias", "cls.seq_relationship.weight",
        "cls.seq_relationship.bias", NULL};
    const sw_post_norm_form *backbone = sw_post_norm_form_of(network);
    if (kind == SW_HEAD_MASKED_TOKEN) {
        sw_config_only_flag(config, "tie_word_embeddings", true);
        *form = (sw_head_form){.dense = "cls.predictions.transform.dense",
                               .activation = backbone->activation,
                               .norm = "cls.predictions.transform.LayerNorm",
                               .epsilon = backbone->epsilon,
                               .tied_name = "cls.predictions.decoder.weight",
                               .bias = "cls.predictions",
                               .bias_alias = "cls.predictions.decoder.bias",
                               .carried_names = carried_names};
        return true;
    }
    *form = token_classifier(config, backbone);
    if (kind == SW_HEAD_SEQUENCE) {
        form->pooling = SW_POOL_FIRST;
        form->dense = "bert.pooler.dense";
        form->activation = SW_TANH;
    }
    return kind != SW_HEAD_NEXT_TOKEN;
}

static bool describe_roberta_head(sw_config *config, const void *network, sw_head_kind kind,
                                  sw_head_form *form)
{
    static const char *const carried_names[] = {"roberta.pooler.dense.weight",
                                                "roberta.pooler.dense.bias", NULL};
    const sw_post_norm_form *backbone = sw_post_norm_form_of(network);
    if (kind == SW_HEAD_MASKED_TOKEN) {
        sw_config_only_flag(config, "tie_word_embeddings", true);
        *form = (sw_head_form){.dense = "lm_head.dense",
                               .activation = SW_GELU,
                               .norm = "lm_head.layer_norm",
                               .epsilon = backbone->epsilon,
                               .tied_name = "lm_head.decoder.weight",
                               .bias = "lm_head",
                               .bias_alias = "lm_head.decoder.bias",
                               .carried_names = carried_names};
        return true;
    }
    *form = token_classifier(config, backbone);
    if (kind == SW_HEAD_SEQUENCE) {
        form->pooling = SW_POOL_FIRST;
        form->input_dropout = form->dropout;
        form->dense = "classifier.dense";
        form->activation = SW_TANH;
        form->output = form->bias = "classifier.out_proj";
    }
    return kind != SW_HEAD_NEXT_TOKEN;
}

const sw_family sw_family_bert = {.model_type = "bert",
                                  .class_stem = "Bert",
                                  .base_prefix = "bert.",
                                  .usual_head = SW_HEAD_MASKED_TOKEN,
                                  .build = build_bert,
                                  .describe_head = describe_bert_head,
                                  .forward = sw_post_norm_forward};

const sw_family sw_family_roberta = {.model_type = "roberta",
                                     .class_stem = "Roberta",
                                     .base_prefix = "roberta.",
                                     .usual_head = SW_HEAD_MASKED_TOKEN,
                                     .build = build_roberta,
                                     .describe_head = describe_roberta_head,
                                     .forward = sw_post_norm_forward};
