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
    const sw_device *device;
    sized_param *by_size; /* ranks work in step, so each turn gets matrices of like size */
    int *params;
    uint16_t *halves; /* on the device: the matrix, then its Gram matrix */
    size_t halves_bytes;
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
    int count = model->site.layout->param_count;
    self->device = model->site.device;
    self->by_size = sw_calloc((size_t)count, sizeof *self->by_size);
    self->params = sw_calloc((size_t)count, sizeof *self->params);
    if (!self->by_size || !self->params) {
        sw_muon_destroy(self);
        return SW_ERR_MEMORY;
    }
    for (int param = 0; param < count; param++)
        self->by_size[param] = (sized_param){model->site.layout->params[param].elem_count, param};
    qsort(self->by_size, (size_t)count, sizeof *self->by_size, larger_first);
    *out = self;
    return SW_OK;
}

void sw_muon_destroy(sw_muon *muon)
{
    if (!muon) return;
    sw_free(muon->by_size);
    sw_free(muon->params);
    if (muon->halves) muon->device->free(muon->device, muon->halves, muon->halves_bytes);
    sw_free(muon);
}

static sw_status multiply(const sw_optimizer *optimizer, sw_product product)
{
    const sw_optimizer_config *config = &optimizer->config;
    if (config->multiply) return config->multiply(config->multiply_user, &product);
    optimizer->model->site.device->multiply(optimizer->model->site.device, &product);
    return SW_OK;
}

/* Whole blocks, so that the Gram matrix is aligned as a fast product wants it. */
static int64_t gram_offset(int64_t elem_count)
{
    return sw_round_up(elem_count, SW_BLOCK_ELEMS);
}

/* `x` has no more rows than columns. `product` has room for as many elements. */
static sw_status iterate(const sw_optimizer *optimizer, uint16_t *x, int64_t rows, int64_t columns,
                         float *product)
{
    const sw_device *device = optimizer->model->site.device;
    uint16_t *gram = x + gram_offset(rows * columns);
    for (int round = 0; round < ROUNDS; round++) {
        SW_TRY(multiply(optimizer, (sw_product){product, x, x, rows, rows, columns, true}));
        device->cast(device, gram, SW_BF16, product, rows * rows);
        SW_TRY(multiply(optimizer, (sw_product){product, gram, gram, rows, rows, rows, false}));
        device->muon_blend(device, gram, CUBIC_COEFFICIENT, product, QUINTIC_COEFFICIENT,
                           rows * rows);
        SW_TRY(multiply(optimizer, (sw_product){product, gram, x, rows, columns, rows, false}));
        device->muon_blend(device, x, LINEAR_COEFFICIENT, product, 1, rows * columns);
    }
    return SW_OK;
}

static sw_status provide_halves(sw_muon *self, int64_t count)
{
    size_t size_bytes = (size_t)count * sizeof *self->halves;
    if (size_bytes <= self->halves_bytes) return SW_OK;
    if (self->halves) self->device->free(self->device, self->halves, self->halves_bytes);
    self->halves = self->device->alloc(self->device, size_bytes);
    self->halves_bytes = self->halves ? size_bytes : 0;
    return self->halves ? SW_OK : SW_ERR_MEMORY;
}

/* Rounds the matrix to bf16 on the way. */
static sw_status measure(const sw_optimizer *optimizer, float *matrix, int64_t count, float *norm)
{
    const sw_device *device = optimizer->model->site.device;
    sw_exact_sum squares, *on_device = &optimizer->model->store.worker_sums->sum;
    device->cast(device, optimizer->muon->halves, SW_BF16, matrix, count);
    device->muon_unpack(device, matrix, optimizer->muon->halves, 1, count);
    device->zero(device, on_device, sizeof squares);
    device->sum_squares(device, matrix, count, on_device);
    SW_TRY(device->download(device, &squares, on_device, sizeof squares));
    *norm = (float)sqrt(sw_exact_sum_value(&squares));
    return SW_OK;
}

static sw_status orthogonalise(void *context, int param, float *matrix)
{
    sw_optimizer *optimizer = context;
    sw_muon *self = optimizer->muon;
    const sw_param_info *info = &optimizer->model->site.layout->params[param];
    int64_t rows = info->shape[0], columns = info->shape[1], short_side = sw_min(rows, columns);
    float norm;
    SW_TRY(provide_halves(self, gram_offset(info->elem_count) + short_side * short_side));
    SW_TRY(measure(optimizer, matrix, info->elem_count, &norm));
    norm = sw_bf16_to_f32(sw_f32_to_bf16(fmaxf(norm, optimizer->tensors[param].rule.eps)));
    if (norm == 0) return SW_OK;

    self->device->muon_pack(self->device, self->halves, matrix, rows, columns, norm);
    SW_TRY(iterate(optimizer, self->halves, short_side, sw_max(rows, columns), matrix));
    self->device->muon_unpack(self->device, matrix, self->halves, rows, columns);
    return SW_OK;
}

static bool takes_part(const sw_optimizer *optimizer, int param)
{
    const sw_tensor_state *tensor = &optimizer->tensors[param];
    return tensor->is_updated && tensor->rule.algorithm == SW_MUON;
}

static void *next_momentum_at(const sw_optimizer *optimizer, const char *in_slot)
{
    return (char *)optimizer->next_momentum + (in_slot - (const char *)optimizer->slots[0]);
}

static void copy_momentum(const sw_optimizer *optimizer, const sw_span *span, void *to,
                          const void *from)
{
    const sw_device *device = optimizer->model->site.device;
    device->copy(device, SW_COMPUTE, to, from,
                 (size_t)sw_range_size(span->range) * sw_dtype_size(optimizer->config.state_dtype));
}

void sw_muon_keep_momentum(const sw_optimizer *optimizer, const sw_span *span)
{
    if (!optimizer->next_momentum) return;
    void *in_slot = sw_span_buffers(optimizer, span).moments.first;
    copy_momentum(optimizer, span, in_slot, next_momentum_at(optimizer, in_slot));
}

static void move_momentum(void *context, int64_t task, int worker)
{
    (void)worker;
    const sw_optimizer *optimizer = context;
    const sw_model *model = optimizer->model;
    const sw_span *span = &model->store.spans[task];
    if (!takes_part(optimizer, span->param)) return;
    sw_moments moments = sw_span_buffers(optimizer, span).moments;
    if (optimizer->next_momentum) {
        void *next = next_momentum_at(optimizer, moments.first);
        copy_momentum(optimizer, span, next, moments.first);
        moments.first = next;
    }
    model->site.device->muon_momentum(
        model->site.device, &optimizer->tensors[span->param].rule,
        sw_sum_at(&model->reduction.sum, span->unit, span->range.start), &moments,
        sw_range_size(span->range));
}

/* What is left is a plain descent along the direction, with the decay folded in. */
static sw_update_rule descent_rule(const sw_optimizer *optimizer, int param)
{
    const sw_tensor_state *tensor = &optimizer->tensors[param];
    const sw_group_config *group = &optimizer->groups[tensor->group];
    const int64_t *shape = optimizer->model->site.layout->params[param].shape;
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
    for (int i = 0; i < model->site.layout->param_count; i++)
        if (takes_part(optimizer, self->by_size[i].param) && self->by_size[i].elem_count > 0)
            self->params[count++] = self->by_size[i].param;
    sw_store_run_spans(&model->store, move_momentum, optimizer);
    SW_TRY(sw_model_transform_gradients(model, call.name, self->params, count, orthogonalise,
                                        optimizer));
    for (int i = 0; i < count; i++)
        optimizer->tensors[self->params[i]].rule = descent_rule(optimizer, self->params[i]);
    return SW_OK;
}
