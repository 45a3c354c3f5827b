#include "models/post_norm.h"

#include "base/memory.h"

typedef struct post_norm_block {
    int unit;
    sw_linear qkv[3], attention_output;
    sw_norm attention_norm;
    sw_linear intermediate, output;
    sw_norm output_norm;
} post_norm_block;

typedef struct post_norm {
    sw_post_norm_form form;
    int64_t pad_id, pad_position;
    sw_weight words, positions, token_types;
    sw_norm embedding_norm;
    post_norm_block blocks[];
} post_norm;

static void add_block(sw_builder *builder, const sw_post_norm_form *form, int64_t index,
                      post_norm_block *block)
{
    const sw_post_norm_names *names = &form->names;
    int64_t width = form->width;
    block->unit = sw_builder_begin_block(builder, names->blocks, index);
    for (int i = 0; i < 3; i++) block->qkv[i] = sw_add_linear(builder, names->qkv[i], width, width);
    block->attention_output = sw_add_linear(builder, names->attention_output, width, width);
    block->attention_norm = sw_add_layer_norm(builder, names->attention_norm, width, form->epsilon);
    block->intermediate = sw_add_linear(builder, names->intermediate, width, form->inner);
    block->output = sw_add_linear(builder, names->output, form->inner, width);
    block->output_norm = sw_add_layer_norm(builder, names->output_norm, width, form->epsilon);
}

void *sw_post_norm_build(sw_builder *builder, const sw_post_norm_form *form)
{
    post_norm *net = sw_calloc(1, sizeof *net + (size_t)form->block_count * sizeof *net->blocks);
    if (!net) return NULL;
    const sw_post_norm_names *names = &form->names;
    const sw_arch_facts *facts = &builder->facts;
    int64_t width = form->width;
    net->form = *form;
    net->pad_id = facts->pad_id;
    net->pad_position = facts->counts_from_pad_id ? facts->pad_id : -1;
    net->words = sw_add_embedding(builder, names->words, facts->vocab_size, width, net->pad_id);
    net->positions =
        sw_add_embedding(builder, names->positions, form->position_count, width, net->pad_position);
    if (facts->token_type_count)
        net->token_types =
            sw_add_embedding(builder, names->token_types, facts->token_type_count, width, -1);
    net->embedding_norm = sw_add_layer_norm(builder, names->embedding_norm, width, form->epsilon);
    for (int64_t i = 0; i < form->block_count; i++) add_block(builder, form, i, &net->blocks[i]);
    sw_builder_end_blocks(builder);
    builder->words = net->words;
    builder->hidden_width = width;
    return net;
}

const sw_post_norm_form *sw_post_norm_form_of(const void *network)
{
    return &((const post_norm *)network)->form;
}

static sw_tensor run_block(sw_tape *tape, const void *context, sw_tensor x)
{
    const sw_block_call *call = context;
    const post_norm *net = call->network;
    const sw_post_norm_form *form = &net->form;
    const post_norm_block *block = &net->blocks[call->index];
    sw_tensor y = sw_block_attend(tape, call, sw_op_linears(tape, x, block->qkv, 3), &x);
    y = sw_op_linear(tape, y, block->attention_output);
    x = sw_op_residual_norm(tape, y, form->attention_result_dropout, x, block->attention_norm);
    y = sw_op_linear(tape, x, block->intermediate);
    y = sw_op_activated_linear(tape, y, form->activation, block->output);
    return sw_op_residual_norm(tape, y, form->hidden_dropout, x, block->output_norm);
}

sw_tensor sw_post_norm_forward(sw_tape *tape, const void *network, const sw_inputs *inputs)
{
    const post_norm *net = network;
    const sw_post_norm_form *form = &net->form;
    sw_embedding embedding = {.row_count = inputs->row_count, .origins = inputs->origins};
    sw_lookup *next = embedding.lookups;
    *next++ = (sw_lookup){net->words, inputs->token_ids, net->pad_id};
    if (net->token_types.rows) *next++ = (sw_lookup){net->token_types, inputs->token_types, -1};
    *next++ = (sw_lookup){net->positions, inputs->positions, net->pad_position};
    embedding.lookup_count = (int)(next - embedding.lookups);
    sw_tensor x = sw_op_norm(tape, sw_op_embed(tape, &embedding), net->embedding_norm);
    x = sw_op_dropout(tape, x, form->hidden_dropout);
    for (int64_t i = 0; i < form->block_count; i++) {
        sw_block_call call = sw_block_call_at(net, i, form->block_count, inputs, form->attention);
        x = sw_tape_block(tape, net->blocks[i].unit, run_block, &call, sizeof call, x);
    }
    return x;
}
