/* LAMB's trust ratios (You et al., 2020), which are over whole tensors. Only ranks that share a
 * tensor tell each other about it, and a rank shares at most two tensors of a unit. */
#include <math.h>
#include <string.h>

#include "base/memory.h"
#include "optim/optimizer.h"

/* Sums of the squares of the weights and of the direction. */
typedef struct squares {
    int64_t param;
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
    int *shared; /* the tensors of which this rank has a part but not all */
    int shared_count;
    squares *outgoing;
};

sw_status sw_lamb_create(const sw_model *model, sw_lamb **out)
{
    sw_lamb *self = sw_calloc(1, sizeof *self);
    if (!self) return SW_ERR_MEMORY;
    size_t most_shared = 2 * (size_t)model->layout->unit_count;
    self->device = model->device;
    self->spans_bytes = (size_t)model->span_count * sizeof *self->spans;
    self->on_device = self->device->alloc(self->device, self->spans_bytes);
    self->spans = sw_calloc((size_t)model->span_count, sizeof *self->spans);
    self->tensors = sw_calloc((size_t)model->layout->param_count, sizeof *self->tensors);
    self->shared = sw_calloc(most_shared, sizeof *self->shared);
    self->outgoing = sw_calloc(most_shared, sizeof *self->outgoing);
    if (!self->on_device || !self->spans || !self->tensors || !self->shared || !self->outgoing) {
        sw_lamb_destroy(self);
        return SW_ERR_MEMORY;
    }
    for (int param = 0; param < model->layout->param_count; param++) {
        int64_t own =
            sw_range_size(sw_param_in_shard(&model->place, param, model->mesh.shard_index));
        if (own > 0 && own < model->layout->params[param].elem_count)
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
    sw_free(lamb->outgoing);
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
    const sw_optimizer *optimizer = context;
    const sw_span *span = &optimizer->model->spans[task];
    const sw_lamb *self = optimizer->lamb;
    if (!takes_part(optimizer, span->param)) return;
    sw_update_buffers buffers = sw_span_buffers(optimizer, span);
    self->device->lamb_moments(self->device, &optimizer->tensors[span->param].rule, &buffers,
                               sw_range_size(span->range), self->on_device[task].sums);
}

static void merge(sw_lamb *self, int64_t param, const sw_exact_sum sums[2])
{
    for (int which = 0; which < 2; which++)
        sw_exact_sum_merge(&self->tensors[param].sums[which], &sums[which]);
}

static sw_bytes shared_with(void *context, int rank)
{
    const sw_optimizer *optimizer = context;
    const sw_model *model = optimizer->model;
    sw_lamb *self = optimizer->lamb;
    size_t count = 0;
    if (rank == model->rank || !sw_group_has(model->shard_group, rank)) return (sw_bytes){0};
    for (int i = 0; i < self->shared_count; i++) {
        int param = self->shared[i], shard = rank - model->shard_group.first;
        if (sw_range_size(sw_param_in_shard(&model->place, param, shard)) == 0) continue;
        self->outgoing[count] = self->tensors[param];
        self->outgoing[count++].param = param;
    }
    return (sw_bytes){self->outgoing, count * sizeof *self->outgoing};
}

sw_status sw_lamb_prepare(sw_optimizer *optimizer, sw_call call)
{
    sw_model *model = optimizer->model;
    sw_lamb *self = optimizer->lamb;
    memset(self->tensors, 0, (size_t)model->layout->param_count * sizeof *self->tensors);
    self->device->zero(self->device, self->on_device, self->spans_bytes);
    sw_spans_run(model, move_moments, optimizer);
    sw_status status =
        self->device->download(self->device, self->spans, self->on_device, self->spans_bytes);
    if (status != SW_OK) return sw_comm_abort(model->comm, status);
    for (int64_t span = 0; span < model->span_count; span++)
        merge(self, model->spans[span].param, self->spans[span].sums);
    if (model->mesh.shard_count > 1) {
        SW_TRY(sw_exchange_each(model->comm, call, shared_with, optimizer));
        for (int rank = 0; rank < sw_mesh_size(&model->mesh); rank++) {
            sw_bytes bytes = sw_exchanged(model->comm, rank);
            const squares *parts = bytes.data;
            for (size_t i = 0; i < bytes.size / sizeof *parts; i++)
                merge(self, parts[i].param, parts[i].sums);
        }
    }
    for (int param = 0; param < model->layout->param_count; param++) {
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
