/* Where a model's elements are in memory, here and on the other ranks of the shard group. */
#include "base/memory.h"
#include "engine/model.h"

/* A GPU shares out a whole shard of a tensor by itself. */
#define SPAN_ELEMS ((int64_t)1 << 17)
#define GPU_SPAN_ELEMS ((int64_t)1 << 30)

int sw_spans_worker_count(const sw_model *model)
{
    return model->device->is_host ? sw_comm_thread_count(model->comm) : 1;
}

static size_t worker_sums_bytes(const sw_model *model)
{
    return (size_t)sw_spans_worker_count(model) * sizeof *model->worker_sums;
}

sw_status sw_spans_init(sw_model *model)
{
    int param_count = model->layout->param_count;
    int64_t span_elems = model->device->is_host ? SPAN_ELEMS : GPU_SPAN_ELEMS;
    size_t capacity = (size_t)(model->place.local_elems / span_elems + param_count);
    model->spans = sw_calloc(capacity, sizeof *model->spans);
    model->worker_sums = model->device->alloc(model->device, worker_sums_bytes(model));
    if (!model->spans || !model->worker_sums) return SW_ERR_MEMORY;
    for (int param = 0; param < param_count; param++) {
        sw_range range = sw_param_in_shard(&model->place, param, model->mesh.shard_index);
        for (int64_t start = range.start; start < range.end; start += span_elems)
            model->spans[model->span_count++] =
                (sw_span){param,
                          model->layout->params[param].unit,
                          {start, sw_min(start + span_elems, range.end)}};
    }
    return SW_OK;
}

void sw_spans_free(sw_model *model)
{
    sw_free(model->spans);
    if (model->worker_sums)
        model->device->free(model->device, model->worker_sums, worker_sums_bytes(model));
}

void sw_spans_run(const sw_model *model, sw_task_fn run, void *context)
{
    if (model->device->is_host)
        sw_pool_run(sw_comm_pool(model->comm), model->span_count, run, context);
    else
        for (int64_t span = 0; span < model->span_count; span++) run(context, span, 0);
}

sw_weights sw_model_weights_at(const sw_model *model, int unit, int64_t position)
{
    sw_weights all = {(float *)model->master.memory, model->compute_copy.memory, model->dtype};
    return sw_weights_at(all,
                         sw_buffer_offset(&model->place, unit, position, model->weights_are_whole));
}

float *sw_model_gradient_at(const sw_model *model, int unit, int64_t position)
{
    return (float *)model->reduction.window.memory +
           sw_buffer_offset(&model->place, unit, position, model->gradient_is_whole);
}

sw_shard sw_model_shard_in(const sw_model *model, int param, float *buffer, bool is_whole)
{
    sw_range range = sw_param_in_shard(&model->place, param, model->mesh.shard_index);
    int unit = model->layout->params[param].unit;
    return (sw_shard){buffer + sw_buffer_offset(&model->place, unit, range.start, is_whole),
                      range.start - model->place.param_positions[param], sw_range_size(range)};
}

sw_status sw_shard_view(const sw_model *model, int param, sw_shard *shard)
{
    SW_TRY(sw_model_check_param(shard ? model : NULL, param, __func__));
    *shard =
        sw_model_shard_in(model, param, (float *)model->master.memory, model->weights_are_whole);
    return SW_OK;
}

void sw_model_read(sw_model *model, sw_mark mark, sw_contents contents, int unit, sw_range range,
                   void *to, int *pending)
{
    const sw_window *windows[] = {&model->master, &model->compute_copy, &model->reduction.window};
    bool is_whole = contents == SW_GRADIENT ? model->gradient_is_whole : model->weights_are_whole;
    size_t elem_bytes = sw_dtype_size(contents == SW_COMPUTE_COPY ? model->dtype : SW_F32);
    /* Each rank starts with its neighbour, so that no owner is asked by all at once. */
    for (int step = 1; step <= model->mesh.shard_count; step++) {
        int shard = (model->mesh.shard_index + step) % model->mesh.shard_count;
        sw_range part = sw_range_meet(range, sw_shard_range(&model->place, unit, shard));
        if (sw_range_size(part) == 0) continue;
        int64_t offset = sw_buffer_offset(&model->place, unit, part.start, is_whole);
        sw_window_read_after(model->comm, mark, windows[contents], model->shard_group.first + shard,
                             (size_t)offset * elem_bytes, (size_t)sw_range_size(part) * elem_bytes,
                             (char *)to + (size_t)(part.start - range.start) * elem_bytes, pending);
    }
}

static sw_status read_param(sw_model *model, int param, float *weights, const char *call)
{
    int pending = 0;
    sw_comm_settle(model->comm);
    sw_comm_lock(model->comm);
    sw_status status = sw_writes_await(model, call);
    if (status == SW_OK) {
        sw_model_read(model, sw_comm_mark(model->comm), SW_MASTER,
                      model->layout->params[param].unit, sw_param_range(&model->place, param),
                      weights, &pending);
        status = sw_window_await(model->comm, call, &pending);
    }
    sw_comm_unlock(model->comm);
    return status;
}

sw_status sw_param_read_to_device(sw_model *model, int param, float *weights)
{
    SW_TRY(sw_model_check_param(weights ? model : NULL, param, __func__));
    return read_param(model, param, weights, __func__);
}

sw_status sw_param_read(sw_model *model, int param, float *weights)
{
    SW_TRY(sw_model_check_param(weights ? model : NULL, param, __func__));
    const sw_device *device = model->device;
    if (device->is_host) return read_param(model, param, weights, __func__);
    size_t size_bytes = (size_t)model->layout->params[param].elem_count * sizeof(float);
    float *whole = device->alloc(device, size_bytes);
    if (!whole) return SW_ERR_MEMORY;
    sw_status status = read_param(model, param, whole, __func__);
    if (status == SW_OK) status = device->download(device, weights, whole, size_bytes);
    sw_comm_lock(model->comm);
    sw_comm_free_buffer(model->comm, whole, size_bytes);
    sw_comm_unlock(model->comm);
    return status;
}

typedef struct refresh {
    const sw_model *model;
    const bool *params;
} refresh;

static void refresh_span(void *context, int64_t task, int worker)
{
    (void)worker;
    const refresh *self = context;
    const sw_span *span = &self->model->spans[task];
    if (self->params && !self->params[span->param]) return;
    sw_weights weights = sw_model_weights_at(self->model, span->unit, span->range.start);
    self->model->device->cast(self->model->device, weights.copy, weights.copy_dtype, weights.master,
                              sw_range_size(span->range));
}

void sw_model_refresh_copy(sw_model *model, const bool *params)
{
    if (model->dtype != SW_F32) sw_spans_run(model, refresh_span, &(refresh){model, params});
}
