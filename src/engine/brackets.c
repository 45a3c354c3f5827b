#include "base/clock.h"
#include "base/memory.h"
#include "engine/model.h"

void sw_unit_copy_drop(const sw_model *model, sw_unit_copy *copy)
{
    if (!copy || copy->summon_count > 0 || copy->is_in_bracket) return;
    size_t count = (size_t)copy->elem_count + 1;
    sw_comm_lock(model->comm);
    if (copy->master) sw_comm_free_buffer(model->comm, copy->master, count * sizeof(float));
    sw_comm_unlock(model->comm);
    if (copy->compute)
        model->device->free(model->device, copy->compute, count * sw_dtype_size(model->dtype));
    sw_free(copy);
}

static sw_status read_summoned(const sw_model *model, sw_bracket *bracket)
{
    sw_unit_copy *copy = bracket->summoned;
    bracket->weights = (const char *)copy->master;
    if (model->dtype != SW_F32) {
        size_t size_bytes = ((size_t)copy->elem_count + 1) * sw_dtype_size(model->dtype);
        if (!copy->compute) copy->compute = model->device->alloc(model->device, size_bytes);
        if (!copy->compute) return SW_ERR_MEMORY;
        /* The caller may have changed the copy since the last bracket. */
        model->device->cast(model->device, copy->compute, model->dtype, copy->master,
                            copy->elem_count);
        bracket->weights = copy->compute;
    }
    copy->is_in_bracket = true;
    bracket->reading = copy;
    return SW_OK;
}

/* Locked. */
static sw_status add_reader(sw_model *model, int unit, const char *call)
{
    sw_bracket *bracket = &model->brackets[unit];
    if (bracket->reader_count == 0) {
        if (bracket->summoned) {
            SW_TRY(read_summoned(model, bracket));
        } else if (model->weights_are_whole) {
            sw_weights weights = sw_model_weights_at(model, unit, 0);
            bracket->weights = weights.copy ? weights.copy : (void *)weights.master;
        } else {
            SW_TRY(sw_cache_fetch(model, unit, call, &bracket->weights));
        }
    }
    bracket->reader_count++;
    return SW_OK;
}

static void remove_reader(sw_model *model, int unit)
{
    sw_bracket *bracket = &model->brackets[unit];
    if (--bracket->reader_count > 0) return;
    sw_cache_leave(model, unit);
    if (!bracket->reading) return;
    bracket->reading->is_in_bracket = false;
    sw_unit_copy_drop(model, bracket->reading);
    bracket->reading = NULL;
}

/* A bracket covers its unit, as number 0, and then the homes of the tensors tied into it. */
static int covered_unit(const sw_model *model, int unit, int number)
{
    return number == 0 ? unit : model->place.units[unit].homes[number - 1];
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
    int count = 1 + model->place.units[unit].home_count, added = 0;
    sw_comm_settle(model->comm);
    sw_comm_lock(model->comm);
    sw_status status = sw_writes_await(model, __func__);
    while (status == SW_OK && added < count) {
        status = add_reader(model, covered_unit(model, unit, added), __func__);
        added += status == SW_OK;
    }
    if (status == SW_OK) sw_cache_look_ahead(model, unit, pass);
    sw_comm_unlock(model->comm);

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
    sw_comm_lock(model->comm);
    sw_comm_trace(model->comm, (sw_traced){.track = SW_TRACK_UNITS,
                                           .name = pass == SW_FORWARD ? "forward " : "backward ",
                                           .detail = model->layout->units[unit].name,
                                           .start_s = model->brackets[unit].opened_at_s[pass]});
    sw_comm_unlock(model->comm);
}

sw_status sw_unit_end(sw_model *model, int unit, sw_pass pass)
{
    SW_TRY(check_arguments(model, unit, pass, __func__));
    if (model->brackets[unit].open_counts[pass] == 0)
        return SW_FAIL(SW_ERR_STATE, "%s: unit %s is not in a %s bracket", __func__,
                       model->layout->units[unit].name,
                       pass == SW_FORWARD ? "forward" : "backward");
    if (--model->brackets[unit].open_counts[pass] == 0 && sw_comm_traces(model->comm))
        trace_bracket(model, unit, pass);
    for (int i = 0; i <= model->place.units[unit].home_count; i++) {
        remove_reader(model, covered_unit(model, unit, i));
        if (pass == SW_BACKWARD) sw_microbatch_note_backward(model, covered_unit(model, unit, i));
    }
    return SW_OK;
}

const void *sw_param_weights(const sw_model *model, int param)
{
    const sw_param_info *info = model ? sw_layout_param(model->layout, param) : NULL;
    if (!info || model->brackets[info->unit].reader_count == 0) return NULL;
    return model->brackets[info->unit].weights +
           (size_t)model->place.param_positions[param] * sw_dtype_size(model->dtype);
}

sw_status sw_brackets_check_closed(const sw_model *model, const char *call)
{
    for (int unit = 0; unit < model->layout->unit_count; unit++) {
        const int *open_counts = model->brackets[unit].open_counts;
        if (open_counts[SW_FORWARD] + open_counts[SW_BACKWARD] > 0)
            return SW_FAIL(SW_ERR_STATE, "%s: the weights can't change before sw_unit_end of %s",
                           call, model->layout->units[unit].name);
    }
    return SW_OK;
}
