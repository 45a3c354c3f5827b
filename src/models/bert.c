/* BERT for masked-language modelling (Devlin et al., 2019), as transformers' BertForMaskedLM. */
#include "base/memory.h"
#include "models/family.h"

typedef struct bert_block {
    int unit;
    sw_linear qkv[3], attention_output;
    sw_norm attention_norm;
    sw_linear intermediate, output;
    sw_norm output_norm;
} bert_block;

typedef struct bert {
    int64_t pad_id;
    sw_attention attention;
    double hidden_dropout;
    sw_activation activation;
    sw_weight words, positions, token_types;
    sw_norm embedding_norm;
    sw_linear transform, decoder;
    sw_norm transform_norm;
    int64_t block_count;
    bert_block blocks[];
} bert;

static void read_options(sw_config *config, bert *net, int64_t width)
{
    sw_config_only_text(config, "position_embedding_type", "absolute");
    sw_config_only_flag(config, "is_decoder", false);
    sw_config_only_flag(config, "add_cross_attention", false);
    sw_config_only_flag(config, "tie_word_embeddings", true);
    net->attention = sw_config_attention(config, "hidden_size", width, "num_attention_heads", 12);
    net->hidden_dropout = sw_config_dropout(config, "hidden_dropout_prob", 0.1);
    net->attention.dropout = sw_config_dropout(config, "attention_probs_dropout_prob", 0.1);
    net->activation = sw_config_activation(config, "hidden_act", "gelu");
}

static void add_block(sw_builder *builder, bert_block *block, int64_t width, int64_t inner,
                      double epsilon)
{
    block->qkv[0] = sw_add_linear(builder, "attention.self.query", width, width);
    block->qkv[1] = sw_add_linear(builder, "attention.self.key", width, width);
    block->qkv[2] = sw_add_linear(builder, "attention.self.value", width, width);
    block->attention_output = sw_add_linear(builder, "attention.output.dense", width, width);
    block->attention_norm =
        sw_add_layer_norm(builder, "attention.output.LayerNorm", width, epsilon);
    block->intermediate = sw_add_linear(builder, "intermediate.dense", width, inner);
    block->output = sw_add_linear(builder, "output.dense", inner, width);
    block->output_norm = sw_add_layer_norm(builder, "output.LayerNorm", width, epsilon);
}

static void add_head(sw_builder *builder, bert *net, double epsilon)
{
    int64_t width = net->words.cols;
    builder->optional = true;
    net->transform = sw_add_linear(builder, "cls.predictions.transform.dense", width, width);
    net->transform_norm =
        sw_add_layer_norm(builder, "cls.predictions.transform.LayerNorm", width, epsilon);
    net->decoder.weight = net->words;
    net->decoder.bias = sw_add_bias(builder, "cls.predictions", net->words.rows);
    sw_add_alias(builder, net->decoder.weight, "cls.predictions.decoder.weight");
    sw_add_alias(builder, net->decoder.bias, "cls.predictions.decoder.bias");
}

static void *build(sw_builder *builder)
{
    sw_config *config = &builder->config;
    int64_t block_count = sw_config_int(config, "num_hidden_layers", 12, 1, SW_CONFIG_MAX_LAYERS);
    bert *net = sw_calloc(1, sizeof *net + (size_t)block_count * sizeof *net->blocks);
    if (!net) return NULL;
    int64_t vocab_size = sw_config_size(config, "vocab_size", 30522);
    int64_t positions = sw_config_size(config, "max_position_embeddings", 512);
    int64_t token_types = sw_config_size(config, "type_vocab_size", 2);
    int64_t width = sw_config_size(config, "hidden_size", 768);
    int64_t inner = sw_config_size(config, "intermediate_size", 3072);
    double epsilon = sw_config_positive(config, "layer_norm_eps", 1e-12);
    builder->stddev = sw_config_positive(config, "initializer_range", 0.02);
    net->block_count = block_count;
    net->pad_id = sw_config_pad_id(config, 0, vocab_size);
    read_options(config, net, width);
    builder->facts = (sw_arch_facts){.objective = SW_MASKED_LM,
                                     .vocab_size = vocab_size,
                                     .max_positions = positions,
                                     .class_count = vocab_size,
                                     .pad_id = net->pad_id};

    net->words = sw_add_embedding(builder, "bert.embeddings.word_embeddings", vocab_size, width,
                                  net->pad_id);
    net->positions =
        sw_add_embedding(builder, "bert.embeddings.position_embeddings", positions, width, -1);
    net->token_types =
        sw_add_embedding(builder, "bert.embeddings.token_type_embeddings", token_types, width, -1);
    net->embedding_norm = sw_add_layer_norm(builder, "bert.embeddings.LayerNorm", width, epsilon);
    for (int64_t i = 0; i < block_count; i++) {
        net->blocks[i].unit = sw_builder_begin_block(builder, "bert.encoder.layer", i);
        add_block(builder, &net->blocks[i], width, inner, epsilon);
    }
    sw_builder_end_blocks(builder);
    add_head(builder, net, epsilon);
    return net;
}

static sw_tensor run_block(sw_tape *tape, const void *context, sw_tensor x)
{
    const sw_block_call *call = context;
    const bert *net = call->network;
    const bert_block *block = &net->blocks[call->index];
    sw_tensor y = sw_block_attend(tape, call, sw_op_linears(tape, x, block->qkv, 3), &x);
    y = sw_op_linear(tape, y, block->attention_output);
    x = sw_op_residual_norm(tape, y, net->hidden_dropout, x, block->attention_norm);
    y = sw_op_linear(tape, x, block->intermediate);
    y = sw_op_activated_linear(tape, y, net->activation, block->output);
    return sw_op_residual_norm(tape, y, net->hidden_dropout, x, block->output_norm);
}

static sw_outputs forward(sw_tape *tape, const void *network, const sw_inputs *inputs)
{
    const bert *net = network;
    sw_embedding embedding = {.row_count = inputs->row_count,
                              .origins = inputs->origins,
                              .lookup_count = 3,
                              .lookups = {{net->words, inputs->token_ids, net->pad_id},
                                          {net->token_types, NULL, -1},
                                          {net->positions, inputs->positions, -1}}};
    sw_tensor x = sw_op_norm(tape, sw_op_embed(tape, &embedding), net->embedding_norm);
    x = sw_op_dropout(tape, x, net->hidden_dropout);
    for (int64_t i = 0; i < net->block_count; i++) {
        sw_block_call call = sw_block_call_at(net, i, net->block_count, inputs, net->attention);
        x = sw_tape_block(tape, net->blocks[i].unit, run_block, &call, sizeof call, x);
    }
    x = sw_op_activation(tape, sw_op_linear(tape, x, net->transform), net->activation);
    return (sw_outputs){sw_op_norm(tape, x, net->transform_norm), net->decoder};
}

static const char *const class_endings[] = {"ForMaskedLM", "ForPreTraining", "BertModel", NULL};
static const char *const carried_names[] = {"bert.pooler.dense.weight", "bert.pooler.dense.bias",
                                            "cls.seq_relationship.weight",
                                            "cls.seq_relationship.bias", NULL};

const sw_family sw_family_bert = {.model_type = "bert",
                                  .class_name = "BertForMaskedLM",
                                  .base_prefix = "bert.",
                                  .class_endings = class_endings,
                                  .carried_names = carried_names,
                                  .build = build,
                                  .forward = forward};
