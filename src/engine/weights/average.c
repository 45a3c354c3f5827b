/* A moving average of one model in another. Each rank works on its own shards. */
#include "engine/model.h"

typedef struct job {
    const sw_model *average, *model;
    sw_update_rule rule;
} job;

static void average_span(void *context, int64_t task, int worker)
{
    (void)worker;
    const job *self = context;
    const sw_span *span = &self->model->store.spans[task];
    sw_update_buffers buffers = {
        .weights = sw_store_at(&self->model->store, span->unit, span->range.start),
        .average = sw_store_at(&self->average->store, span->unit, span->range.start)};
    self->model->site.device->update(self->model->site.device, &self->rule, &buffers,
                                     sw_range_size(span->range));
}

sw_status sw_model_check_masters(const sw_model *model, const char *call)
{
    const sw_layout *layout = model->site.layout;
    for (int param = 0; param < layout->param_count; param++)
        if (layout->is_masterless[param])
            return SW_FAIL(SW_ERR_ARGUMENT,
                           "%s: an average is kept in fp32, so %s can't be masterless", call,
                           layout->params[param].name);
    return SW_OK;
}

sw_status sw_model_check_average(const sw_model *average, const sw_model *model, double decay,
                                 const char *call)
{
    if (!(decay >= 0 && decay <= 1))
        return SW_FAIL(SW_ERR_ARGUMENT, "%s: the decay must be from 0 to 1, not %g", call, decay);
    SW_TRY(sw_model_check_masters(average, call));
    SW_TRY(sw_model_check_masters(model, call));
    return sw_model_check_alike(average, model, call);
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
