/* See the note on writes in writes.h. */
#include <string.h>

#include "base/memory.h"
#include "engine/model.h"

sw_status sw_writes_init(sw_model *model)
{
    size_t shard_count = (size_t)model->mesh.shard_count;
    sw_writes *writes = &model->writes;
    writes->ready = sw_calloc(shard_count, sizeof *writes->ready);
    writes->done = sw_calloc(shard_count, sizeof *writes->done);
    writes->unit_was_written = sw_calloc((size_t)model->layout->unit_count, sizeof(bool));
    writes->copy_is_stale = sw_calloc((size_t)model->layout->param_count, sizeof(bool));
    return writes->ready && writes->done && writes->unit_was_written && writes->copy_is_stale
               ? SW_OK
               : SW_ERR_MEMORY;
}

void sw_writes_free(sw_writes *writes)
{
    sw_free(writes->ready);
    sw_free(writes->done);
    sw_free(writes->unit_was_written);
    sw_free(writes->copy_is_stale);
}

void sw_writes_receive(sw_model *model, int from, const sw_note *note, const bool *units)
{
    int shard = from - model->shard_group.first;
    if (note->kind == SW_NOTE_WRITE_READY) {
        model->writes.ready[shard]++;
        return;
    }
    model->writes.done[shard]++;
    sw_cache_invalidate(model, units);
}

typedef struct tally {
    const sw_model *model;
    const int64_t *counts;
} tally;

static bool is_behind(void *context, int rank)
{
    const tally *self = context;
    sw_group group = self->model->shard_group;
    return sw_group_has(group, rank) &&
           self->counts[rank - group.first] < self->model->writes.count;
}

static bool none_is_behind(void *context)
{
    sw_group group = ((tally *)context)->model->shard_group;
    for (int rank = group.first; rank < group.first + group.count; rank++)
        if (is_behind(context, rank)) return false;
    return true;
}

static sw_status await_group(sw_model *model, const char *call, const int64_t *counts)
{
    SW_TRY(sw_comm_status(model->comm, call));
    return sw_comm_wait(model->comm,
                        &(sw_wait){call, none_is_behind, is_behind, &(tally){model, counts}});
}

sw_status sw_writes_await(sw_model *model, const char *call)
{
    if (model->writes.depth > 0)
        return SW_FAIL(SW_ERR_STATE, "%s: whole weights can't be read before sw_edit_end", call);
    return await_group(model, call, model->writes.done);
}

sw_status sw_write_check(const sw_model *model, const char *call)
{
    if (model->summon_count > 0)
        return SW_FAIL(SW_ERR_STATE, "%s: the weights can't change during a summon", call);
    return sw_brackets_check_closed(model, call);
}

sw_status sw_write_begin(sw_model *model, const char *call)
{
    sw_comm_settle(model->comm);
    sw_status status = SW_OK;
    if (model->writes.depth == 0) {
        sw_comm_lock(model->comm);
        status = sw_cache_await_idle(model, call);
        if (status == SW_OK) {
            model->writes.count++;
            sw_note_send(model, model->shard_group, (sw_note){.kind = SW_NOTE_WRITE_READY},
                         (sw_bytes){0});
            status = await_group(model, call, model->writes.ready);
        }
        sw_comm_unlock(model->comm);
    }
    if (status == SW_OK) model->writes.depth++;
    return status;
}

void sw_write_mark(sw_model *model, int param, bool copy_is_current)
{
    model->writes.unit_was_written[model->layout->params[param].unit] = true;
    model->writes.copy_is_stale[param] |= !copy_is_current;
}

void sw_write_end(sw_model *model)
{
    sw_writes *writes = &model->writes;
    if (--writes->depth > 0) return;
    size_t unit_count = (size_t)model->layout->unit_count;
    sw_model_refresh_copy(model, writes->copy_is_stale);
    sw_comm_lock(model->comm);
    sw_note_send(model, model->shard_group, (sw_note){.kind = SW_NOTE_WRITE_DONE},
                 (sw_bytes){writes->unit_was_written, unit_count});
    sw_comm_unlock(model->comm);
    memset(writes->unit_was_written, 0, unit_count);
    memset(writes->copy_is_stale, 0, (size_t)model->layout->param_count);
}

static void end_bare_write(void *model)
{
    sw_write_end(model);
}

sw_status sw_shard_edit(sw_model *model, int param, sw_shard *shard)
{
    SW_TRY(sw_model_check_param(shard ? model : NULL, param, __func__));
    sw_comm_settle(model->comm);
    if (model->writes.depth == 0) {
        SW_TRY(sw_write_check(model, __func__));
        SW_TRY(sw_write_begin(model, __func__));
        sw_comm_defer(model->comm, end_bare_write, model);
    }
    sw_write_mark(model, param, false);
    return sw_shard_view(model, param, shard);
}

sw_status sw_edit_begin(sw_model *model)
{
    SW_TRY(sw_model_check(model, __func__));
    SW_TRY(sw_write_check(model, __func__));
    return sw_write_begin(model, __func__);
}

sw_status sw_edit_end(sw_model *model)
{
    SW_TRY(sw_model_check(model, __func__));
    sw_comm_settle(model->comm);
    if (model->writes.depth == 0) return SW_FAIL(SW_ERR_STATE, "%s: no edit is open", __func__);
    sw_write_end(model);
    return SW_OK;
}
