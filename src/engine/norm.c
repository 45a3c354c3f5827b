/* The gradient's norm. Each rank takes its own slice, and no order of adding matters. */
#include <math.h>

#include "engine/model.h"

typedef struct job {
    sw_model *model;
    const bool *included;
} job;

static void sum_span(void *context, int64_t task, int worker)
{
    const job *self = context;
    sw_model *model = self->model;
    const sw_span *span = &model->spans[task];
    if (!model->reduction.is_carried[span->param]) return;
    if (self->included && !self->included[span->param]) return;
    sw_range range =
        sw_range_meet(span->range, sw_slice_range(&model->place, span->unit, model->rank));
    model->device->sum_squares(model->device, sw_model_gradient_at(model, span->unit, range.start),
                               sw_range_size(range), &model->worker_sums[worker].sum);
}

sw_status sw_model_gradient_norm(sw_model *model, const char *call, const bool *included,
                                 double *norm)
{
    const sw_device *device = model->device;
    int worker_count = sw_spans_worker_count(model);
    device->zero(device, model->worker_sums, (size_t)worker_count * sizeof *model->worker_sums);
    sw_spans_run(model, sum_span, &(job){model, included});

    sw_exact_sum mine = {0}, total = {0}, part;
    for (int worker = 0; worker < worker_count; worker++) {
        sw_status status =
            device->download(device, &part, &model->worker_sums[worker].sum, sizeof part);
        if (status != SW_OK) return sw_comm_abort(model->comm, status);
        sw_exact_sum_merge(&mine, &part);
    }
    SW_TRY(sw_exchange(model->comm, sw_model_call(model, call), (sw_bytes){&mine, sizeof mine},
                       false));
    for (int rank = 0; rank < sw_mesh_size(&model->mesh); rank++)
        sw_exact_sum_merge(&total, sw_exchanged(model->comm, rank).data);
    *norm = sqrt(sw_exact_sum_value(&total));
    return SW_OK;
}

sw_status sw_gradients_norm(sw_model *model, double *norm)
{
    SW_TRY(sw_model_check(norm ? model : NULL, __func__));
    SW_TRY(sw_model_finish(model, __func__));
    return sw_model_gradient_norm(model, __func__, NULL, norm);
}
