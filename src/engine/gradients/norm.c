/* The gradient's norm. Each rank takes its own slice, and no order of adding matters. */
#include <math.h>

#include "device/bulk.h"
#include "engine/model.h"

typedef struct job {
    sw_model *model;
    const bool *included;
    sw_bulk bulk;
} job;

static void sum_span(void *context, int64_t task, int worker)
{
    job *self = context;
    sw_model *model = self->model;
    const sw_span *span = &model->store.spans[task];
    if (!sw_model_has_gradient(model, span->param)) return;
    if (self->included && !self->included[span->param]) return;
    sw_range range = sw_range_meet(
        span->range, sw_slice_range(&model->site.place, span->unit, model->site.rank));
    sw_bulk_piece piece = {.buffers.gradient =
                               sw_sum_at(&model->reduction.sum, span->unit, range.start),
                           .count = sw_range_size(range),
                           .sums = &model->store.worker_sums[worker].sum};
    sw_bulk_add(&self->bulk, &piece);
}

typedef struct report {
    sw_exact_sum squares;
    sw_consensus settings;
} report;

static void merge_reports(void *mine, const void *theirs, size_t size_bytes)
{
    (void)size_bytes;
    sw_exact_sum_merge(&((report *)mine)->squares, &((const report *)theirs)->squares);
    sw_consensus_merge(&((report *)mine)->settings, &((const report *)theirs)->settings);
}

sw_status sw_model_gradient_norm(sw_model *model, const char *call, const bool *included,
                                 sw_consensus *settings, double *norm)
{
    const sw_device *device = model->site.device;
    int worker_count = sw_store_worker_count(&model->store);
    device->zero(device, model->store.worker_sums,
                 (size_t)worker_count * sizeof *model->store.worker_sums);
    job summing = {model, included, {.device = device, .kernel = SW_BULK_SQUARES}};
    sw_store_run_spans(&model->store, sum_span, &summing);
    sw_bulk_flush(&summing.bulk);

    report all = {.settings = *settings};
    sw_exact_sum part;
    for (int worker = 0; worker < worker_count; worker++) {
        sw_status status =
            device->download(device, &part, &model->store.worker_sums[worker].sum, sizeof part);
        if (status != SW_OK) return sw_comm_abort(model->site.comm, status);
        sw_exact_sum_merge(&all.squares, &part);
    }
    SW_TRY(
        sw_combine(model->site.comm, sw_model_call(model, call), &all, sizeof all, merge_reports));
    *settings = all.settings;
    *norm = sqrt(sw_exact_sum_value(&all.squares));
    return SW_OK;
}

sw_status sw_gradients_norm(sw_model *model, double *norm)
{
    SW_TRY(sw_model_check(norm ? model : NULL, __func__));
    SW_TRY(sw_model_finish(model, __func__));
    return sw_model_gradient_norm(model, __func__, NULL, &(sw_consensus){0}, norm);
}
