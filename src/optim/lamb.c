/* LAMB's trust ratios (You et al., 2020), which are over whole tensors. The ranks add up their sums
 * for the trainable tensors that lie in more than one shard. */
#include <math.h>
#include <string.h>

#include "base/memory.h"
#include "optim/optimizer.h"

/* Sums of the squares of the weights and of the direction. */
typedef struct squares {
    sw_exact_sum sums[2];
} squares;

typedef struct span_sums {
    sw_exact_sum sums[2];
    char apart[64]; /* from the next span's cache line */
} span_sums;

struct sw_lamb {
    const sw_device *device;
    span_sums *on_device, *spans;
    size_t spans_bytes;
    squares *tensors;
    int *shared; /* those tensors */
    int shared_count;
    squares *shared_sums;
};

sw_status sw_lamb_create(const sw_model *model, sw_lamb **out)
{
    sw_lamb *self = sw_calloc(1, sizeof *self);
    if (!self) return SW_ERR_MEMORY;
    size_t param_count = (size_t)model->site.layout->param_count;
    self->device = model->site.device;
    self->spans_bytes = (size_t)model->store.span_count * sizeof *self->spans;
    self->on_device = self->device->alloc(self->device, self->spans_bytes);
    self->spans = sw_calloc((size_t)model->store.span_count, sizeof *self->spans);
    self->tensors = sw_calloc(param_count, sizeof *self->tensors);
    self->shared = sw_calloc(param_count, sizeof *self->shared);
    self->shared_sums = sw_calloc(param_count, sizeof *self->shared_sums);
    if (!self->on_device || !self->spans || !self->tensors || !self->shared || !self->shared_sums) {
        sw_lamb_destroy(self);
        return SW_ERR_MEMORY;
    }
    for (int param = 0; param < model->site.layout->param_count; param++) {
        if (model->site.layout->params[param].frozen) continue;
        sw_range range = sw_param_range(&model->site.place, param);
        int64_t shard_elems =
            model->site.place.units[model->site.layout->params[param].unit].shard_elems;
        if (sw_range_size(range) > 0 && range.start / shard_elems != (range.end - 1) / shard_elems)
            self->shared[self->shared_count++] = param;
    }
    *out = self;
    return SW_OK;
}

void sw_lamb_destroy(sw_lamb *lamb)
{
    if (!lamb) return;
    if (lamb->on_device) lamb->device->free(lamb->device, lamb->on_device, lamb->spans_bytes);
    sw_free(lamb->spans);
    sw_free(lamb->tensors);
    sw_free(lamb->shared);
    sw_free(lamb->shared_sums);
    sw_free(lamb);
}

static bool takes_part(const sw_optimizer *optimizer, int param)
{
    const sw_tensor_state *tensor = &optimizer->tensors[param];
    return tensor->is_updated && tensor->rule.algorithm == SW_LAMB;
}

static void move_moments(void *context, int64_t task, int worker)
{
    (void)worker;
    sw_optimizer *optimizer = context;
    const sw_span *span = &optimizer->model->store.spans[task];
    if (!takes_part(optimizer, span->param)) return;
    sw_bulk_piece piece = {optimizer->tensors[span->param].rule, sw_span_buffers(optimizer, span),
                           sw_range_size(span->range), optimizer->lamb->on_device[task].sums};
    sw_bulk_add(&optimizer->bulk, &piece);
}

static void merge(sw_exact_sum mine[2], const sw_exact_sum theirs[2])
{
    for (int which = 0; which < 2; which++) sw_exact_sum_merge(&mine[which], &theirs[which]);
}

static void merge_all(void *mine, const void *theirs, size_t size_bytes)
{
    for (size_t i = 0; i < size_bytes / sizeof(squares); i++)
        merge(((squares *)mine)[i].sums, ((const squares *)theirs)[i].sums);
}

/* Replicas have the same sums, so only the first one's count. */
static sw_status add_up_shared(sw_lamb *self, const sw_model *model, sw_call call)
{
    for (int i = 0; i < self->shared_count; i++)
        self->shared_sums[i] = sw_model_mesh(model)->replica_index == 0
                                   ? self->tensors[self->shared[i]]
                                   : (squares){0};
    SW_TRY(sw_combine(sw_model_comm(model), call, self->shared_sums,
                      (size_t)self->shared_count * sizeof(squares), merge_all));
    for (int i = 0; i < self->shared_count; i++)
        self->tensors[self->shared[i]] = self->shared_sums[i];
    return SW_OK;
}

sw_status sw_lamb_prepare(sw_optimizer *optimizer, sw_call call)
{
    sw_model *model = optimizer->model;
    sw_lamb *self = optimizer->lamb;
    memset(self->tensors, 0, (size_t)model->site.layout->param_count * sizeof *self->tensors);
    self->device->zero(self->device, self->on_device, self->spans_bytes);
    sw_optimizer_run_bulk(optimizer, SW_BULK_LAMB_MOMENTS, move_moments);
    sw_status status =
        self->device->download(self->device, self->spans, self->on_device, self->spans_bytes);
    if (status != SW_OK) return sw_comm_abort(model->site.comm, status);
    for (int64_t span = 0; span < model->store.span_count; span++)
        merge(self->tensors[model->store.spans[span].param].sums, self->spans[span].sums);
    if (self->shared_count > 0) SW_TRY(add_up_shared(self, model, call));
    for (int param = 0; param < model->site.layout->param_count; param++) {
        if (!takes_part(optimizer, param)) continue;
        sw_tensor_state *tensor = &optimizer->tensors[param];
        const sw_group_config *group = &optimizer->groups[tensor->group];
        double weights = sqrt(sw_exact_sum_value(&self->tensors[param].sums[0]));
        double direction = sqrt(sw_exact_sum_value(&self->tensors[param].sums[1]));
        if ((group->weight_decay != 0 || group->always_adapt) && weights > 0 && direction > 0)
            tensor->rule.step_size = (float)(tensor->rule.step_size * (weights / direction));
    }
    return SW_OK;
}
