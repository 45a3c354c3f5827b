/* Llama (Touvron et al., 2023), as transformers' LlamaForCausalLM. */
#include <math.h>

#include "base/memory.h"
#include "models/family.h"
#include "models/rotary.h"

typedef struct llama_block {
    int unit;
    sw_norm attention_norm, mlp_norm;
    sw_linear qkv[3], attention_output, gate_and_up[2], down;
} llama_block;

typedef struct llama {
    int64_t pad_id;
    sw_attention attention;
    float frequencies[SW_MAX_HEAD_WIDTH / 2];
    sw_activation activation;
    sw_weight words;
    sw_norm final_norm;
    sw_linear head;
    int64_t block_count;
    llama_block blocks[];
} llama;

static sw_attention read_attention(sw_config *config, int64_t width)
{
    const char *count_key = "num_attention_heads", *keys_key = "num_key_value_heads";
    sw_attention attention = {.heads.count = sw_config_size(config, count_key, 32)};
    sw_heads *heads = &attention.heads;
    heads->width = sw_config_int(config, "head_dim", 0, 2, SW_MAX_HEAD_WIDTH);
    if (!heads->width) attention = sw_config_attention(config, "hidden_size", width, count_key, 32);
    heads->key_count = sw_config_size(config, keys_key, heads->count);
    sw_config_divide(config, count_key, heads->count, keys_key, heads->key_count);
    attention.scale = (float)(1 / sqrt((double)heads->width));
    attention.causal = true;
    attention.dropout = sw_config_dropout(config, "attention_dropout", 0);
    return attention;
}

static void add_block(sw_builder *builder, const llama *net, llama_block *block, int64_t inner,
                      double epsilon)
{
    sw_heads heads = net->attention.heads;
    int64_t width = net->words.cols;
    int64_t query_cols = heads.count * heads.width, key_cols = heads.key_count * heads.width;
    builder->without_bias = !sw_config_flag(&builder->config, "attention_bias", false);
    block->qkv[0] = sw_add_linear(builder, "self_attn.q_proj", width, query_cols);
    block->qkv[1] = sw_add_linear(builder, "self_attn.k_proj", width, key_cols);
    block->qkv[2] = sw_add_linear(builder, "self_attn.v_proj", width, key_cols);
    block->attention_output = sw_add_linear(builder, "self_attn.o_proj", query_cols, width);
    builder->without_bias = !sw_config_flag(&builder->config, "mlp_bias", false);
    block->gate_and_up[0] = sw_add_linear(builder, "mlp.gate_proj", width, inner);
    block->gate_and_up[1] = sw_add_linear(builder, "mlp.up_proj", width, inner);
    block->down = sw_add_linear(builder, "mlp.down_proj", inner, width);
    block->attention_norm = sw_add_rms_norm(builder, "input_layernorm", width, epsilon);
    block->mlp_norm = sw_add_rms_norm(builder, "post_attention_layernorm", width, epsilon);
}

static void *build(sw_builder *builder)
{
    sw_config *config = &builder->config;
    int64_t block_count = sw_config_int(config, "num_hidden_layers", 32, 1, SW_CONFIG_MAX_LAYERS);
    llama *net = sw_calloc(1, sizeof *net + (size_t)block_count * sizeof *net->blocks);
    if (!net) return NULL;
    int64_t vocab_size = sw_config_size(config, "vocab_size", 32000);
    int64_t positions = sw_config_size(config, "max_position_embeddings", 2048);
    int64_t width = sw_config_size(config, "hidden_size", 4096);
    int64_t inner = sw_config_size(config, "intermediate_size", 11008);
    double epsilon = sw_config_positive(config, "rms_norm_eps", 1e-6);
    builder->stddev = sw_config_positive(config, "initializer_range", 0.02);
    net->block_count = block_count;
    net->pad_id = sw_config_pad_id(config, -1, vocab_size);
    net->activation = sw_config_activation(config, "hidden_act", "silu");
    net->attention = read_attention(config, width);
    sw_heads heads = net->attention.heads;
    sw_config_rotary(config, heads.width, positions, net->frequencies);
    sw_arch_facts *facts = &builder->facts;
    *facts = (sw_arch_facts){.objective = SW_CAUSAL_LM,
                             .vocab_size = vocab_size,
                             .max_positions = positions,
                             .class_count = vocab_size,
                             .pad_id = net->pad_id,
                             .block_count = block_count,
                             .cache_width = 2 * heads.key_count * heads.width};
    facts->end_id_count = sw_config_end_ids(config, 2, facts->end_ids, SW_MAX_END_IDS);

    net->words = sw_add_embedding(builder, "model.embed_tokens", vocab_size, width, net->pad_id);
    for (int64_t i = 0; i < block_count; i++) {
        net->blocks[i].unit = sw_builder_begin_block(builder, "model.layers", i);
        add_block(builder, net, &net->blocks[i], inner, epsilon);
    }
    sw_builder_end_blocks(builder);
    net->final_norm = sw_add_rms_norm(builder, "model.norm", width, epsilon);
    net->head = sw_add_lm_head(builder, net->words, false);
    return net;
}

static sw_tensor run_block(sw_tape *tape, const void *context, sw_tensor x)
{
    const sw_block_call *call = context;
    const llama *net = call->network;
    const llama_block *block = &net->blocks[call->index];
    sw_tensor y = sw_op_linears(tape, sw_op_norm(tape, x, block->attention_norm), block->qkv, 3);
    y = sw_op_linear(tape, sw_block_attend(tape, call, y, &x), block->attention_output);
    y = sw_op_add_and_norm(tape, y, 0, &x, block->mlp_norm);
    y = sw_op_linears(tape, y, block->gate_and_up, 2);
    y = sw_op_gated_linear(tape, y, net->activation, block->down);
    return sw_op_residual(tape, y, 0, x);
}

static sw_outputs forward(sw_tape *tape, const void *network, const sw_inputs *inputs)
{
    const llama *net = network;
    sw_attention attention = net->attention;
    attention.rotary_table = sw_op_rotary_table(tape, inputs->positions, inputs->row_count,
                                                net->frequencies, attention.heads.width);
    sw_embedding embedding = {.row_count = inputs->row_count,
                              .origins = inputs->origins,
                              .lookup_count = 1,
                              .lookups = {{net->words, inputs->token_ids, net->pad_id}}};
    sw_tensor x = sw_op_embed(tape, &embedding);
    for (int64_t i = 0; i < net->block_count; i++) {
        sw_block_call call = sw_block_call_at(net, i, net->block_count, inputs, attention);
        x = sw_tape_block(tape, net->blocks[i].unit, run_block, &call, sizeof call, x);
    }
    return (sw_outputs){sw_op_norm(tape, x, net->final_norm), net->head};
}

static const char *const class_endings[] = {"ForCausalLM", "LlamaModel", NULL};

const sw_family sw_family_llama = {.model_type = "llama",
                                   .class_name = "LlamaForCausalLM",
                                   .base_prefix = "model.",
                                   .class_endings = class_endings,
                                   .build = build,
                                   .forward = forward};
