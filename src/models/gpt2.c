/* GPT-2 (Radford et al., 2019), as transformers' GPT2Model. */
#include <math.h>

#include "base/memory.h"
#include "models/family.h"

typedef struct gpt2_block {
    int unit;
    sw_norm attention_norm, mlp_norm;
    sw_linear qkv, attention_output, expand, contract;
} gpt2_block;

typedef struct gpt2 {
    sw_attention attention;
    bool scales_by_depth;
    double embedding_dropout, residual_dropout;
    sw_activation activation;
    sw_weight words, positions;
    sw_norm final_norm;
    int64_t block_count;
    gpt2_block blocks[];
} gpt2;

static void read_options(sw_config *config, gpt2 *net, const char *width_key, int64_t width)
{
    sw_config_only_flag(config, "add_cross_attention", false);
    const char *heads_key = sw_config_key(config, "n_head", "num_attention_heads");
    net->attention = sw_config_attention(config, width_key, width, heads_key, 12);
    net->attention.causal = true;
    if (!sw_config_flag(config, "scale_attn_weights", true)) net->attention.scale = 1;
    net->scales_by_depth = sw_config_flag(config, "scale_attn_by_inverse_layer_idx", false);
    net->attention.dropout = sw_config_dropout(config, "attn_pdrop", 0.1);
    net->embedding_dropout = sw_config_dropout(config, "embd_pdrop", 0.1);
    net->residual_dropout = sw_config_dropout(config, "resid_pdrop", 0.1);
    net->activation = sw_config_activation(config, "activation_function", "gelu_new");
}

/* A layer that adds to the residual starts smaller, the more of them there are. */
static sw_linear add_projection(sw_builder *builder, const gpt2 *net, const char *name,
                                int64_t inputs)
{
    double stddev = builder->stddev;
    builder->stddev /= sqrt(2 * (double)net->block_count);
    sw_linear layer = sw_add_conv1d(builder, name, inputs, net->words.cols);
    builder->stddev = stddev;
    return layer;
}

static void add_block(sw_builder *builder, const gpt2 *net, gpt2_block *block, int64_t inner,
                      double epsilon)
{
    int64_t width = net->words.cols;
    block->attention_norm = sw_add_layer_norm(builder, "ln_1", width, epsilon);
    block->qkv = sw_add_conv1d(builder, "attn.c_attn", width, 3 * width);
    block->attention_output = add_projection(builder, net, "attn.c_proj", width);
    block->mlp_norm = sw_add_layer_norm(builder, "ln_2", width, epsilon);
    block->expand = sw_add_conv1d(builder, "mlp.c_fc", width, inner);
    block->contract = add_projection(builder, net, "mlp.c_proj", inner);
}

static void *build(sw_builder *builder)
{
    sw_config *config = &builder->config;
    int64_t block_count = sw_config_int(
        config, sw_config_key(config, "n_layer", "num_hidden_layers"), 12, 1, SW_CONFIG_MAX_LAYERS);
    gpt2 *net = sw_calloc(1, sizeof *net + (size_t)block_count * sizeof *net->blocks);
    if (!net) return NULL;
    const char *width_key = sw_config_key(config, "n_embd", "hidden_size");
    int64_t width = sw_config_size(config, width_key, 768);
    int64_t inner = sw_config_size(config, "n_inner", 4 * width);
    int64_t vocab_size = sw_config_size(config, "vocab_size", 50257);
    int64_t positions = sw_config_size(
        config, sw_config_key(config, "n_positions", "max_position_embeddings"), 1024);
    double epsilon = sw_config_positive(config, "layer_norm_epsilon", 1e-5);
    builder->stddev = sw_config_positive(config, "initializer_range", 0.02);
    net->block_count = block_count;
    read_options(config, net, width_key, width);
    sw_arch_facts *facts = &builder->facts;
    *facts = (sw_arch_facts){.vocab_size = vocab_size,
                             .max_positions = positions,
                             .pad_id = -1,
                             .block_count = block_count,
                             .cache_width = 2 * width};
    facts->end_id_count = sw_config_end_ids(config, 50256, facts->end_ids, SW_MAX_END_IDS);

    net->words = sw_add_embedding(builder, "transformer.wte", vocab_size, width, -1);
    net->positions = sw_add_embedding(builder, "transformer.wpe", positions, width, -1);
    for (int64_t i = 0; i < block_count; i++) {
        net->blocks[i].unit = sw_builder_begin_block(builder, "transformer.h", i);
        add_block(builder, net, &net->blocks[i], inner, epsilon);
    }
    sw_builder_end_blocks(builder);
    net->final_norm = sw_add_layer_norm(builder, "transformer.ln_f", width, epsilon);
    builder->words = net->words;
    builder->hidden_width = width;
    return net;
}

static sw_tensor run_block(sw_tape *tape, const void *context, sw_tensor x)
{
    const sw_block_call *call = context;
    const gpt2 *net = call->network;
    const gpt2_block *block = &net->blocks[call->index];
    sw_tensor y = sw_op_linear(tape, sw_op_norm(tape, x, block->attention_norm), block->qkv);
    y = sw_op_linear(tape, sw_block_attend(tape, call, y, &x), block->attention_output);
    y = sw_op_add_and_norm(tape, y, net->residual_dropout, &x, block->mlp_norm);
    y = sw_op_feed_forward(tape, y, block->expand, net->activation, block->contract);
    return sw_op_residual(tape, y, net->residual_dropout, x);
}

static sw_tensor forward(sw_tape *tape, const void *network, const sw_inputs *inputs)
{
    const gpt2 *net = network;
    sw_embedding embedding = {
        .row_count = inputs->row_count,
        .origins = inputs->origins,
        .lookup_count = 2,
        .lookups = {{net->words, inputs->token_ids, -1}, {net->positions, inputs->positions, -1}}};
    sw_tensor x = sw_op_dropout(tape, sw_op_embed(tape, &embedding), net->embedding_dropout);
    for (int64_t i = 0; i < net->block_count; i++) {
        sw_block_call call = sw_block_call_at(net, i, net->block_count, inputs, net->attention);
        if (net->scales_by_depth) call.attention.scale /= (float)(i + 1);
        x = sw_tape_block(tape, net->blocks[i].unit, run_block, &call, sizeof call, x);
    }
    return sw_op_norm(tape, x, net->final_norm);
}

static bool describe_head(sw_config *config, const void *network, sw_head_kind kind,
                          sw_head_form *form)
{
    (void)network;
    if (!sw_describe_decoder_head(config, kind, true, form)) return false;
    if (kind == SW_HEAD_NEXT_TOKEN) form->class_name = "GPT2LMHeadModel";
    if (kind == SW_HEAD_TOKEN) form->output = form->bias = "classifier";
    return true;
}

const sw_family sw_family_gpt2 = {.model_type = "gpt2",
                                  .class_stem = "GPT2",
                                  .base_prefix = "transformer.",
                                  .usual_head = SW_HEAD_NEXT_TOKEN,
                                  .build = build,
                                  .describe_head = describe_head,
                                  .forward = forward};
