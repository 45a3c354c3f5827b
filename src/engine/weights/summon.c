#include <shardwright/summon.h>

#include "base/memory.h"
#include "engine/model.h"

#define KNOWN_FLAGS (SW_SUMMON_WRITE_BACK | SW_SUMMON_RANK0_ONLY | SW_SUMMON_GRADIENTS)

struct sw_summon {
    sw_model *model;
    unsigned flags;
    int first_unit, end_unit; /* those of which it holds a copy */
    float *gradients;         /* laid out as whole units */
    bool *has_gradient;
};

static size_t gradient_bytes(const sw_model *model)
{
    return ((size_t)model->site.place.trainable.whole_elems + 1) * sizeof(float);
}

static sw_status checksum(const sw_model *model, const sw_unit_copy *copy, uint64_t *result)
{
    return sw_device_checksum(model->site.device, copy->master,
                              (size_t)copy->elem_count * sizeof(float), result);
}

static sw_status read_range(sw_model *model, sw_sharded from, int unit, sw_range range, float *to,
                            const char *call)
{
    sw_comm_lock(model->site.comm);
    sw_status status = sw_writes_await(&model->writes, call);
    if (status == SW_OK) status = sw_sharded_fetch(from, unit, range, to, call);
    sw_comm_unlock(model->site.comm);
    return status;
}

static sw_status read_unit(sw_model *model, int unit, float *to, const char *call)
{
    const sw_placement *place = &model->site.place;
    const sw_unit_place *whole = &place->units[unit];
    if (place->mastered.units[unit].elem_count == whole->elem_count)
        return read_range(model, sw_store_master(&model->store), unit,
                          (sw_range){0, whole->elem_count}, to, call);
    for (const int *param = whole->params; param < whole->params + whole->param_count; param++)
        SW_TRY(sw_model_read_param(model, *param, to + place->param_positions[*param], call));
    return SW_OK;
}

static sw_status hold_copy(sw_model *model, int unit, const char *call)
{
    sw_unit_copy *copy = model->brackets[unit].summoned;
    if (!copy) {
        copy = sw_calloc(1, sizeof *copy);
        if (!copy) return SW_ERR_MEMORY;
        copy->elem_count = model->site.place.units[unit].elem_count;
        copy->master = model->site.device->alloc(model->site.device,
                                                 ((size_t)copy->elem_count + 1) * sizeof(float));
        sw_status status =
            copy->master ? read_unit(model, unit, copy->master, call) : SW_ERR_MEMORY;
        if (status == SW_OK) status = checksum(model, copy, &copy->checksum);
        if (status != SW_OK) {
            sw_unit_copy_drop(model, copy);
            return status;
        }
        model->brackets[unit].summoned = copy;
    }
    copy->summon_count++;
    return SW_OK;
}

static float *gradient_of(const sw_summon *summon, int param)
{
    const sw_model *model = summon->model;
    return summon->gradients + sw_buffer_offset(&model->site.place.trainable,
                                                model->site.layout->params[param].unit,
                                                model->site.place.param_positions[param], true);
}

static bool holds(const sw_summon *summon, int param)
{
    const sw_param_info *info = summon ? sw_layout_param(summon->model->site.layout, param) : NULL;
    return info && info->unit >= summon->first_unit && info->unit < summon->end_unit;
}

static sw_status copy_gradients(sw_summon *summon, const char *call)
{
    sw_model *model = summon->model;
    summon->has_gradient = sw_calloc((size_t)model->site.layout->param_count, sizeof(bool));
    summon->gradients = model->site.device->alloc(model->site.device, gradient_bytes(model));
    if (!summon->has_gradient || !summon->gradients) return SW_ERR_MEMORY;
    for (int param = 0; param < model->site.layout->param_count; param++) {
        if (!holds(summon, param) || !sw_model_has_gradient(model, param)) continue;
        SW_TRY(read_range(
            model, sw_sum_sharded(&model->reduction.sum), model->site.layout->params[param].unit,
            sw_param_range(&model->site.place, param), gradient_of(summon, param), call));
        summon->has_gradient[param] = true;
    }
    return SW_OK;
}

static void release(sw_summon *summon)
{
    sw_model *model = summon->model;
    for (int unit = summon->first_unit; unit < summon->end_unit; unit++) {
        sw_unit_copy *copy = model->brackets[unit].summoned;
        if (--copy->summon_count == 0) model->brackets[unit].summoned = NULL;
        sw_unit_copy_drop(model, copy);
    }
    sw_comm_lock(model->site.comm);
    if (summon->gradients)
        sw_comm_free_buffer(model->site.comm, summon->gradients, gradient_bytes(model));
    sw_comm_unlock(model->site.comm);
    model->summon_count--;
    sw_free(summon->has_gradient);
    sw_free(summon);
}

static sw_status build(sw_model *model, int unit, unsigned flags, const char *call, sw_summon **out)
{
    sw_summon *summon = *out = sw_calloc(1, sizeof *summon);
    if (!summon) return SW_ERR_MEMORY;
    int first = unit == SW_ALL_UNITS ? 0 : unit;
    int end = unit == SW_ALL_UNITS ? model->site.layout->unit_count : unit + 1;
    *summon = (sw_summon){.model = model, .flags = flags, .first_unit = first, .end_unit = first};
    model->summon_count++;
    if ((flags & SW_SUMMON_RANK0_ONLY) && model->site.rank != 0) return SW_OK;
    for (; summon->end_unit < end; summon->end_unit++)
        SW_TRY(hold_copy(model, summon->end_unit, call));
    return flags & SW_SUMMON_GRADIENTS ? copy_gradients(summon, call) : SW_OK;
}

sw_status sw_summon_begin(sw_model *model, int unit, unsigned flags, sw_summon **out)
{
    if (!out) return sw_model_check(NULL, __func__);
    *out = NULL;
    SW_TRY(sw_model_check_unit(model, unit == SW_ALL_UNITS ? 0 : unit, __func__));
    if (flags & ~(unsigned)KNOWN_FLAGS)
        return SW_FAIL(SW_ERR_ARGUMENT, "%s: unknown flags in %#x", __func__, flags);
    if ((flags & SW_SUMMON_WRITE_BACK) && (flags & SW_SUMMON_RANK0_ONLY))
        return SW_FAIL(SW_ERR_ARGUMENT, "%s: write-back needs a copy on every rank", __func__);
    sw_comm_settle(model->site.comm);
    if (flags & SW_SUMMON_GRADIENTS) {
        SW_TRY(sw_model_finish(model, __func__));
        SW_TRY(sw_comm_catch_up(model->site.comm, __func__));
        SW_TRY(sw_rendezvous(model->site.comm, sw_model_call(model, __func__)));
    }

    sw_summon *summon;
    sw_status status = build(model, unit, flags, __func__, &summon);
    /* This also keeps every rank's gradient as it is until all have read it. */
    if (flags & SW_SUMMON_GRADIENTS)
        status = sw_agree(model->site.comm, sw_model_call(model, __func__), status);
    if (status == SW_OK)
        *out = summon;
    else if (summon)
        release(summon);
    return status;
}

float *sw_summon_weights(const sw_summon *summon, int param)
{
    if (!holds(summon, param)) return NULL;
    const sw_model *model = summon->model;
    return model->brackets[model->site.layout->params[param].unit].summoned->master +
           model->site.place.param_positions[param];
}

const float *sw_summon_gradient(const sw_summon *summon, int param)
{
    if (!holds(summon, param) || !summon->has_gradient || !summon->has_gradient[param]) return NULL;
    return gradient_of(summon, param);
}

static void keep_own_shards(const sw_summon *summon, int unit)
{
    sw_model *model = summon->model;
    const sw_unit_place *place = &model->site.place.units[unit];
    for (int i = 0; i < place->param_count; i++) {
        int param = place->params[i];
        sw_shard shard = sw_store_shard(&model->store, param);
        const sw_device *device = model->site.device;
        const float *own = sw_summon_weights(summon, param) + shard.offset;
        void *halves = sw_store_halves(&model->store, param);
        if (halves)
            device->cast(device, halves, model->site.dtype, own, shard.elem_count);
        else
            device->copy(device, SW_COMPUTE, shard.data, own,
                         (size_t)shard.elem_count * sizeof(float));
        sw_write_mark(&model->writes, param, false);
    }
}

static sw_status write_back(const sw_summon *summon, const char *call)
{
    sw_model *model = summon->model;
    bool is_writing = false;
    for (int unit = summon->first_unit; unit < summon->end_unit; unit++) {
        sw_unit_copy *copy = model->brackets[unit].summoned;
        uint64_t now;
        sw_status status = checksum(model, copy, &now);
        if (status != SW_OK) return sw_comm_abort(model->site.comm, status);
        if (now == copy->checksum) continue;
        if (!is_writing) {
            SW_TRY(sw_brackets_check_closed(model, call));
            SW_TRY(sw_write_begin(&model->writes, call));
            is_writing = true;
        }
        keep_own_shards(summon, unit);
        copy->checksum = now;
    }
    if (is_writing) sw_write_end(&model->writes);
    return SW_OK;
}

sw_status sw_summon_end(sw_summon *summon)
{
    if (!summon) return SW_OK;
    sw_status status = summon->flags & SW_SUMMON_WRITE_BACK ? write_back(summon, __func__) : SW_OK;
    release(summon);
    return status;
}
