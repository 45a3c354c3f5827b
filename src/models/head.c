#include "models/head.h"

#include <string.h>

#include "base/json.h"

bool sw_describe_decoder_head(sw_config *config, sw_head_kind kind, bool tied_by_default,
                              sw_head_form *form)
{
    switch (kind) {
    case SW_HEAD_NEXT_TOKEN:
        *form = (sw_head_form){.output = "lm_head", .is_required = true};
        if (sw_config_flag(config, "tie_word_embeddings", tied_by_default))
            form->tied_name = "lm_head.weight";
        return true;
    case SW_HEAD_SEQUENCE:
        *form = (sw_head_form){.pooling = SW_POOL_LAST, .output = "score"};
        return true;
    case SW_HEAD_TOKEN:
        *form = (sw_head_form){.output = "score"};
        form->dropout = sw_config_dropout(config, "classifier_dropout",
                                          sw_config_dropout(config, "hidden_dropout", 0.1));
        if (sw_config_flag(config, "token_classification_bias", true)) form->bias = "score";
        return true;
    default: return false;
    }
}

static int64_t read_class_count(sw_config *config)
{
    const json_t *names = sw_json_member(config->object, "id2label");
    int64_t named_count = (int64_t)json_object_size(names);
    if (names && named_count == 0) sw_config_refuse(config, "id2label", "an object of names");
    int64_t count = sw_config_size(config, "num_labels", named_count ? named_count : 2);
    if (named_count && count != named_count)
        sw_config_refuse(config, "num_labels", "the count of names in \"id2label\"");
    return count;
}

void sw_head_build(sw_head *head, sw_head_kind kind, bool has_new_output, sw_builder *builder)
{
    const sw_head_form *form = &head->form;
    sw_config *config = &builder->config;
    sw_arch_facts *facts = &builder->facts;
    bool gives_tokens = kind == SW_HEAD_NEXT_TOKEN || kind == SW_HEAD_MASKED_TOKEN;
    facts->head = kind;
    facts->pooling = form->pooling;
    if (!facts->class_count)
        facts->class_count = gives_tokens ? facts->vocab_size : read_class_count(config);
    if (kind == SW_HEAD_SEQUENCE && !has_new_output)
        sw_config_only_text(config, "problem_type",
                            facts->class_count == 1 ? "regression" : "single_label_classification");
    if (form->pooling == SW_POOL_LAST)
        facts->pad_id = sw_config_pad_id(config, facts->pad_id, facts->vocab_size);

    int64_t width = builder->hidden_width;
    head->first_param = sw_layout_param_count(builder->layout);
    builder->optional = !form->is_required;
    builder->without_bias = form->dense_lacks_bias;
    if (form->dense) head->dense = sw_add_linear(builder, form->dense, width, width);
    if (form->norm) {
        head->norm = form->norm_lacks_bias
                         ? sw_add_rms_norm(builder, form->norm, width, form->epsilon)
                         : sw_add_layer_norm(builder, form->norm, width, form->epsilon);
        head->norm.rms = false;
    }
    builder->is_fresh = has_new_output;
    if (form->output_stddev > 0) builder->stddev = form->output_stddev;
    if (form->tied_name) {
        head->output.weight = builder->words;
        sw_add_alias(builder, builder->words, form->tied_name);
    } else {
        head->output = sw_add_output_layer(builder, form->output, width, facts->class_count);
    }
    if (form->bias) head->output.bias = sw_add_bias(builder, form->bias, facts->class_count);
    if (form->bias_alias) sw_add_alias(builder, head->output.bias, form->bias_alias);
}

sw_tensor sw_head_forward(const sw_head *head, sw_tape *tape, sw_tensor x, sw_samples samples,
                          sw_rows places)
{
    const sw_head_form *form = &head->form;
    if (form->pooling == SW_POOL_MEAN)
        x = sw_op_select_rows(tape, sw_op_mean_rows(tape, x, samples, NULL), places);
    if (form->input_dropout > 0) x = sw_op_dropout(tape, x, form->input_dropout);
    if (form->dense)
        x = sw_op_activation(tape, sw_op_linear(tape, x, head->dense), form->activation);
    if (form->norm) x = sw_op_norm(tape, x, head->norm);
    return form->dropout > 0 ? sw_op_dropout(tape, x, form->dropout) : x;
}
