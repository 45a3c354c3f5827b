/* Settings: which are valid, and the constants of an update that follow from them. */
#include <math.h>

#include "base/config.h"
#include "base/maths.h"
#include "optim/optimizer.h"

#define PI 3.14159265358979323846

static sw_status check_range(const char *name, double value, double least, double limit)
{
    if (value >= least && value < limit) return SW_OK;
    if (isinf(limit))
        return SW_FAIL(SW_ERR_ARGUMENT, "%s must be finite and at least %g, not %g", name, least,
                       value);
    return SW_FAIL(SW_ERR_ARGUMENT, "%s must be at least %g and below %g, not %g", name, least,
                   limit, value);
}

sw_status sw_optimizer_config_check(const sw_optimizer_config *config)
{
    SW_TRY(check_range("averaging", config->averaging, 0, SW_AVERAGE_UNCOUNTED + 1));
    if (config->state_dtype != SW_F32 && config->state_dtype != SW_BF16)
        return SW_FAIL(SW_ERR_ARGUMENT, "state_dtype must be SW_F32 or SW_BF16");
    SW_TRY(check_range("schedule", config->schedule, 0, SW_SCHEDULE_WSD + 1));
    SW_TRY(check_range("max_grad_norm", config->max_grad_norm, 0, INFINITY));
    SW_TRY(check_range("warmup_steps", (double)config->warmup_steps, 0, INFINITY));
    SW_TRY(check_range("total_steps", (double)config->total_steps,
                       config->schedule != SW_SCHEDULE_CONSTANT, INFINITY));
    SW_TRY(check_range("power", config->power, 0, INFINITY));
    SW_TRY(check_range("end_lr", config->end_lr, 0, INFINITY));
    SW_TRY(check_range("min_lr_ratio", config->min_lr_ratio, 0, 1));
    SW_TRY(check_range("decay_steps", (double)config->decay_steps, 0, INFINITY));
    SW_TRY(check_range("loss_scale", config->loss_scale, 0, INFINITY));
    SW_TRY(check_range("scale_growth", config->scale_growth, 1, INFINITY));
    SW_TRY(check_range("scale_backoff", config->scale_backoff, 0x1p-32, 1));
    return check_range("scale_growth_interval", (double)config->scale_growth_interval, 1, INFINITY);
}

sw_status sw_group_config_check(const sw_group_config *config)
{
    SW_TRY(check_range("algorithm", config->algorithm, 0, SW_MUON + 1));
    SW_TRY(check_range("lr", config->lr, 0, INFINITY));
    SW_TRY(check_range("weight_decay", config->weight_decay, 0, INFINITY));
    SW_TRY(check_range("beta1", config->beta1, 0, 1));
    SW_TRY(check_range("beta2", config->beta2, 0, 1));
    SW_TRY(check_range("eps", config->eps, 0, INFINITY));
    SW_TRY(check_range("momentum", config->momentum, 0, INFINITY));
    SW_TRY(check_range("dampening", config->dampening, 0, INFINITY));
    if (config->algorithm == SW_SGD && config->nesterov &&
        (config->momentum == 0 || config->dampening != 0))
        return SW_FAIL(SW_ERR_ARGUMENT, "nesterov needs momentum and no dampening");
    return SW_OK;
}

int sw_group_slot_count(const sw_group_config *config)
{
    if (config->algorithm == SW_SGD) return config->momentum != 0;
    return config->algorithm == SW_MUON ? 1 : 2;
}

static void set_moments(sw_update_rule *rule, const sw_group_config *config, int64_t step_count)
{
    bool is_averaged = config->algorithm != SW_LAMB || !config->no_grad_averaging;
    double steps = config->no_bias_correction ? INFINITY : (double)step_count;
    rule->first_keep = (float)config->beta1;
    rule->first_gain = is_averaged ? (float)(1 - config->beta1) : 1;
    rule->second_keep = (float)config->beta2;
    rule->second_gain = (float)(1 - config->beta2);
    rule->first_correction = (float)(1 / (1 - sw_pow(config->beta1, steps)));
    rule->second_correction = (float)(1 / sqrt(1 - sw_pow(config->beta2, steps)));
}

sw_update_rule sw_group_rule(const sw_group_config *config, double lr, int64_t step_count,
                             double gradient_factor)
{
    sw_update_rule rule = {.algorithm = config->algorithm,
                           .gradient_factor = (float)gradient_factor,
                           .weight_keep = 1,
                           .step_size = (float)lr,
                           .first_keep = (float)config->momentum,
                           .eps = (float)config->eps,
                           .nesterov = config->nesterov};
    if (config->algorithm == SW_SGD || config->coupled_decay)
        rule.coupled_decay = (float)config->weight_decay;
    else if (config->algorithm == SW_LAMB)
        rule.direction_decay = (float)config->weight_decay;
    else
        rule.weight_keep = (float)(1 - lr * config->weight_decay);

    if (config->algorithm == SW_SGD)
        rule.first_gain = step_count == 1 ? 1 : (float)(1 - config->dampening);
    else if (config->algorithm == SW_MUON)
        rule.first_gain = (float)(1 - config->momentum);
    else
        set_moments(&rule, config, step_count);
    return rule;
}

/* The rate that lies this `share` of the way from the schedule's lowest to its peak. */
static double above_floor(const sw_optimizer_config *config, double base_lr, double share)
{
    return base_lr * (share * (1 - config->min_lr_ratio) + config->min_lr_ratio);
}

static double cosine_share(double done)
{
    return (1 + sw_direction_of(PI * done).cosine) / 2;
}

static double wsd_share(const sw_optimizer_config *config, int64_t steps_taken)
{
    if (steps_taken < config->warmup_steps)
        return (double)steps_taken / (double)config->warmup_steps;
    if (steps_taken >= config->total_steps) return 0;
    int64_t decayed = steps_taken - (config->total_steps - config->decay_steps);
    return decayed < 0 ? 1 : cosine_share((double)decayed / (double)config->decay_steps);
}

double sw_schedule_lr(const sw_optimizer_config *config, double base_lr, int64_t steps_taken)
{
    sw_optimizer_config ours = SW_OPTIMIZER_CONFIG_INIT;
    if (sw_config_read(&ours, config, "sw_optimizer_config") != SW_OK) return NAN;
    if (ours.schedule == SW_SCHEDULE_WSD)
        return above_floor(&ours, base_lr, wsd_share(&ours, steps_taken));
    if (steps_taken < ours.warmup_steps)
        return base_lr * (double)steps_taken / (double)ours.warmup_steps;
    double done = (double)(steps_taken - ours.warmup_steps) /
                  (double)sw_max(1, ours.total_steps - ours.warmup_steps);
    double left = steps_taken >= ours.total_steps ? 0 : 1 - done;
    switch (ours.schedule) {
    case SW_SCHEDULE_LINEAR: return above_floor(&ours, base_lr, left);
    case SW_SCHEDULE_COSINE: return above_floor(&ours, base_lr, cosine_share(done));
    case SW_SCHEDULE_POLYNOMIAL:
        return steps_taken > ours.total_steps
                   ? ours.end_lr
                   : (base_lr - ours.end_lr) * sw_pow(left, ours.power) + ours.end_lr;
    default: return base_lr;
    }
}
