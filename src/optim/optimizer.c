/* An optimizer's life, its groups and its state. */
#include "optim/optimizer.h"

#include <math.h>

#include "base/config.h"
#include "base/memory.h"

static size_t slot_bytes(const sw_optimizer *self)
{
    return ((size_t)self->model->site.place.trainable.local_elems + 1) *
           sw_dtype_size(self->config.state_dtype);
}

static sw_status provide_slot(const sw_optimizer *self, void **slot)
{
    const sw_device *device = self->model->site.device;
    if (!*slot)
        *slot = (self->config.offloads_state ? device->alloc_pinned
                                             : device->alloc)(device, slot_bytes(self));
    return *slot ? SW_OK : SW_ERR_MEMORY;
}

static void free_slot(const sw_optimizer *self, void *slot)
{
    const sw_device *device = self->model->site.device;
    if (slot)
        (self->config.offloads_state ? device->free_pinned : device->free)(device, slot,
                                                                           slot_bytes(self));
}

static sw_status provide_slots(sw_optimizer *self, const sw_group_config *group)
{
    for (int slot = 0; slot < sw_group_slot_count(group); slot++)
        SW_TRY(provide_slot(self, &self->slots[slot]));
    bool defers_momentum = group->algorithm == SW_MUON && self->keeps_steps_whole;
    return defers_momentum ? provide_slot(self, &self->next_momentum) : SW_OK;
}

size_t sw_optimizer_give_slots(sw_optimizer *optimizer)
{
    optimizer->has_given_slots = true;
    return slot_bytes(optimizer);
}

static sw_status allocate(sw_optimizer *self)
{
    const sw_model *model = self->model;
    size_t param_count = (size_t)model->site.layout->param_count;
    self->tensors = sw_calloc(param_count, sizeof *self->tensors);
    self->has_group = sw_calloc(param_count, sizeof *self->has_group);
    if (!self->tensors || !self->has_group) return SW_ERR_MEMORY;
    for (size_t param = 0; param < param_count; param++) self->tensors[param].group = -1;
    return SW_OK;
}

sw_status sw_optimizer_create(sw_model *model, const sw_optimizer_config *config,
                              sw_optimizer **out)
{
    if (out) *out = NULL;
    if (!model || !out) return SW_FAIL(SW_ERR_ARGUMENT, "%s: an argument is NULL", __func__);
    sw_optimizer_config ours = SW_OPTIMIZER_CONFIG_INIT;
    SW_TRY(sw_config_read(&ours, config, "sw_optimizer_config"));
    SW_TRY(sw_optimizer_config_check(&ours));
    sw_optimizer *self = sw_calloc(1, sizeof *self);
    if (!self) return SW_ERR_MEMORY;
    *self = (sw_optimizer){.model = model, .config = ours, .progress = SW_OPTIMIZER_PROGRESS_INIT};
    if (ours.loss_scale > 0) self->progress.loss_scale = ours.loss_scale;
    self->keeps_steps_whole = sw_comm_survives_losses(model->site.comm);
    sw_status status = allocate(self);
    if (status == SW_OK)
        *out = self;
    else
        sw_optimizer_destroy(self);
    return status;
}

void sw_optimizer_destroy(sw_optimizer *optimizer)
{
    if (!optimizer) return;
    for (int slot = 0; slot < 2 && !optimizer->has_given_slots; slot++)
        free_slot(optimizer, optimizer->slots[slot]);
    free_slot(optimizer, optimizer->next_momentum);
    sw_lamb_destroy(optimizer->lamb);
    sw_muon_destroy(optimizer->muon);
    sw_free(optimizer->groups);
    sw_free(optimizer->tensors);
    sw_free(optimizer->has_group);
    sw_free(optimizer);
}

static sw_status read_group(const sw_optimizer *self, const sw_group_config *theirs,
                            const char *call, sw_group_config *ours)
{
    if (!self || !theirs) return SW_FAIL(SW_ERR_ARGUMENT, "%s: an argument is NULL", call);
    *ours = (sw_group_config){.struct_size = sizeof *ours};
    SW_TRY(sw_config_read(ours, theirs, "sw_group_config"));
    SW_TRY(sw_group_config_check(ours));
    if (self->config.schedule == SW_SCHEDULE_POLYNOMIAL && !(ours->lr > self->config.end_lr))
        return SW_FAIL(SW_ERR_ARGUMENT, "a polynomial schedule needs a rate above its last, %g",
                       self->config.end_lr);
    return SW_OK;
}

static sw_status enrol(sw_optimizer *self, const sw_group_config *config, int param)
{
    SW_TRY(sw_model_check_param(self->model, param, "sw_optimizer_add_group"));
    const sw_param_info *info = &self->model->site.layout->params[param];
    if (info->frozen) return SW_OK;
    if (self->has_group[param])
        return SW_FAIL(SW_ERR_ARGUMENT, "%s is in group %d already", info->name,
                       self->tensors[param].group);
    if (config->algorithm == SW_MUON && info->ndim != 2)
        return SW_FAIL(SW_ERR_ARGUMENT, "Muon takes only matrices, and %s has %d dimension%s",
                       info->name, info->ndim, info->ndim == 1 ? "" : "s");
    self->tensors[param].group = self->group_count;
    return SW_OK;
}

static sw_status enrol_all(sw_optimizer *self, const sw_group_config *config, const int *params,
                           int param_count)
{
    for (int i = 0; params && i < param_count; i++) SW_TRY(enrol(self, config, params[i]));
    for (int param = 0; !params && param < self->model->site.layout->param_count; param++)
        if (!self->has_group[param]) SW_TRY(enrol(self, config, param));
    SW_TRY(provide_slots(self, config));
    if (config->algorithm == SW_LAMB && !self->lamb)
        SW_TRY(sw_lamb_create(self->model, &self->lamb));
    if (config->algorithm == SW_MUON && !self->muon)
        SW_TRY(sw_muon_create(self->model, &self->muon));
    return sw_reserve(&self->groups, &self->group_capacity, (size_t)self->group_count + 1,
                      sizeof *config);
}

sw_status sw_optimizer_add_group(sw_optimizer *optimizer, const sw_group_config *config,
                                 const int *params, int param_count)
{
    sw_group_config ours;
    SW_TRY(read_group(optimizer, config, __func__, &ours));
    sw_status status = enrol_all(optimizer, &ours, params, param_count);
    for (int param = 0; param < optimizer->model->site.layout->param_count; param++) {
        sw_tensor_state *tensor = &optimizer->tensors[param];
        if (status != SW_OK && tensor->group == optimizer->group_count) tensor->group = -1;
        optimizer->has_group[param] = tensor->group >= 0;
    }
    if (status == SW_OK) optimizer->groups[optimizer->group_count++] = ours;
    return status;
}

static sw_status check_group(const sw_optimizer *optimizer, int group, const char *call)
{
    if (optimizer && group >= 0 && group < optimizer->group_count) return SW_OK;
    return SW_FAIL(SW_ERR_ARGUMENT, "%s: there is no group %d", call, group);
}

sw_status sw_optimizer_set_group(sw_optimizer *optimizer, int group, const sw_group_config *config)
{
    sw_group_config ours;
    SW_TRY(check_group(optimizer, group, __func__));
    SW_TRY(read_group(optimizer, config, __func__, &ours));
    if (ours.algorithm != optimizer->groups[group].algorithm)
        return SW_FAIL(SW_ERR_ARGUMENT, "%s: a group keeps its algorithm", __func__);
    SW_TRY(provide_slots(optimizer, &ours));
    optimizer->groups[group] = ours;
    return SW_OK;
}

sw_status sw_optimizer_get_group(const sw_optimizer *optimizer, int group, sw_group_config *config)
{
    SW_TRY(check_group(optimizer, group, __func__));
    sw_config_write(config, &optimizer->groups[group]);
    return SW_OK;
}

int sw_optimizer_group_count(const sw_optimizer *optimizer)
{
    return optimizer->group_count;
}

sw_status sw_optimizer_set_ema(sw_optimizer *optimizer, sw_model *average, double decay)
{
    if (!optimizer) return SW_FAIL(SW_ERR_ARGUMENT, "%s: optimizer is NULL", __func__);
    if (average) SW_TRY(sw_model_check_average(average, optimizer->model, decay, __func__));
    optimizer->average = average;
    optimizer->average_decay = average ? decay : 0;
    return SW_OK;
}

double sw_optimizer_loss_scale(const sw_optimizer *optimizer)
{
    return optimizer->progress.loss_scale;
}

static sw_status check_param(const sw_optimizer *optimizer, int param, const char *call)
{
    if (!optimizer) return SW_FAIL(SW_ERR_ARGUMENT, "%s: optimizer is NULL", call);
    return sw_model_check_param(optimizer->model, param, call);
}

static void show_slot(const sw_optimizer *self, int param, int slot, sw_param_state *state)
{
    const sw_site *site = &self->model->site;
    sw_range range = sw_param_in_shard(&site->place, param, site->topology.mesh.shard_index);
    int64_t offset = sw_buffer_offset(&site->place.trainable, site->layout->params[param].unit,
                                      range.start, false);
    state->slots[slot] = sw_store_shard(&self->model->store, param);
    bool is_wide = self->config.state_dtype == SW_F32;
    state->slots[slot].data = is_wide ? (float *)self->slots[slot] + offset : NULL;
    state->halves[slot] = is_wide ? NULL : (uint16_t *)self->slots[slot] + offset;
}

sw_status sw_optimizer_get_state(const sw_optimizer *optimizer, int param, sw_param_state *state)
{
    SW_TRY(check_param(optimizer, param, __func__));
    sw_param_state ours = SW_PARAM_STATE_INIT;
    ours.group = optimizer->tensors[param].group;
    ours.step_count = optimizer->tensors[param].step_count;
    if (ours.group >= 0) ours.slot_count = sw_group_slot_count(&optimizer->groups[ours.group]);
    if (optimizer->config.state_dtype != SW_F32 && state && state->struct_size < sizeof ours)
        return SW_FAIL(SW_ERR_UNSUPPORTED,
                       "%s: the slots are bf16, and this sw_param_state has no `halves`; build "
                       "with the library's headers",
                       __func__);
    for (int slot = 0; slot < ours.slot_count; slot++) show_slot(optimizer, param, slot, &ours);
    sw_config_write(state, &ours);
    return SW_OK;
}

sw_status sw_optimizer_set_step_count(sw_optimizer *optimizer, int param, int64_t count)
{
    SW_TRY(check_param(optimizer, param, __func__));
    if (count < 0) return SW_FAIL(SW_ERR_ARGUMENT, "%s: the count is negative", __func__);
    optimizer->tensors[param].step_count = count;
    return SW_OK;
}

void sw_optimizer_get_progress(const sw_optimizer *optimizer, sw_optimizer_progress *progress)
{
    sw_config_write(progress, &optimizer->progress);
}

sw_status sw_optimizer_set_progress(sw_optimizer *optimizer, const sw_optimizer_progress *progress)
{
    if (!optimizer || !progress)
        return SW_FAIL(SW_ERR_ARGUMENT, "%s: an argument is NULL", __func__);
    sw_optimizer_progress ours = optimizer->progress;
    SW_TRY(sw_config_read(&ours, progress, "sw_optimizer_progress"));
    if (optimizer->config.loss_scale == 0) ours.loss_scale = 1;
    if (ours.steps_taken < 0 || ours.steps_since_scale_change < 0 || !isfinite(ours.loss_scale) ||
        ours.loss_scale <= 0)
        return SW_FAIL(SW_ERR_ARGUMENT, "%s: a count is negative, or the loss scale is not above 0",
                       __func__);
    optimizer->progress = ours;
    return SW_OK;
}
