/* A moving average of one model in another. Each rank works on its own shards. */
#include "engine/model.h"

typedef struct job {
    const sw_model *average, *model;
    sw_update_rule rule;
} job;

bool sw_average_masterless(const sw_model *average, const sw_model *model, const sw_span *span)
{
    const sw_site *site = &model->site;
    if (!site->layout->is_masterless[span->param]) return false;
    site->device->copy(site->device, SW_COMPUTE,
                       sw_store_at(&average->store, span->unit, span->range.start).copy,
                       sw_store_at(&model->store, span->unit, span->range.start).copy,
                       (size_t)sw_range_size(span->range) * sw_dtype_size(site->dtype));
    return true;
}

static void average_span(void *context, int64_t task, int worker)
{
    (void)worker;
    const job *self = context;
    const sw_span *span = &self->model->store.spans[task];
    if (sw_average_masterless(self->average, self->model, span)) return;
    sw_update_buffers buffers = {
        .weights = sw_store_at(&self->model->store, span->unit, span->range.start),
        .average = sw_store_at(&self->average->store, span->unit, span->range.start)};
    self->model->site.device->update(self->model->site.device, &self->rule, &buffers,
                                     sw_range_size(span->range));
}

static sw_status check_masters(const sw_site *average, const sw_site *model, const char *call)
{
    for (int param = 0; param < model->layout->param_count; param++) {
        bool is_masterless = model->layout->is_masterless[param];
        if (is_masterless != average->layout->is_masterless[param] ||
            (is_masterless && average->dtype != model->dtype))
            return SW_FAIL(SW_ERR_MISMATCH,
                           "%s: %s is masterless, and stored otherwise in one of the models; make "
                           "the average with sw_model_clone",
                           call, model->layout->params[param].name);
    }
    return SW_OK;
}

sw_status sw_model_check_average(const sw_model *average, const sw_model *model, double decay,
                                 const char *call)
{
    if (!(decay >= 0 && decay <= 1))
        return SW_FAIL(SW_ERR_ARGUMENT, "%s: the decay must be from 0 to 1, not %g", call, decay);
    SW_TRY(sw_model_check_alike(average, model, call));
    return check_masters(&average->site, &model->site, call);
}

sw_status sw_model_average(sw_model *average, sw_model *model, double decay)
{
    SW_TRY(sw_model_check(average ? model : NULL, __func__));
    SW_TRY(sw_model_check_average(average, model, decay, __func__));
    SW_TRY(sw_write_check(average, __func__));
    SW_TRY(sw_write_begin(&average->writes, __func__));
    job self = {average, model, {.average_keep = (float)decay, .average_gain = (float)(1 - decay)}};
    sw_store_run_spans(&model->store, average_span, &self);
    for (int param = 0; param < model->site.layout->param_count; param++)
        sw_write_mark(&average->writes, param, true);
    sw_write_end(&average->writes);
    return SW_OK;
}
