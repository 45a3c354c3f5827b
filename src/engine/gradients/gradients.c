/* The end of a round, and the finished gradient. See the note in reduction.h. */
#include <string.h>
#include <xxhash.h>

#include "engine/model.h"

/* What the ranks add up at the end of a round. */
typedef struct report {
    sw_tally tally;
    sw_consensus carried, used;
    int64_t broken_id; /* of another model, whose vote is to restart; or 0 */
} report;

static void add_tally(sw_tally *mine, const sw_tally *theirs)
{
    sw_exact_sum_merge(&mine->loss, &theirs->loss);
    mine->label_count += theirs->label_count;
    mine->microbatch_count += theirs->microbatch_count;
}

static void merge_reports(void *ours, const void *other, size_t size_bytes)
{
    (void)size_bytes;
    report *mine = ours;
    const report *theirs = other;
    add_tally(&mine->tally, &theirs->tally);
    sw_consensus_merge(&mine->carried, &theirs->carried);
    sw_consensus_merge(&mine->used, &theirs->used);
    mine->broken_id = sw_max(mine->broken_id, theirs->broken_id);
}

static sw_status name_cleared_gradient(const sw_site *site, sw_call call, sw_bytes is_carried)
{
    SW_TRY(sw_exchange(site->comm, call, is_carried, false));
    const bool *first = sw_exchanged(site->comm, 0).data;
    for (int rank = 1; rank < sw_comm_size(site->comm); rank++)
        for (size_t param = 0; param < is_carried.size; param++)
            if (((const bool *)sw_exchanged(site->comm, rank).data)[param] != first[param])
                return sw_comm_abort(
                    site->comm, SW_FAIL(SW_ERR_MISMATCH,
                                        "%s: rank %d cleared the gradient of %s, rank %d kept it",
                                        call.name, first[param] ? rank : 0,
                                        site->layout->params[param].name, first[param] ? 0 : rank));
    return SW_OK;
}

static sw_status add_up_tallies(sw_model *model, sw_call call, report *all)
{
    sw_microbatches *self = &model->microbatches;
    sw_bytes is_carried = {model->reduction.sum.is_carried,
                           (size_t)model->site.layout->param_count};
    *all = (report){self->closed,
                    {XXH3_64bits(is_carried.data, is_carried.size), 0},
                    {sw_sum_digest_of_used(&model->reduction.sum), 0},
                    sw_model_find_broken_vote(model)};
    self->closed = (sw_tally){0};
    self->is_last = false;
    SW_TRY(sw_combine(model->site.comm, call, all, sizeof *all, merge_reports));
    if (all->carried.differences) return name_cleared_gradient(&model->site, call, is_carried);
    add_tally(&self->finished, &all->tally);
    self->totals =
        (sw_gradient_totals){sw_exact_sum_value(&self->finished.loss), self->finished.label_count,
                             self->finished.microbatch_count};
    return SW_OK;
}

static sw_status run_locked(sw_status (*stage)(sw_reduction *, const char *), sw_model *model,
                            const char *call)
{
    sw_comm_lock(model->site.comm);
    sw_status status = stage(&model->reduction, call);
    sw_comm_unlock(model->site.comm);
    return status;
}

sw_status sw_model_finish(sw_model *model, const char *name)
{
    if (model->microbatches.is_open)
        return SW_FAIL(SW_ERR_STATE, "%s: a micro-batch is open; call sw_microbatch_end", name);
    report all;
    sw_comm_settle(model->site.comm);
    SW_TRY(run_locked(sw_reduction_await_team, model, name));
    SW_TRY(add_up_tallies(model, sw_model_call(model, name), &all));
    if (all.tally.microbatch_count == 0) return SW_OK;
    if (all.broken_id > 0)
        SW_TRY(sw_model_restart_vote(model->site.comm, sw_model_call(model, name),
                                     (int)all.broken_id));
    sw_comm_lock(model->site.comm);
    sw_status status = sw_reduction_end_round(&model->reduction, name, !all.used.differences);
    sw_comm_unlock(model->site.comm);
    SW_TRY(status);
    /* No barrier has said that the inbox is free, and the next round may put into it. */
    bool has_inbox_in_use = model->reduction.all_reduce.teams.is_on_clique;
    return has_inbox_in_use ? sw_comm_catch_up(model->site.comm, name) : SW_OK;
}

sw_status sw_microbatch_flush(sw_model *model)
{
    SW_TRY(sw_model_check(model, __func__));
    if (model->site.device->is_host || model->site.team.count == 1) return SW_OK;
    sw_comm_settle(model->site.comm);
    return run_locked(sw_reduction_flush, model, __func__);
}

sw_status sw_gradients_finish(sw_model *model)
{
    SW_TRY(sw_model_check(model, __func__));
    return sw_model_finish(model, __func__);
}

const sw_gradient_totals *sw_gradients_totals(const sw_model *model)
{
    return &model->microbatches.totals;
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
    *present = model->reduction.sum.is_carried[param];
    *shard = sw_sum_shard(&model->reduction.sum, param);
    if (model->site.layout->params[param].frozen) *shard = (sw_shard){0};
    return SW_OK;
}

sw_status sw_gradient_set_present(sw_model *model, int param, bool present)
{
    SW_TRY(sw_model_check_param(model, param, __func__));
    SW_TRY(check_finished(model, __func__));
    const sw_param_info *info = &model->site.layout->params[param];
    if (model->reduction.sum.is_carried[param] == present) return SW_OK;
    if (info->frozen) return SW_FAIL(SW_ERR_ARGUMENT, "%s: %s is frozen", __func__, info->name);
    if (model->reduction.progress.is_open)
        return SW_FAIL(SW_ERR_STATE, "%s: there is no finished gradient; call sw_gradients_finish",
                       __func__);
    model->reduction.sum.is_carried[param] = present;
    return SW_OK;
}

sw_status sw_gradients_clear(sw_model *model)
{
    SW_TRY(sw_model_check(model, __func__));
    SW_TRY(check_finished(model, __func__));
    model->microbatches.finished = (sw_tally){0};
    model->microbatches.totals = (sw_gradient_totals){0};
    sw_comm_lock(model->site.comm);
    memset(model->reduction.sum.is_carried, 0, (size_t)model->site.layout->param_count);
    sw_reduction_begin_round(&model->reduction);
    sw_comm_unlock(model->site.comm);
    return SW_OK;
}

sw_status sw_gradients_release(sw_model *model)
{
    SW_TRY(sw_model_check(model, __func__));
    sw_reduction *self = &model->reduction;
    /* Once the round is open, other ranks' contributions may be on their way into the sum. */
    if (self->progress.is_open)
        return SW_FAIL(SW_ERR_STATE, "%s: there is no finished gradient; call sw_gradients_finish",
                       __func__);
    memset(self->sum.is_carried, 0, (size_t)model->site.layout->param_count);
    sw_sum_discard(&self->sum);
    sw_window_discard(model->site.comm, &self->staging.window);
    return SW_OK;
}
