#include <string.h>

#include "base/clock.h"
#include "base/memory.h"
#include "engine/model.h"

sw_status sw_microbatches_init(sw_model *model)
{
    sw_microbatches *self = &model->microbatches;
    self->units = sw_calloc((size_t)model->site.layout->unit_count, sizeof *self->units);
    self->is_used = sw_calloc((size_t)model->site.layout->param_count, sizeof(bool));
    self->flags = sw_calloc((size_t)model->site.place.most_unit_params, sizeof(bool));
    return self->units && self->is_used && self->flags ? SW_OK : SW_ERR_MEMORY;
}

void sw_microbatches_free(sw_microbatches *microbatches)
{
    sw_free(microbatches->units);
    sw_free(microbatches->is_used);
    sw_free(microbatches->flags);
}

static sw_status check_open(const sw_model *model, const char *call)
{
    if (model->microbatches.is_open) return SW_OK;
    return SW_FAIL(SW_ERR_STATE, "%s: no micro-batch is open; call sw_microbatch_begin", call);
}

int64_t sw_microbatch_index(const sw_model *model, int64_t number)
{
    const sw_site *site = &model->site;
    const sw_topology *topology = &site->topology;
    if (number < 0) return -1;
    if (topology->dealt_count == 0) return number * topology->hosts.rank_count + site->rank;
    if (number >= topology->dealt_count) return -1;
    return (int64_t)(site->rank / site->team.count) * topology->sum_group +
           number * site->team.count + site->rank % site->team.count;
}

sw_status sw_microbatch_mark_last(sw_model *model)
{
    SW_TRY(sw_model_check(model, __func__));
    SW_TRY(check_open(model, __func__));
    model->microbatches.is_last = true;
    return SW_OK;
}

/* Where it is of no use, it would only make ranks with different counts disagree sooner. */
static bool announces_last(const sw_model *model)
{
    return model->microbatches.is_last && sw_all_reduce_is_needed(&model->site.topology);
}

sw_status sw_microbatch_begin(sw_model *model)
{
    SW_TRY(sw_model_check(model, __func__));
    sw_microbatches *self = &model->microbatches;
    if (self->is_open) return SW_FAIL(SW_ERR_STATE, "%s: one is open already", __func__);
    if (self->is_last)
        return SW_FAIL(SW_ERR_STATE, "%s: the one before was marked as the last", __func__);
    if (sw_microbatch_index(model, self->closed.microbatch_count) < 0)
        return SW_FAIL(SW_ERR_STATE, "%s: that would be more than microbatches_per_step", __func__);
    sw_comm_settle(model->site.comm);
    sw_comm_lock(model->site.comm);
    sw_reduction_begin_round(&model->reduction);
    sw_status status = sw_comm_status(model->site.comm, __func__);
    sw_comm_unlock(model->site.comm);
    SW_TRY(status);
    memset(self->units, 0, (size_t)model->site.layout->unit_count * sizeof *self->units);
    memset(self->is_used, 0, (size_t)model->site.layout->param_count);
    self->is_open = true;
    return SW_OK;
}

/* It never waits for that: a unit that is staged meanwhile has the same bits. */
static bool may_write_all_shards(const sw_model *model)
{
    const sw_site *site = &model->site;
    if (site->team.count == 1) return true;
    if (!model->reduction.sum.is_pooled || site->rank != 0 ||
        sw_site_vote_kind(site, site->team) != SW_VOTE_NEVER)
        return false;
    sw_comm_lock(site->comm);
    bool is_open = sw_direct_is_open_everywhere(&model->reduction.direct);
    sw_comm_unlock(site->comm);
    return is_open;
}

/* A team's first micro-batch goes straight into the sum, where its rank reaches all of that. */
static bool can_write_in_place(const sw_model *model, int unit)
{
    const sw_unit_place *place = &model->site.place.units[unit];
    if (model->microbatches.closed.microbatch_count > 0 || !may_write_all_shards(model))
        return false;
    for (int i = 0; i < place->param_count; i++)
        if (model->reduction.sum.is_carried[place->params[i]]) return false;
    return true;
}

/* It stands where the unit's addition would, which takes no time. */
static void trace_in_place(sw_comm *comm, int64_t elem_count)
{
    if (elem_count == 0 || !sw_comm_traces(comm)) return;
    sw_comm_lock(comm);
    sw_comm_trace(comm, (sw_traced){.track = SW_TRACK_UNITS,
                                    .name = "gradient in place",
                                    .start_s = sw_now_s(),
                                    .size_bytes = elem_count * (int64_t)sizeof(float)});
    sw_comm_unlock(comm);
}

static sw_status start_contribution(sw_model *model, int unit, const char *call)
{
    sw_contribution *contribution = &model->microbatches.units[unit];
    int64_t elem_count = model->site.place.trainable.units[unit].elem_count;
    if (elem_count == 0 || can_write_in_place(model, unit)) {
        trace_in_place(model->site.comm, elem_count);
        contribution->offset = SW_NOT_STAGED;
        contribution->gradient = sw_sum_at(&model->reduction.sum, unit, 0);
        return SW_OK;
    }
    sw_comm_settle(model->site.comm);
    sw_comm_lock(model->site.comm);
    sw_status status = sw_reduction_stage(&model->reduction, unit, call, &contribution->offset,
                                          &contribution->gradient);
    sw_comm_unlock(model->site.comm);
    return status;
}

sw_status sw_param_gradient(sw_model *model, int param, float **gradient, bool *fresh)
{
    SW_TRY(sw_model_check_param(gradient ? model : NULL, param, __func__));
    SW_TRY(check_open(model, __func__));
    sw_microbatches *self = &model->microbatches;
    const sw_param_info *info = &model->site.layout->params[param];
    sw_contribution *contribution = &self->units[info->unit];
    if (info->frozen) return SW_FAIL(SW_ERR_ARGUMENT, "%s: %s is frozen", __func__, info->name);
    if (contribution->was_handed_over)
        return SW_FAIL(SW_ERR_STATE,
                       "%s: the gradient of %s has been handed over with its unit; begin all "
                       "forward brackets of a micro-batch before their backward ones end",
                       __func__, info->name);
    if (!contribution->gradient) SW_TRY(start_contribution(model, info->unit, __func__));

    *gradient = contribution->gradient + model->site.place.trainable.param_positions[param];
    if (fresh)
        *fresh = !self->is_used[param];
    else if (!self->is_used[param])
        model->site.device->zero(model->site.device, *gradient,
                                 (size_t)info->elem_count * sizeof(float));
    self->is_used[param] = true;
    return SW_OK;
}

/* Even a unit with no gradient is announced, so that higher micro-batches needn't wait for it. */
static void hand_over(sw_model *model, int unit)
{
    sw_microbatches *self = &model->microbatches;
    sw_contribution *contribution = &self->units[unit];
    const sw_unit_place *place = &model->site.place.units[unit];
    if (contribution->was_handed_over || !place->is_trainable) return;
    contribution->was_handed_over = true;
    for (int i = 0; i < place->param_count; i++) self->flags[i] = self->is_used[place->params[i]];

    sw_comm_lock(model->site.comm);
    sw_reduction_contribute(&model->reduction, unit,
                            contribution->gradient ? contribution->offset : SW_NOT_STAGED,
                            self->flags, announces_last(model));
    sw_comm_unlock(model->site.comm);
}

void sw_microbatch_note_forward(sw_model *model, int unit)
{
    model->microbatches.units[unit].forward_count++;
}

void sw_microbatch_note_backward(sw_model *model, int unit)
{
    sw_contribution *contribution = &model->microbatches.units[unit];
    if (model->microbatches.is_open &&
        ++contribution->backward_count == contribution->forward_count &&
        model->brackets[unit].reader_count == 0)
        hand_over(model, unit);
}

sw_status sw_unit_submit(sw_model *model, int unit)
{
    SW_TRY(sw_model_check_unit(model, unit, __func__));
    SW_TRY(check_open(model, __func__));
    hand_over(model, unit);
    return SW_OK;
}

sw_status sw_microbatch_end(sw_model *model, double loss_sum, int64_t label_count)
{
    SW_TRY(sw_model_check(model, __func__));
    SW_TRY(check_open(model, __func__));
    if (label_count < 0) return SW_FAIL(SW_ERR_ARGUMENT, "%s: label_count is negative", __func__);
    sw_microbatches *self = &model->microbatches;
    for (int unit = model->site.layout->unit_count - 1; unit >= 0; unit--)
        if (self->units[unit].gradient) hand_over(model, unit);
    self->is_open = false;
    sw_exact_sum_add(&self->closed.loss, loss_sum);
    self->closed.label_count += label_count;
    self->closed.microbatch_count++;

    sw_comm_lock(model->site.comm);
    sw_reduction_close_microbatch(&model->reduction, announces_last(model));
    sw_status status = sw_comm_status(model->site.comm, __func__);
    sw_comm_unlock(model->site.comm);
    return status;
}
