#include "models/pre_norm.h"

#include "base/memory.h"

typedef struct pre_norm_block {
    int unit;
    sw_linear qkv[3], attention_output, gate_and_up[2], down;
    sw_norm attention_norm, mlp_norm, attention_result_norm, mlp_result_norm, query_norm, key_norm;
} pre_norm_block;

typedef struct pre_norm {
    sw_pre_norm_form form;
    int64_t pad_id;
    sw_weight words;
    sw_norm words_norm, final_norm;
    pre_norm_block blocks[];
} pre_norm;

/* Gives none for a name that is NULL. */
static sw_norm add_norm(sw_builder *builder, const sw_pre_norm_form *form, const char *name,
                        int64_t width)
{
    if (!name) return (sw_norm){0};
    sw_norm norm = (form->has_norm_bias ? sw_add_layer_norm : sw_add_rms_norm)(builder, name, width,
                                                                               form->epsilon);
    norm.rms = !form->has_layer_norms;
    return norm;
}

static int stored_count(const char *const *names, int count)
{
    return names[1] ? count : 1;
}

/* Layers that share their input, or one layer with all their outputs. */
static void add_linears(sw_builder *builder, const char *const *names, int64_t inputs,
                        const int64_t *outputs, int count, sw_linear *layers)
{
    int64_t total = 0;
    for (int i = 0; i < count; i++) total += outputs[i];
    for (int i = 0; i < stored_count(names, count); i++)
        layers[i] = sw_add_linear(builder, names[i], inputs, names[1] ? outputs[i] : total);
}

static sw_linear add_result_layer(sw_builder *builder, const sw_pre_norm_form *form,
                                  const char *name, int64_t inputs)
{
    double stddev = builder->stddev;
    if (form->result_stddev > 0) builder->stddev = form->result_stddev;
    sw_linear layer = sw_add_linear(builder, name, inputs, form->width);
    builder->stddev = stddev;
    return layer;
}

static void add_block(sw_builder *builder, const sw_pre_norm_form *form, int64_t index,
                      pre_norm_block *block)
{
    const sw_pre_norm_names *names = &form->names;
    sw_heads heads = form->attention.heads;
    int64_t width = form->width, key_cols = heads.key_count * heads.width;
    const int64_t qkv_cols[] = {heads.count * heads.width, key_cols, key_cols};
    const int64_t mlp_cols[] = {form->inner, form->inner};
    block->unit = sw_builder_begin_block(builder, names->blocks, index);
    builder->without_bias = !form->has_qkv_bias;
    add_linears(builder, names->qkv, width, qkv_cols, 3, block->qkv);
    builder->without_bias = !form->has_output_bias;
    block->attention_output = add_result_layer(builder, form, names->attention_output, qkv_cols[0]);
    block->query_norm = add_norm(builder, form, names->query_norm, heads.width);
    block->key_norm = add_norm(builder, form, names->key_norm, heads.width);
    builder->without_bias = !form->has_mlp_bias;
    add_linears(builder, names->gate_and_up, width, mlp_cols, 2, block->gate_and_up);
    block->down = add_result_layer(builder, form, names->down, form->inner);
    if (index > 0 || !names->words_norm)
        block->attention_norm = add_norm(builder, form, names->attention_norm, width);
    block->attention_result_norm = add_norm(builder, form, names->attention_result_norm, width);
    block->mlp_norm = add_norm(builder, form, names->mlp_norm, width);
    block->mlp_result_norm = add_norm(builder, form, names->mlp_result_norm, width);
}

void *sw_pre_norm_build(sw_builder *builder, const sw_pre_norm_form *form)
{
    pre_norm *net = sw_calloc(1, sizeof *net + (size_t)form->block_count * sizeof *net->blocks);
    if (!net) return NULL;
    net->form = *form;
    net->pad_id = builder->facts.pad_id;
    net->words = sw_add_embedding(builder, form->names.words, builder->facts.vocab_size,
                                  form->width, net->pad_id);
    net->words_norm = add_norm(builder, form, form->names.words_norm, form->width);
    for (int64_t i = 0; i < form->block_count; i++) add_block(builder, form, i, &net->blocks[i]);
    sw_builder_end_blocks(builder);
    net->final_norm = add_norm(builder, form, form->names.final_norm, form->width);
    builder->words = net->words;
    builder->hidden_width = form->width;
    return net;
}

const sw_pre_norm_form *sw_pre_norm_form_of(const void *network)
{
    return &((const pre_norm *)network)->form;
}

bool sw_pre_norm_describe_head(sw_config *config, const void *network, sw_head_kind kind,
                               sw_head_form *form)
{
    return sw_describe_decoder_head(config, kind, sw_pre_norm_form_of(network)->is_tied_by_default,
                                    form);
}

static sw_tensor optional_norm(sw_tape *tape, sw_tensor x, sw_norm norm)
{
    return norm.weight.rows ? sw_op_norm(tape, x, norm) : x;
}

static sw_tensor run_block(sw_tape *tape, const void *context, sw_tensor x)
{
    const sw_block_call *call = context;
    const pre_norm *net = call->network;
    const sw_pre_norm_form *form = &net->form;
    const pre_norm_block *block = &net->blocks[call->index];
    sw_tensor y = optional_norm(tape, x, block->attention_norm);
    y = sw_op_linears(tape, y, block->qkv, stored_count(form->names.qkv, 3));
    if (form->names.query_norm)
        y = sw_op_head_norms(tape, y, form->attention.heads, block->query_norm, block->key_norm);
    y = sw_op_linear(tape, sw_block_attend(tape, call, y, &x), block->attention_output);
    y = optional_norm(tape, y, block->attention_result_norm);
    y = sw_op_add_and_norm(tape, y, form->attention_result_dropout, &x, block->mlp_norm);
    y = sw_op_linears(tape, y, block->gate_and_up, stored_count(form->names.gate_and_up, 2));
    if (form->gate_dropout > 0) y = sw_op_gate_dropout(tape, y, form->gate_dropout);
    y = sw_op_gated_linear(tape, y, form->activation, block->down);
    y = optional_norm(tape, y, block->mlp_result_norm);
    return sw_op_residual(tape, y, form->mlp_result_dropout, x);
}

sw_tensor sw_pre_norm_forward(sw_tape *tape, const void *network, const sw_inputs *inputs)
{
    const pre_norm *net = network;
    const sw_pre_norm_form *form = &net->form;
    sw_attention full = form->attention;
    full.rotary_table = sw_op_rotary_table(tape, inputs->positions, inputs->row_count,
                                           &form->rotary[SW_FULL_ATTENTION]);
    sw_attention sliding = full;
    sliding.window = form->window;
    if (form->rotary[SW_SLIDING_ATTENTION].width)
        sliding.rotary_table = sw_op_rotary_table(tape, inputs->positions, inputs->row_count,
                                                  &form->rotary[SW_SLIDING_ATTENTION]);
    sw_embedding embedding = {.row_count = inputs->row_count,
                              .origins = inputs->origins,
                              .lookup_count = 1,
                              .lookups = {{net->words, inputs->token_ids, net->pad_id}},
                              .factor = form->words_factor};
    sw_tensor x = optional_norm(tape, sw_op_embed(tape, &embedding), net->words_norm);
    if (form->words_dropout > 0) x = sw_op_dropout(tape, x, form->words_dropout);
    for (int64_t i = 0; i < form->block_count; i++) {
        sw_block_call call =
            sw_block_call_at(net, i, form->block_count, inputs, form->slides[i] ? sliding : full);
        x = sw_tape_block(tape, net->blocks[i].unit, run_block, &call, sizeof call, x);
    }
    return sw_op_norm(tape, x, net->final_norm);
}
