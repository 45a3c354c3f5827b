/* Muon (Jordan et al., 2024): momentum on shards, then each matrix is orthogonalised whole by one
 * rank, with a Newton-Schulz iteration in bf16 that rounds where torch.optim.Muon does. */
#include <math.h>
#include <stdlib.h>

#include "base/half.h"
#include "base/memory.h"
#include "optim/optimizer.h"

#define ROUNDS 5
#define LINEAR_COEFFICIENT 3.4445F
#define CUBIC_COEFFICIENT (-4.7750F)
#define QUINTIC_COEFFICIENT 2.0315F

typedef struct sized_param {
    int64_t elem_count;
    int param;
} sized_param;

struct sw_muon {
    sized_param *by_size; /* ranks work in step, so each turn gets matrices of like size */
    int *params;
    uint16_t *halves; /* the matrix, then its Gram matrix */
    size_t half_capacity;
};

static int larger_first(const void *left, const void *right)
{
    const sized_param *a = left, *b = right;
    if (a->elem_count != b->elem_count) return a->elem_count > b->elem_count ? -1 : 1;
    return a->param - b->param;
}

sw_status sw_muon_create(const sw_model *model, sw_muon **out)
{
    sw_muon *self = sw_calloc(1, sizeof *self);
    if (!self) return SW_ERR_MEMORY;
    int count = model->layout->param_count;
    self->by_size = sw_calloc((size_t)count, sizeof *self->by_size);
    self->params = sw_calloc((size_t)count, sizeof *self->params);
    if (!self->by_size || !self->params) {
        sw_muon_destroy(self);
        return SW_ERR_MEMORY;
    }
    for (int param = 0; param < count; param++)
        self->by_size[param] = (sized_param){model->layout->params[param].elem_count, param};
    qsort(self->by_size, (size_t)count, sizeof *self->by_size, larger_first);
    *out = self;
    return SW_OK;
}

void sw_muon_destroy(sw_muon *muon)
{
    if (!muon) return;
    sw_free(muon->by_size);
    sw_free(muon->params);
    sw_free(muon->halves);
    sw_free(muon);
}

static sw_status multiply_plainly(void *user, const sw_product *p)
{
    (void)user;
    int64_t down = p->b_is_transposed ? 1 : p->columns, across = p->b_is_transposed ? p->depth : 1;
    for (int64_t row = 0; row < p->rows; row++) {
        for (int64_t column = 0; column < p->columns; column++) {
            float sum = 0;
            for (int64_t k = 0; k < p->depth; k++)
                sum += sw_bf16_to_f32(p->a[row * p->depth + k]) *
                       sw_bf16_to_f32(p->b[k * down + column * across]);
            p->product[row * p->columns + column] = sum;
        }
    }
    return SW_OK;
}

static void blend(uint16_t *halves, float keep, const float *product, float gain, int64_t count)
{
    for (int64_t i = 0; i < count; i++)
        halves[i] = sw_f32_to_bf16(keep * sw_bf16_to_f32(halves[i]) + gain * product[i]);
}

/* `x` has no more rows than columns. `product` has room for as many elements. */
static sw_status iterate(const sw_optimizer *optimizer, uint16_t *x, int64_t rows, int64_t columns,
                         float *product)
{
    const sw_optimizer_config *config = &optimizer->config;
    sw_multiply_fn multiply = config->multiply ? config->multiply : multiply_plainly;
    void *user = config->multiply_user;
    uint16_t *gram = x + rows * columns;
    for (int round = 0; round < ROUNDS; round++) {
        SW_TRY(multiply(user, &(sw_product){product, x, x, rows, rows, columns, true}));
        optimizer->model->device->cast(gram, SW_BF16, product, rows * rows);
        SW_TRY(multiply(user, &(sw_product){product, gram, gram, rows, rows, rows, false}));
        blend(gram, CUBIC_COEFFICIENT, product, QUINTIC_COEFFICIENT, rows * rows);
        SW_TRY(multiply(user, &(sw_product){product, gram, x, rows, columns, rows, false}));
        blend(x, LINEAR_COEFFICIENT, product, 1, rows * columns);
    }
    return SW_OK;
}

static float round_to_bf16(float value)
{
    return sw_bf16_to_f32(sw_f32_to_bf16(value));
}

static sw_status orthogonalise(void *context, int param, float *matrix)
{
    sw_optimizer *optimizer = context;
    sw_muon *self = optimizer->muon;
    const sw_param_info *info = &optimizer->model->layout->params[param];
    int64_t rows = info->shape[0], columns = info->shape[1], count = info->elem_count;
    int64_t short_side = sw_min(rows, columns);
    SW_TRY(sw_reserve(&self->halves, &self->half_capacity,
                      (size_t)(count + short_side * short_side), sizeof *self->halves));

    sw_exact_sum squares = {0};
    for (int64_t i = 0; i < count; i++) matrix[i] = round_to_bf16(matrix[i]);
    optimizer->model->device->sum_squares(matrix, count, &squares);
    float norm = round_to_bf16(
        fmaxf((float)sqrt(sw_exact_sum_value(&squares)), optimizer->tensors[param].rule.eps));
    if (norm == 0) return SW_OK;

    int64_t down = rows > columns ? 1 : columns, across = rows > columns ? rows : 1;
    for (int64_t row = 0; row < rows; row++)
        for (int64_t column = 0; column < columns; column++)
            self->halves[row * down + column * across] =
                sw_f32_to_bf16(matrix[row * columns + column] / norm);
    SW_TRY(iterate(optimizer, self->halves, short_side, sw_max(rows, columns), matrix));
    for (int64_t row = 0; row < rows; row++)
        for (int64_t column = 0; column < columns; column++)
            matrix[row * columns + column] =
                sw_bf16_to_f32(self->halves[row * down + column * across]);
    return SW_OK;
}

static bool takes_part(const sw_optimizer *optimizer, int param)
{
    const sw_tensor_state *tensor = &optimizer->tensors[param];
    return tensor->is_updated && tensor->rule.algorithm == SW_MUON;
}

static void move_momentum(void *context, int64_t task, int worker)
{
    (void)worker;
    const sw_optimizer *optimizer = context;
    const sw_model *model = optimizer->model;
    const sw_span *span = &model->spans[task];
    if (!takes_part(optimizer, span->param)) return;
    model->device->muon_momentum(&optimizer->tensors[span->param].rule,
                                 sw_model_gradient_at(model, span->unit, span->range.start),
                                 sw_span_buffers(optimizer, span).first,
                                 sw_range_size(span->range));
}

/* What is left is a plain descent along the direction, with the decay folded in. */
static sw_update_rule descent_rule(const sw_optimizer *optimizer, int param)
{
    const sw_tensor_state *tensor = &optimizer->tensors[param];
    const sw_group_config *group = &optimizer->groups[tensor->group];
    const int64_t *shape = optimizer->model->layout->params[param].shape;
    double rows = (double)shape[0], columns = (double)shape[1];
    double scale =
        group->matches_adamw_rms ? 0.2 * sqrt(fmax(rows, columns)) : sqrt(fmax(1, rows / columns));
    return (sw_update_rule){.algorithm = SW_SGD,
                            .gradient_factor = (float)scale,
                            .coupled_decay = (float)group->weight_decay,
                            .step_size = tensor->rule.step_size};
}

sw_status sw_muon_prepare(sw_optimizer *optimizer, sw_call call)
{
    sw_model *model = optimizer->model;
    sw_muon *self = optimizer->muon;
    int count = 0;
    for (int i = 0; i < model->layout->param_count; i++)
        if (takes_part(optimizer, self->by_size[i].param) && self->by_size[i].elem_count > 0)
            self->params[count++] = self->by_size[i].param;
    sw_pool_run(sw_comm_pool(model->comm), model->span_count, move_momentum, optimizer);
    SW_TRY(sw_model_transform_gradients(model, call.name, self->params, count, orthogonalise,
                                        optimizer));
    for (int i = 0; i < count; i++)
        optimizer->tensors[self->params[i]].rule = descent_rule(optimizer, self->params[i]);
    return SW_OK;
}
