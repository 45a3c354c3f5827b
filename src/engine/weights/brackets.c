#include "base/clock.h"
#include "base/memory.h"
#include "engine/model.h"

void sw_unit_copy_drop(const sw_model *model, sw_unit_copy *copy)
{
    if (!copy || copy->summon_count > 0 || copy->is_in_bracket) return;
    size_t count = (size_t)copy->elem_count + 1;
    sw_comm_lock(model->site.comm);
    if (copy->master) sw_comm_free_buffer(model->site.comm, copy->master, count * sizeof(float));
    sw_comm_unlock(model->site.comm);
    if (copy->compute)
        model->site.device->free(model->site.device, copy->compute,
                                 count * sw_dtype_size(model->site.dtype));
    sw_free(copy);
}

static sw_status read_summoned(const sw_model *model, sw_bracket *bracket)
{
    sw_unit_copy *copy = bracket->summoned;
    bracket->weights = (const char *)copy->master;
    if (model->site.dtype != SW_F32) {
        size_t size_bytes = ((size_t)copy->elem_count + 1) * sw_dtype_size(model->site.dtype);
        if (!copy->compute)
            copy->compute = model->site.device->alloc(model->site.device, size_bytes);
        if (!copy->compute) return SW_ERR_MEMORY;
        /* The caller may have changed the copy since the last bracket. */
        model->site.device->cast(model->site.device, copy->compute, model->site.dtype, copy->master,
                                 copy->elem_count);
        bracket->weights = copy->compute;
    }
    copy->is_in_bracket = true;
    bracket->reading = copy;
    return SW_OK;
}

static bool is_cached(const sw_model *model, const sw_bracket *bracket)
{
    return !bracket->reading && !model->store.is_whole;
}

/* Locked. */
static sw_status add_reader(sw_model *model, int unit)
{
    sw_bracket *bracket = &model->brackets[unit];
    if (bracket->reader_count == 0) {
        if (bracket->summoned) {
            SW_TRY(read_summoned(model, bracket));
        } else if (model->store.is_whole) {
            sw_weights weights = sw_store_at(&model->store, unit, 0);
            bracket->weights = weights.copy ? weights.copy : (void *)weights.master;
        } else {
            SW_TRY(sw_cache_pin(&model->cache, unit, &bracket->weights));
        }
    }
    bracket->reader_count++;
    return SW_OK;
}

static void remove_reader(sw_model *model, int unit)
{
    sw_bracket *bracket = &model->brackets[unit];
    if (--bracket->reader_count > 0) return;
    if (is_cached(model, bracket)) sw_cache_unpin(&model->cache, unit);
    if (!bracket->reading) return;
    bracket->reading->is_in_bracket = false;
    sw_unit_copy_drop(model, bracket->reading);
    bracket->reading = NULL;
}

static bool is_summoned(void *brackets, int unit)
{
    return ((const sw_bracket *)brackets)[unit].summoned != NULL;
}

/* A bracket covers its unit, as number 0, and then the homes of the tensors tied into it. */
static int covered_unit(const sw_model *model, int unit, int number)
{
    return number == 0 ? unit : model->site.place.units[unit].homes[number - 1];
}

static sw_status check_arguments(const sw_model *model, int unit, sw_pass pass, const char *call)
{
    SW_TRY(sw_model_check_unit(model, unit, call));
    if (pass == SW_FORWARD || pass == SW_BACKWARD) return SW_OK;
    return SW_FAIL(SW_ERR_ARGUMENT, "%s: there is no pass %d", call, (int)pass);
}

sw_status sw_unit_begin(sw_model *model, int unit, sw_pass pass)
{
    SW_TRY(check_arguments(model, unit, pass, __func__));
    int count = 1 + model->site.place.units[unit].home_count, added = 0;
    sw_comm_settle(model->site.comm);
    sw_comm_lock(model->site.comm);
    sw_status status = sw_writes_await(&model->writes, __func__);
    while (status == SW_OK && added < count) {
        status = add_reader(model, covered_unit(model, unit, added));
        added += status == SW_OK;
    }
    if (status == SW_OK)
        sw_cache_look_ahead(&model->cache, unit, pass, is_summoned, model->brackets);
    sw_status launched = sw_cache_await_launches(&model->cache, __func__);
    if (status == SW_OK) status = launched;
    for (int i = 0; status == SW_OK && i < count; i++)
        if (is_cached(model, &model->brackets[covered_unit(model, unit, i)]))
            status = sw_cache_await(&model->cache, covered_unit(model, unit, i), __func__);
    sw_comm_unlock(model->site.comm);

    for (int i = 0; i < added; i++) {
        if (status != SW_OK)
            remove_reader(model, covered_unit(model, unit, i));
        else if (pass == SW_FORWARD)
            sw_microbatch_note_forward(model, covered_unit(model, unit, i));
    }
    if (status == SW_OK && model->brackets[unit].open_counts[pass]++ == 0)
        model->brackets[unit].opened_at_s[pass] = sw_now_s();
    return status;
}

static void trace_bracket(const sw_model *model, int unit, sw_pass pass)
{
    sw_comm_lock(model->site.comm);
    sw_comm_trace(model->site.comm,
                  (sw_traced){.track = SW_TRACK_UNITS,
                              .name = pass == SW_FORWARD ? "forward " : "backward ",
                              .detail = model->site.layout->units[unit].name,
                              .start_s = model->brackets[unit].opened_at_s[pass]});
    sw_comm_unlock(model->site.comm);
}

sw_status sw_unit_end(sw_model *model, int unit, sw_pass pass)
{
    SW_TRY(check_arguments(model, unit, pass, __func__));
    if (model->brackets[unit].open_counts[pass] == 0)
        return SW_FAIL(SW_ERR_STATE, "%s: unit %s is not in a %s bracket", __func__,
                       model->site.layout->units[unit].name,
                       pass == SW_FORWARD ? "forward" : "backward");
    if (--model->brackets[unit].open_counts[pass] == 0 && sw_comm_traces(model->site.comm))
        trace_bracket(model, unit, pass);
    for (int i = 0; i <= model->site.place.units[unit].home_count; i++) {
        remove_reader(model, covered_unit(model, unit, i));
        if (pass == SW_BACKWARD) sw_microbatch_note_backward(model, covered_unit(model, unit, i));
    }
    return SW_OK;
}

const void *sw_param_weights(const sw_model *model, int param)
{
    const sw_param_info *info = model ? sw_layout_param(model->site.layout, param) : NULL;
    if (!info || model->brackets[info->unit].reader_count == 0) return NULL;
    return model->brackets[info->unit].weights +
           (size_t)model->site.place.param_positions[param] * sw_dtype_size(model->site.dtype);
}

sw_status sw_brackets_check_closed(const sw_model *model, const char *call)
{
    for (int unit = 0; unit < model->site.layout->unit_count; unit++) {
        const int *open_counts = model->brackets[unit].open_counts;
        if (open_counts[SW_FORWARD] + open_counts[SW_BACKWARD] > 0)
            return SW_FAIL(SW_ERR_STATE, "%s: the weights can't change before sw_unit_end of %s",
                           call, model->site.layout->units[unit].name);
    }
    return SW_OK;
}
