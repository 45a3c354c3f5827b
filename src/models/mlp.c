/* A classifier with one hidden layer. */
#include <math.h>

#include "base/memory.h"
#include "models/family.h"

typedef struct mlp {
    int unit;
    sw_linear hidden;
    sw_activation activation;
    double dropout;
} mlp;

static void *build(sw_builder *builder)
{
    mlp *net = sw_calloc(1, sizeof *net);
    if (!net) return NULL;
    sw_config *config = &builder->config;
    int64_t inputs = sw_config_size(config, "input_size", 784);
    int64_t width = sw_config_size(config, "hidden_size", 128);
    int64_t classes = sw_config_size(config, "num_labels", 10);
    net->activation = sw_config_activation(config, "hidden_act", "relu");
    net->dropout = sw_config_dropout(config, "hidden_dropout_prob", 0);
    builder->facts = (sw_arch_facts){
        .max_positions = 1, .feature_count = inputs, .class_count = classes, .pad_id = -1};

    net->unit = sw_builder_begin_block(builder, "layers", 0);
    builder->stddev = sqrt(2.0 / (double)inputs); /* He et al., 2015 */
    net->hidden = sw_add_linear(builder, "dense", inputs, width);
    sw_builder_end_blocks(builder);
    builder->stddev = sqrt(1.0 / (double)width);
    builder->hidden_width = width;
    return net;
}

static sw_tensor run_block(sw_tape *tape, const void *context, sw_tensor x)
{
    const mlp *net = context;
    x = sw_op_activation(tape, sw_op_linear(tape, x, net->hidden), net->activation);
    return sw_op_dropout(tape, x, net->dropout);
}

static sw_tensor forward(sw_tape *tape, const void *network, const sw_inputs *inputs)
{
    const mlp *net = network;
    sw_tensor x = sw_op_select_rows(tape, inputs->features, inputs->wanted);
    return sw_tape_block(tape, net->unit, run_block, net, sizeof *net, x);
}

static bool describe_head(sw_config *config, const void *network, sw_head_kind kind,
                          sw_head_form *form)
{
    (void)config;
    (void)network;
    *form = (sw_head_form){.output = "classifier", .bias = "classifier", .is_required = true};
    return kind == SW_HEAD_SEQUENCE;
}

const sw_family sw_family_mlp = {.model_type = "mlp",
                                 .base_prefix = "",
                                 .usual_head = SW_HEAD_SEQUENCE,
                                 .build = build,
                                 .describe_head = describe_head,
                                 .forward = forward};
