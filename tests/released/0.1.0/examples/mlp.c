#include "mlp.h"

#include <math.h>

#include "example.h"

#define TEST_PICTURES 20
#define LARGEST_FP16 65504

typedef struct layer {
    const char *name, *weight_name, *bias_name;
    int unit, weight, bias; /* numbered in the order in which they are added */
    int64_t inputs, outputs;
} layer;

static const layer layers[] = {
    {"hidden", "hidden.weight", "hidden.bias", 1, 0, 1, MLP_INPUTS, MLP_HIDDEN},
    {"output", "output.weight", "output.bias", 2, 2, 3, MLP_HIDDEN, MLP_CLASSES}};

sw_layout *mlp_layout(void)
{
    sw_layout *layout;
    check(sw_layout_create(&layout));
    for (const layer *l = layers; l < layers + 2; l++) {
        int unit;
        int64_t shape[] = {l->outputs, l->inputs};
        check(sw_layout_add_unit(layout, SW_ROOT_UNIT, l->name, &unit));
        check(sw_layout_add_param(layout, unit, l->weight_name, 2, shape, NULL));
        check(sw_layout_add_param(layout, unit, l->bias_name, 1, shape, NULL));
    }
    return layout;
}

/* In [-1, 1). It depends on what it is for, never on which rank asks. */
static float noise(int64_t stream, int64_t element)
{
    uint64_t bits = ((uint64_t)stream << 32) + (uint64_t)element + 1;
    for (int round = 0; round < 3; round++) bits = (bits ^ (bits >> 31)) * 0x9e3779b97f4a7c15U;
    return (float)(bits >> 40) * 0x1p-23F - 1;
}

sw_status mlp_init(void *seed, int param, const sw_shard *shard)
{
    int64_t stream = -1 - param - 100 * (int64_t)(seed ? *(unsigned *)seed : 0);
    for (int64_t i = 0; i < shard->elem_count; i++)
        shard->data[i] = 0.05F * noise(stream, shard->offset + i);
    return SW_OK;
}

static float widen(const void *weights, sw_dtype dtype, int64_t at)
{
    if (dtype == SW_F32) return ((const float *)weights)[at];
    uint32_t half = ((const uint16_t *)weights)[at];
    union {
        uint32_t bits;
        float value;
    } wide = {dtype == SW_BF16 ? half << 16 : (half & 0x8000U) << 16 | (half & 0x7fffU) << 13};
    return dtype == SW_BF16 ? wide.value : wide.value * 0x1p112F;
}

static void layer_forward(sw_model *model, const layer *l, const float *in, float *out)
{
    sw_dtype dtype = sw_model_compute_dtype(model);
    check(sw_unit_begin(model, l->unit, SW_FORWARD));
    const void *weight = sw_param_weights(model, l->weight);
    for (int64_t o = 0; o < l->outputs; o++) {
        out[o] = widen(sw_param_weights(model, l->bias), dtype, o);
        for (int64_t i = 0; i < l->inputs; i++)
            out[o] += widen(weight, dtype, o * l->inputs + i) * in[i];
    }
    check(sw_unit_end(model, l->unit, SW_FORWARD));
}

/* Adds to the layer's gradients, and to `d_in` unless that is NULL. */
static void layer_backward(sw_model *model, const layer *l, const float *in, const float *d_out,
                           float *d_in)
{
    sw_dtype dtype = sw_model_compute_dtype(model);
    float *d_weight, *d_bias;
    check(sw_unit_begin(model, l->unit, SW_BACKWARD));
    check(sw_param_gradient(model, l->weight, &d_weight, NULL));
    check(sw_param_gradient(model, l->bias, &d_bias, NULL));
    const void *weight = sw_param_weights(model, l->weight);
    for (int64_t o = 0; o < l->outputs; o++) {
        /* Overflow as a backward pass that is stored in fp16 would. */
        float d = dtype == SW_F16 && fabsf(d_out[o]) > LARGEST_FP16 ? INFINITY : d_out[o];
        d_bias[o] += d;
        for (int64_t i = 0; i < l->inputs; i++) d_weight[o * l->inputs + i] += d * in[i];
        for (int64_t i = 0; d_in && i < l->inputs; i++)
            d_in[i] += d * widen(weight, dtype, o * l->inputs + i);
    }
    check(sw_unit_end(model, l->unit, SW_BACKWARD));
}

typedef struct pass {
    float pixels[MLP_INPUTS], hidden[MLP_HIDDEN], d_logits[MLP_CLASSES];
    double loss;
} pass;

/* A picture is its class's pattern under noise. */
static pass forward(sw_model *model, int picture)
{
    pass p;
    int label = picture % MLP_CLASSES;
    float logits[MLP_CLASSES], total = 0;
    for (int i = 0; i < MLP_INPUTS; i++)
        p.pixels[i] = 0.5F * noise(label, i) + noise(MLP_CLASSES + picture, i);
    layer_forward(model, &layers[0], p.pixels, p.hidden);
    for (int i = 0; i < MLP_HIDDEN; i++) p.hidden[i] = fmaxf(p.hidden[i], 0);
    layer_forward(model, &layers[1], p.hidden, logits);
    for (int c = 0; c < MLP_CLASSES; c++) total += expf(logits[c]);
    for (int c = 0; c < MLP_CLASSES; c++) p.d_logits[c] = expf(logits[c]) / total - (c == label);
    p.loss = logf(total) - logits[label];
    return p;
}

void mlp_train(sw_model *model, int number, double loss_scale)
{
    pass passes[MLP_MICROBATCH];
    double loss_sum = 0;
    check(sw_microbatch_begin(model));
    for (int i = 0; i < MLP_MICROBATCH; i++)
        passes[i] = forward(model, TEST_PICTURES + number * MLP_MICROBATCH + i);
    for (pass *p = passes; p < passes + MLP_MICROBATCH; p++) {
        float d_hidden[MLP_HIDDEN] = {0};
        for (int c = 0; c < MLP_CLASSES; c++) p->d_logits[c] *= (float)loss_scale;
        layer_backward(model, &layers[1], p->hidden, p->d_logits, d_hidden);
        for (int i = 0; i < MLP_HIDDEN; i++) d_hidden[i] = p->hidden[i] > 0 ? d_hidden[i] : 0;
        layer_backward(model, &layers[0], p->pixels, d_hidden, NULL);
        loss_sum += p->loss;
    }
    check(sw_microbatch_end(model, loss_sum, MLP_MICROBATCH));
}

sw_step_result mlp_step(sw_model *model, sw_optimizer *optimizer, int step, int microbatch_count)
{
    sw_comm *comm = sw_model_comm(model);
    sw_step_result result = SW_STEP_RESULT_INIT;
    for (int m = sw_comm_rank(comm); m < microbatch_count; m += sw_comm_size(comm))
        mlp_train(model, step * microbatch_count + m, sw_optimizer_loss_scale(optimizer));
    check(sw_optimizer_step(optimizer, &result));
    return result;
}

double mlp_evaluate(sw_model *model)
{
    double loss_sum = 0;
    for (int picture = 0; picture < TEST_PICTURES; picture++)
        loss_sum += forward(model, picture).loss;
    return loss_sum / TEST_PICTURES;
}
