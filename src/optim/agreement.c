/* Ranks that step with different settings would train different models without a word, so each
 * step compares them. */
#include <stdio.h>
#include <xxhash.h>

#include "optim/optimizer.h"

typedef struct setting {
    const char *name;
    double value;
} setting;

/* Either hashes the settings, or compares them one by one. */
typedef struct visitor {
    sw_comm *comm; /* NULL to hash */
    sw_call call;
    uint64_t digest;
} visitor;

static sw_status visit(visitor *self, const char *owner, const setting *settings, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        self->digest = XXH3_64bits_withSeed(&settings[i].value, sizeof(double), self->digest);
        if (!self->comm) continue;
        char what[256], value[32];
        snprintf(what, sizeof what, "%s of %s", settings[i].name, owner);
        snprintf(value, sizeof value, "%.15g", settings[i].value);
        SW_TRY(sw_check_same(self->comm, self->call, what, value));
    }
    return SW_OK;
}

static sw_status visit_group(visitor *self, int number, const sw_group_config *group)
{
    char owner[32] = "";
    if (self->comm) snprintf(owner, sizeof owner, "group %d", number);
    const setting settings[] = {{"algorithm", group->algorithm},
                                {"lr", group->lr},
                                {"weight_decay", group->weight_decay},
                                {"beta1", group->beta1},
                                {"beta2", group->beta2},
                                {"eps", group->eps},
                                {"momentum", group->momentum},
                                {"dampening", group->dampening},
                                {"nesterov", group->nesterov},
                                {"coupled_decay", group->coupled_decay},
                                {"no_bias_correction", group->no_bias_correction},
                                {"no_grad_averaging", group->no_grad_averaging},
                                {"always_adapt", group->always_adapt},
                                {"shared_step_count", group->shared_step_count},
                                {"matches_adamw_rms", group->matches_adamw_rms}};
    return visit(self, owner, settings, SW_COUNT_OF(settings));
}

static sw_status visit_all(visitor *self, const sw_optimizer *optimizer)
{
    const sw_optimizer_config *config = &optimizer->config;
    const setting settings[] = {
        {"the number of groups", optimizer->group_count},
        {"averaging", config->averaging},
        {"max_grad_norm", config->max_grad_norm},
        {"schedule", config->schedule},
        {"warmup_steps", (double)config->warmup_steps},
        {"total_steps", (double)config->total_steps},
        {"power", config->power},
        {"end_lr", config->end_lr},
        {"min_lr_ratio", config->min_lr_ratio},
        {"decay_steps", (double)config->decay_steps},
        {"state_dtype", config->state_dtype},
        {"the upper half of seed", (double)(config->seed >> 32)},
        {"seed", (uint32_t)config->seed},
        {"scale_growth", config->scale_growth},
        {"scale_backoff", config->scale_backoff},
        {"scale_growth_interval", (double)config->scale_growth_interval},
        {"steps_taken", (double)optimizer->progress.steps_taken},
        {"loss_scale", optimizer->progress.loss_scale},
        {"the EMA decay", optimizer->average ? optimizer->average_decay : -1}};
    SW_TRY(visit(self, "the optimizer", settings, SW_COUNT_OF(settings)));
    for (int group = 0; group < optimizer->group_count; group++)
        SW_TRY(visit_group(self, group, &optimizer->groups[group]));
    const sw_layout *layout = optimizer->model->site.layout;
    for (int param = 0; param < layout->param_count; param++) {
        const sw_tensor_state *tensor = &optimizer->tensors[param];
        const setting own[] = {{"the group", tensor->group},
                               {"the step count", (double)tensor->step_count}};
        SW_TRY(visit(self, layout->params[param].name, own, SW_COUNT_OF(own)));
    }
    return SW_OK;
}

uint64_t sw_optimizer_digest(const sw_optimizer *optimizer)
{
    visitor hasher = {0};
    (void)visit_all(&hasher, optimizer); /* only comparing can fail */
    return hasher.digest;
}

sw_status sw_optimizer_name_difference(const sw_optimizer *optimizer, sw_call call)
{
    sw_comm *comm = optimizer->model->site.comm;
    SW_TRY(visit_all(&(visitor){comm, call, 0}, optimizer));
    return SW_FAIL(SW_ERR_MISMATCH, "%s: a setting differs among ranks in its last digits",
                   call.name);
}
