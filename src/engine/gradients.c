/* The end of a round, and the finished gradient. See the note in reduction.h. */
#include <string.h>

#include "engine/model.h"

/* What each rank tells the others at the end of a round. */
typedef struct report {
    sw_tally tally;
    bool flags[]; /* is_fresh, then is_carried */
} report;

static const report *report_of(const sw_model *model, int rank)
{
    return sw_exchanged(model->comm, rank).data;
}

static sw_status exchange_reports(sw_model *model, sw_call call)
{
    sw_reduction *self = &model->reduction;
    size_t count = (size_t)model->layout->param_count;
    report *mine = (report *)self->report;
    mine->tally = model->microbatches.closed;
    memcpy(mine->flags, self->is_fresh, count);
    memcpy(mine->flags + count, self->is_carried, count);
    model->microbatches.closed = (sw_tally){0};
    SW_TRY(sw_exchange(model->comm, call, (sw_bytes){mine, sizeof *mine + 2 * count}, false));

    const bool *first = report_of(model, 0)->flags + count;
    for (int rank = 0; rank < sw_mesh_size(&model->mesh); rank++) {
        const report *theirs = report_of(model, rank);
        for (size_t param = 0; param < count; param++)
            if (theirs->flags[count + param] != first[param])
                return sw_comm_abort(
                    model->comm,
                    SW_FAIL(SW_ERR_MISMATCH,
                            "%s: rank %d cleared the gradient of %s, rank %d kept it", call.name,
                            first[param] ? rank : 0, model->layout->params[param].name,
                            first[param] ? 0 : rank));
        sw_exact_sum_merge(&self->tally.loss, &theirs->tally.loss);
        self->tally.label_count += theirs->tally.label_count;
        self->tally.microbatch_count += theirs->tally.microbatch_count;
    }
    self->totals = (sw_gradient_totals){sw_exact_sum_value(&self->tally.loss),
                                        self->tally.label_count, self->tally.microbatch_count};
    return SW_OK;
}

/* Locked. Queues the part of a tensor that is in `owner`'s slice, from `source`'s sum. */
static sw_status queue_slice(sw_model *model, int param, int owner, int source, bool is_first)
{
    int unit = model->layout->params[param].unit;
    sw_range range = sw_range_meet(sw_param_range(&model->place, param),
                                   sw_slice_range(&model->place, unit, owner));
    int64_t offset = sw_buffer_offset(&model->place, unit, range.start, model->gradient_is_whole);
    return sw_adder_push(&model->reduction.adder,
                         (sw_addition){.window = &model->reduction.window,
                                       .rank = source,
                                       .offset = offset,
                                       .sum = sw_model_gradient_at(model, unit, range.start),
                                       .count = sw_range_size(range),
                                       .is_first = is_first});
}

/* Adds the other teams' sums to this rank's slice, and makes is_fresh true of all teams. */
static sw_status queue_other_teams(sw_model *model)
{
    sw_reduction *self = &model->reduction;
    int size = sw_mesh_size(&model->mesh);
    for (int step = model->team.count; step < size; step += model->team.count) {
        int source = (model->rank + step) % size;
        for (int param = 0; param < model->layout->param_count; param++) {
            if (!report_of(model, source)->flags[param]) continue;
            bool has_sum = self->is_fresh[param] || self->is_carried[param];
            SW_TRY(queue_slice(model, param, model->rank, source, !has_sum));
            self->is_fresh[param] = true;
        }
    }
    return SW_OK;
}

static sw_status queue_other_slices(sw_model *model)
{
    int size = sw_mesh_size(&model->mesh);
    for (int step = model->mesh.shard_count; step < size; step += model->mesh.shard_count) {
        int owner = (model->rank + step) % size;
        for (int param = 0; param < model->layout->param_count; param++)
            if (model->reduction.is_fresh[param])
                SW_TRY(queue_slice(model, param, owner, owner, true));
    }
    return SW_OK;
}

static bool is_drained(void *adder)
{
    return sw_adder_is_empty(adder);
}

/* No rank goes on to change its sum until all have read what they need of it. */
static sw_status pull(sw_model *model, sw_call call, sw_status (*queue)(sw_model *model))
{
    sw_comm_lock(model->comm);
    sw_status status = queue(model);
    if (status != SW_OK) sw_comm_fail_locally(model->comm, status);
    if (status == SW_OK)
        status = sw_comm_wait(model->comm,
                              &(sw_wait){call.name, is_drained, NULL, &model->reduction.adder});
    sw_comm_unlock(model->comm);
    SW_TRY(status);
    model->device->wait(model->device, SW_COMPUTE, model->device->mark(model->device, SW_REDUCE));
    SW_TRY(sw_comm_catch_up(model->comm, call.name));
    return sw_rendezvous(model->comm, call);
}

sw_status sw_model_finish(sw_model *model, const char *name)
{
    sw_reduction *self = &model->reduction;
    sw_call call = sw_model_call(model, name);
    if (model->microbatches.is_open)
        return SW_FAIL(SW_ERR_STATE, "%s: a micro-batch is open; call sw_microbatch_end", name);
    sw_comm_settle(model->comm);
    sw_comm_lock(model->comm);
    sw_status status = sw_reduction_close(model, name);
    sw_comm_unlock(model->comm);
    SW_TRY(status);

    bool sums_are_read =
        model->team.count < sw_mesh_size(&model->mesh) || model->mesh.replicate_count > 1;
    if (sums_are_read) SW_TRY(sw_comm_catch_up(model->comm, name));
    int64_t earlier_count = self->tally.microbatch_count;
    SW_TRY(exchange_reports(model, call));
    if (self->tally.microbatch_count == earlier_count) return SW_OK;
    if (model->team.count < sw_mesh_size(&model->mesh))
        SW_TRY(pull(model, call, queue_other_teams));
    if (model->mesh.replicate_count > 1) SW_TRY(pull(model, call, queue_other_slices));
    for (int param = 0; param < model->layout->param_count; param++) {
        self->is_carried[param] |= self->is_fresh[param];
        self->is_fresh[param] = false;
    }
    return SW_OK;
}

sw_status sw_gradients_finish(sw_model *model)
{
    SW_TRY(sw_model_check(model, __func__));
    return sw_model_finish(model, __func__);
}

const sw_gradient_totals *sw_gradients_totals(const sw_model *model)
{
    return &model->reduction.totals;
}

static sw_status check_finished(const sw_model *model, const char *call)
{
    if (!model->microbatches.is_open && model->microbatches.closed.microbatch_count == 0)
        return SW_OK;
    return SW_FAIL(SW_ERR_STATE, "%s: micro-batches are under way; call sw_gradients_finish", call);
}

sw_status sw_gradient_shard(sw_model *model, int param, sw_shard *shard, bool *present)
{
    SW_TRY(sw_model_check_param(shard && present ? model : NULL, param, __func__));
    SW_TRY(check_finished(model, __func__));
    *present = model->reduction.is_carried[param];
    *shard = sw_model_shard_in(model, param, (float *)model->reduction.window.memory,
                               model->gradient_is_whole);
    if (model->layout->params[param].frozen) *shard = (sw_shard){0};
    return SW_OK;
}

sw_status sw_gradient_set_present(sw_model *model, int param, bool present)
{
    SW_TRY(sw_model_check_param(model, param, __func__));
    SW_TRY(check_finished(model, __func__));
    const sw_param_info *info = &model->layout->params[param];
    if (model->reduction.is_carried[param] == present) return SW_OK;
    if (info->frozen) return SW_FAIL(SW_ERR_ARGUMENT, "%s: %s is frozen", __func__, info->name);
    if (model->reduction.is_open)
        return SW_FAIL(SW_ERR_STATE, "%s: there is no finished gradient; call sw_gradients_finish",
                       __func__);
    model->reduction.is_carried[param] = present;
    return SW_OK;
}

sw_status sw_gradients_clear(sw_model *model)
{
    SW_TRY(sw_model_check(model, __func__));
    SW_TRY(check_finished(model, __func__));
    sw_reduction *self = &model->reduction;
    self->tally = (sw_tally){0};
    self->totals = (sw_gradient_totals){0};
    sw_comm_lock(model->comm);
    memset(self->is_carried, 0, (size_t)model->layout->param_count);
    sw_reduction_open(model);
    sw_comm_unlock(model->comm);
    return SW_OK;
}

sw_status sw_gradients_release(sw_model *model)
{
    SW_TRY(sw_model_check(model, __func__));
    sw_reduction *self = &model->reduction;
    /* Once the round is open, other ranks' contributions may be on their way into the sum. */
    if (self->is_open)
        return SW_FAIL(SW_ERR_STATE, "%s: there is no finished gradient; call sw_gradients_finish",
                       __func__);
    memset(self->is_carried, 0, (size_t)model->layout->param_count);
    sw_window_discard(model->comm, &self->window);
    sw_window_discard(model->comm, &model->staging.window);
    return SW_OK;
}
