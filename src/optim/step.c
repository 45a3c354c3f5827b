/* Note on losses. A step first works out its rules, with every collective that it needs, and
 * changes nothing that lasts. Once the shard group has begun the write, the rest can't fail. So a
 * step that fails leaves this rank as it was. That takes a little more work from LAMB and a slot
 * more from Muon, which they do only where the communicator survives losses.
 *
 * A rank may fail to begin a write that others of its group have made, and it can't tell: they may
 * as well have failed before they knew the norm. But none writes before all have their rules, so it
 * can offer a backup both states. A skipped step makes an empty write for this reason. */
#include <float.h>
#include <math.h>
#include <string.h>
#include <xxhash.h>

#include "base/config.h"
#include "optim/optimizer.h"

/* torch.nn.utils.clip_grad_norm_ adds it to the norm, and apex doesn't. */
#define CLIP_EPS 1e-6

sw_update_buffers sw_span_buffers(const sw_optimizer *optimizer, const sw_span *span)
{
    const sw_model *model = optimizer->model;
    const sw_tensor_state *tensor = &optimizer->tensors[span->param];
    int64_t start = span->range.start;
    sw_update_buffers buffers = {.weights = sw_store_at(&model->store, span->unit, start)};
    if (optimizer->average)
        buffers.average = sw_store_at(&optimizer->average->store, span->unit, start);
    if (!tensor->is_updated) return buffers;
    int slot_count = sw_group_slot_count(&optimizer->groups[tensor->group]);
    int64_t offset = sw_buffer_offset(&model->site.place.trainable, span->unit, start, false);
    buffers.gradient = sw_sum_at(&model->reduction.sum, span->unit, start);
    sw_moments all = {.first = slot_count > 0 ? optimizer->slots[0] : NULL,
                      .second = slot_count > 1 ? optimizer->slots[1] : NULL,
                      .dtype = optimizer->config.state_dtype,
                      .random = tensor->random};
    int64_t in_tensor = start - model->site.place.param_positions[span->param];
    buffers.moments = sw_moments_at(all, offset);
    buffers.moments.first_block = (uint32_t)(in_tensor / SW_BLOCK_ELEMS);
    return buffers;
}

void sw_optimizer_run_bulk(sw_optimizer *optimizer, sw_bulk_kernel kernel, sw_task_fn add_span)
{
    optimizer->bulk.device = optimizer->model->site.device;
    optimizer->bulk.kernel = kernel;
    sw_store_run_spans(&optimizer->model->store, add_span, optimizer);
    sw_bulk_flush(&optimizer->bulk);
}

static void update_span(void *context, int64_t task, int worker)
{
    (void)worker;
    sw_optimizer *self = context;
    const sw_span *span = &self->model->store.spans[task];
    if (self->average_skips_frozen && self->model->site.layout->params[span->param].frozen) return;
    if (self->average && sw_average_masterless(self->average, self->model, span)) return;
    const sw_tensor_state *tensor = &self->tensors[span->param];
    sw_update_buffers buffers = sw_span_buffers(self, span);
    if (tensor->is_updated && self->groups[tensor->group].algorithm == SW_MUON) {
        sw_muon_keep_momentum(self, span);
        buffers.moments.first = NULL;
    }
    if (tensor->is_updated || self->average)
        sw_bulk_add(&self->bulk,
                    &(sw_bulk_piece){tensor->rule, buffers, sw_range_size(span->range), NULL});
}

static double scheduled_lr(const sw_optimizer *self, int group)
{
    return sw_schedule_lr(&self->config, self->groups[group].lr, self->progress.steps_taken);
}

/* By name, as a checkpoint knows the tensor. */
static sw_random rounding_sequence(const sw_optimizer *self, int param)
{
    const char *name = self->model->site.layout->params[param].name;
    return sw_random_parent(self->config.seed, SW_RANDOM_MOMENTS, XXH3_64bits(name, strlen(name)),
                            (uint64_t)self->tensors[param].next_step_count);
}

static void make_rules(sw_optimizer *self, double gradient_factor)
{
    for (int param = 0; param < self->model->site.layout->param_count; param++) {
        sw_tensor_state *tensor = &self->tensors[param];
        tensor->is_updated = tensor->group >= 0 && sw_model_has_gradient(self->model, param);
        tensor->next_step_count = tensor->step_count;
        if (tensor->group < 0) continue;
        const sw_group_config *group = &self->groups[tensor->group];
        tensor->next_step_count += tensor->is_updated || group->shared_step_count;
        if (!tensor->is_updated) continue;
        tensor->rule = sw_group_rule(group, scheduled_lr(self, tensor->group),
                                     tensor->next_step_count, gradient_factor);
        tensor->rule.defers_moments = group->algorithm == SW_LAMB && self->keeps_steps_whole;
        if (self->config.state_dtype != SW_F32) tensor->random = rounding_sequence(self, param);
    }
}

static double clip_factor(const sw_optimizer *self, double norm)
{
    double limit = self->config.max_grad_norm, padded = self->lamb ? norm : norm + CLIP_EPS;
    return limit > 0 && padded > limit ? limit / padded : 1;
}

static sw_status prepare(sw_optimizer *self, sw_call call, double gradient_factor)
{
    make_rules(self, gradient_factor);
    if (self->lamb) SW_TRY(sw_lamb_prepare(self, call));
    return self->muon ? sw_muon_prepare(self, call) : SW_OK;
}

static void move_loss_scale(sw_optimizer *self, bool overflowed)
{
    sw_optimizer_progress *progress = &self->progress;
    if (overflowed) {
        progress->loss_scale = fmax(progress->loss_scale * self->config.scale_backoff, FLT_MIN);
        progress->steps_since_scale_change = 0;
    } else if (++progress->steps_since_scale_change >= self->config.scale_growth_interval) {
        double grown = progress->loss_scale * self->config.scale_growth;
        if (grown <= FLT_MAX) progress->loss_scale = grown;
        progress->steps_since_scale_change = 0;
    }
}

static void update_tensors(sw_optimizer *self)
{
    sw_model *model = self->model;
    for (int param = 0; param < model->site.layout->param_count; param++) {
        sw_tensor_state *tensor = &self->tensors[param];
        tensor->step_count = tensor->next_step_count;
        tensor->rule.average_keep = (float)self->average_decay;
        tensor->rule.average_gain = (float)(1 - self->average_decay);
        if (tensor->is_updated) sw_write_mark(&model->writes, param, true);
        if (self->average) sw_write_mark(&self->average->writes, param, true);
    }
    sw_optimizer_run_bulk(self, SW_BULK_UPDATE, update_span);
}

void sw_optimizer_roll_forward(sw_optimizer *optimizer)
{
    const sw_step_result *step = &optimizer->step;
    if (step->applied) update_tensors(optimizer);
    if ((step->applied || step->overflow) && optimizer->config.loss_scale > 0)
        move_loss_scale(optimizer, step->overflow);
    optimizer->progress.steps_taken++;
    optimizer->may_be_behind = false;
}

static sw_status write_step(sw_optimizer *self, const char *call)
{
    sw_model *model = self->model;
    const sw_mesh *mesh = sw_model_mesh(model);
    self->may_be_behind =
        self->keeps_steps_whole && mesh->shard_count > 1 && mesh->replicate_count > 1;
    SW_TRY(sw_write_begin(&model->writes, call));
    sw_status status = self->average ? sw_write_begin(&self->average->writes, call) : SW_OK;
    if (status == SW_OK) sw_optimizer_roll_forward(self);
    if (status == SW_OK && self->average) sw_write_end(&self->average->writes);
    sw_write_end(&model->writes);
    return status;
}

static sw_status check_can_step(const sw_optimizer *self, const char *call)
{
    if (!self) return SW_FAIL(SW_ERR_ARGUMENT, "%s: optimizer is NULL", call);
    if (self->group_count == 0)
        return SW_FAIL(SW_ERR_STATE, "%s: there are no groups; call sw_optimizer_add_group", call);
    if (self->has_given_slots)
        return SW_FAIL(SW_ERR_STATE, "%s: the optimizer's state has gone to a backup", call);
    SW_TRY(sw_write_check(self->model, call));
    return self->average ? sw_write_check(self->average, call) : SW_OK;
}

sw_status sw_optimizer_step(sw_optimizer *optimizer, sw_step_result *result)
{
    SW_TRY(check_can_step(optimizer, __func__));
    sw_model *model = optimizer->model;
    sw_call call = sw_model_call(model, __func__);
    double norm;
    SW_TRY(sw_model_finish(model, __func__));
    sw_consensus settings = {sw_optimizer_digest(optimizer), 0};
    SW_TRY(sw_model_gradient_norm(model, __func__, optimizer->has_group, &settings, &norm));
    if (settings.differences) return sw_optimizer_name_difference(optimizer, call);

    const sw_gradient_totals *totals = sw_gradients_totals(model);
    sw_averaging averaging = optimizer->config.averaging;
    double labels = (double)sw_max(totals->label_count, 1);
    double divisor = optimizer->progress.loss_scale * (averaging == SW_AVERAGE_LABELS ? labels : 1);
    bool has_work = totals->label_count > 0 || averaging == SW_AVERAGE_UNCOUNTED;
    sw_step_result ours = {.struct_size = sizeof ours,
                           .step = optimizer->progress.steps_taken + 1,
                           .loss = totals->label_count > 0 ? totals->loss_sum / labels : 0,
                           .label_count = totals->label_count,
                           .grad_norm = has_work ? norm / divisor : 0,
                           .lr = scheduled_lr(optimizer, 0),
                           .loss_scale = optimizer->progress.loss_scale,
                           .applied = has_work && isfinite(norm),
                           .overflow = has_work && !isfinite(norm)};
    optimizer->step = ours;
    if (ours.applied)
        SW_TRY(prepare(optimizer, call, clip_factor(optimizer, ours.grad_norm) / divisor));
    if (ours.applied || optimizer->keeps_steps_whole)
        SW_TRY(write_step(optimizer, __func__));
    else
        sw_optimizer_roll_forward(optimizer);
    sw_config_write(result, &ours);
    return optimizer->config.keeps_gradient ? SW_OK : sw_gradients_clear(model);
}
