#include "train/settings.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "base/cpu.h"
#include "base/file.h"
#include "base/numbers.h"
#include "models/arch.h"
#include "train/job/own_files.h"

const char *const sw_train_on_names[] = {"assistant", "all", NULL};
const char *const sw_device_names[] = {"cpu", "cuda", NULL};
const char *const sw_strategy_names[] = {"ddp", "zero1", "zero2", "fsdp", "hsdp", NULL};
const char *const sw_reduce_names[] = {"auto", "exact", "fast", NULL};
const char *const sw_precision_names[] = {"fp32", "bf16", "fp16", "int8", NULL};
const char *const sw_save_dtype_names[] = {"fp32", "bf16", "fp16", NULL};
const char *const sw_algorithm_names[] = {"sgd", "adamw", "lamb", "muon", NULL};
const char *const sw_state_dtype_names[] = {"fp32", "bf16", NULL};
const char *const sw_schedule_names[] = {"constant", "linear", "cosine", "polynomial", "wsd", NULL};

static const sw_group_config algorithm_defaults[] = {[SW_SGD] = SW_SGD_INIT,
                                                     [SW_ADAMW] = SW_ADAMW_INIT,
                                                     [SW_LAMB] = SW_LAMB_INIT,
                                                     [SW_MUON] = SW_MUON_INIT};

typedef struct recipe {
    const char *preset;
    double lr[SW_COUNT_OF(algorithm_defaults)]; /* SGD, AdamW, LAMB, Muon */
    int64_t epochs, batch_size, microbatch_size;
    double warmup_fraction;
} recipe;

static const recipe fine_tuning = {NULL, {1e-2, 5e-5, 1e-3, 1e-4}, 1, 32, 4, 0.0};
static const recipe preset_recipes[] = {
    {"bert-tiny", {0.3, 2e-3, 1e-2, 5e-3}, 3, 64, 16, 0.05},
    {"mlp", {0.3, 3e-3, 1e-2, 3e-3}, 8, 128, 32, 0.0},
};

bool sw_names_preset(const char *model)
{
    return model && sw_arch_is_preset(model) && !sw_dir_has(model, "config.json");
}

static const recipe *recipe_for(const char *model)
{
    if (!sw_names_preset(model)) return &fine_tuning;
    for (size_t i = 0; i < SW_COUNT_OF(preset_recipes); i++)
        if (strcmp(model, preset_recipes[i].preset) == 0) return &preset_recipes[i];
    return &fine_tuning;
}

sw_settings sw_settings_default(const char *model, sw_algorithm algorithm)
{
    const recipe *chosen = recipe_for(model);
    const sw_group_config *group = &algorithm_defaults[algorithm == SW_MUON ? SW_ADAMW : algorithm];
    return (sw_settings){
        .model = model,
        .task = SW_AUTO,
        .dropout = SW_AUTO,
        .vocab_size = 4096,
        .lora_alpha = SW_AUTO,
        .lora_dropout = SW_AUTO,
        .seq_len = SW_AUTO,
        .batch_size = chosen->batch_size,
        .microbatch_size = chosen->microbatch_size,
        .strategy = SW_AUTO,
        .reduce = SW_REDUCE_AUTO,
        .precision = SW_AUTO,
        .steps = SW_AUTO,
        .epochs = chosen->epochs,
        .algorithm = (int)algorithm,
        .lr = chosen->lr[algorithm],
        .betas = {group->beta1, group->beta2},
        .eps = group->eps,
        .momentum = algorithm_defaults[algorithm].momentum,
        .weight_decay = 0.01,
        .schedule = SW_SCHEDULE_LINEAR,
        .warmup_steps = SW_AUTO,
        .warmup_ratio = SW_AUTO,
        .warmup_fraction = chosen->warmup_fraction,
        .min_lr = SW_AUTO,
        .decay_steps = SW_AUTO,
        .power = 1.0,
        .max_grad_norm = 1.0,
        .loss_scale = 65536.0,
        .ema_decay = SW_AUTO,
        .eval_every = SW_AUTO,
        .save_every = 500,
        .keep_count = 2,
    };
}

bool sw_settings_hold_out(const sw_settings *settings)
{
    return settings->eval_data.count || settings->eval_fraction > 0;
}

bool sw_settings_compare_losses(const sw_settings *settings)
{
    return settings->keep_best || settings->patience;
}

static sw_status check_mesh(const sw_settings *settings, int64_t rank_count)
{
    const int64_t *mesh = settings->mesh;
    if (mesh[0] && mesh[0] * mesh[1] != rank_count)
        return SW_FAIL(SW_ERR_ARGUMENT,
                       "--mesh %" PRId64 "x%" PRId64 " needs %" PRId64
                       " ranks, but this run has %" PRId64,
                       mesh[0], mesh[1], mesh[0] * mesh[1], rank_count);
    bool is_ddp = settings->strategy == SW_DDP;
    if ((is_ddp && mesh[1] > 1) || (settings->strategy == SW_FSDP && mesh[0] > 1))
        return SW_FAIL(
            SW_ERR_ARGUMENT,
            "--mesh %" PRId64 "x%" PRId64 " contradicts --strategy %s, which has one %s; "
            "use hsdp, or leave one of them out",
            mesh[0], mesh[1], sw_strategy_names[settings->strategy], is_ddp ? "shard" : "replica");

    if (settings->sum_group && settings->reduce == SW_REDUCE_FAST)
        return SW_FAIL(SW_ERR_ARGUMENT, "--sum-group contradicts --reduce fast");
    return SW_OK;
}

static sw_status check_schedule(const sw_settings *settings)
{
    if (settings->warmup_steps != SW_AUTO && settings->warmup_ratio != SW_AUTO)
        return SW_FAIL(SW_ERR_ARGUMENT,
                       "--warmup-steps and --warmup-ratio both set the warm-up; give one");
    if (settings->min_lr > 0 && settings->min_lr >= settings->lr)
        return SW_FAIL(SW_ERR_ARGUMENT, "--min-lr %g must be below --lr, which is %g",
                       settings->min_lr, settings->lr);
    double end_lr = sw_settings_optimizer_config(settings, SW_F32, 1).end_lr;
    if (settings->schedule == SW_SCHEDULE_POLYNOMIAL && settings->lr <= end_lr)
        return SW_FAIL(SW_ERR_ARGUMENT,
                       "--lr %g must be above %g, where --schedule polynomial ends", settings->lr,
                       end_lr);
    return SW_OK;
}

static sw_status check_evaluation(const sw_settings *settings)
{
    if (settings->eval_data.count && settings->eval_fraction > 0)
        return SW_FAIL(SW_ERR_ARGUMENT,
                       "--eval-data and --eval-fraction both set the held-out data; give one");
    const char *flag = settings->keep_best        ? "--keep-best"
                       : settings->patience       ? "--patience"
                       : settings->eval_every > 0 ? "--eval-every"
                       : settings->eval_at_start  ? "--eval-at-start"
                                                  : NULL;
    if (flag && !sw_settings_hold_out(settings))
        return SW_FAIL(SW_ERR_ARGUMENT, "%s needs --eval-data or --eval-fraction", flag);
    return SW_OK;
}

sw_status sw_settings_check(const sw_settings *settings, int64_t rank_count)
{
    SW_TRY(check_mesh(settings, rank_count));
    SW_TRY(check_schedule(settings));
    if (settings->min_ranks > rank_count && !settings->has_regrouped)
        return SW_FAIL(SW_ERR_ARGUMENT,
                       "--min-ranks %" PRId64 " is more than the %" PRId64 " of this run",
                       settings->min_ranks, rank_count);
    if (settings->min_ranks && settings->reduce == SW_REDUCE_FAST)
        return SW_FAIL(SW_ERR_ARGUMENT, "--min-ranks keeps a run's bits, and those of --reduce "
                                        "fast depend on the ranks; use --sum-group auto");
    if (settings->precision == SW_PRECISION_INT8 && settings->device == SW_DEVICE_CUDA)
        return SW_FAIL(SW_ERR_ARGUMENT, "--precision int8 is for CPUs, and this run is on a GPU; "
                                        "use --precision bf16, or --device cpu");
    if (settings->no_checkpoints && settings->stop_after)
        return SW_FAIL(SW_ERR_ARGUMENT, "--stop-after contradicts --no-checkpoints");
    return check_evaluation(settings);
}

sw_data_source sw_data_source_of(const sw_settings *settings, const sw_paths *paths,
                                 const sw_observer *observer)
{
    sw_data_source files = settings->reading;
    files.paths = paths->items;
    files.path_count = paths->count;
    files.observer = *observer;
    files.is_output = sw_is_run_output;
    files.output_context = settings;
    files.is_for_evaluation |= paths->items == settings->eval_data.items;
    if (paths->items == settings->data.items) {
        files.held_out_paths = settings->eval_data.items;
        files.held_out_count = settings->eval_data.count;
    }
    return files;
}

static sw_strategy strategy_of(const sw_settings *settings)
{
    if (settings->strategy != SW_AUTO) return (sw_strategy)settings->strategy;
    if (settings->mesh[0] <= 1) return SW_FSDP;
    return settings->mesh[1] > 1 ? SW_HSDP : SW_DDP;
}

static sw_dtype precision_of(const sw_settings *settings)
{
    if (settings->precision == SW_PRECISION_INT8) return SW_BF16;
    if (settings->precision != SW_AUTO) return (sw_dtype)settings->precision;
    if (settings->device == SW_DEVICE_CUDA) return SW_BF16;
    return sw_cpu_isa() >= SW_ISA_AVX512_BF16 ? SW_BF16 : SW_F32;
}

const char *sw_settings_precision_name(const sw_settings *settings)
{
    bool is_chosen = settings->precision != SW_AUTO;
    return sw_precision_names[is_chosen ? settings->precision : (int)precision_of(settings)];
}

int64_t sw_settings_batch_size(const sw_settings *settings)
{
    return settings->sample_count ? sw_min(settings->batch_size, settings->sample_count)
                                  : settings->batch_size;
}

int64_t sw_settings_microbatch_size(const sw_settings *settings)
{
    return sw_min(settings->microbatch_size, sw_settings_batch_size(settings));
}

int64_t sw_settings_eval_interval(const sw_settings *settings, int64_t total_steps)
{
    if (settings->eval_every != SW_AUTO) return settings->eval_every;
    if (!sw_settings_compare_losses(settings)) return 0;
    int64_t epoch = sw_ceil_div(settings->sample_count, settings->batch_size);
    return total_steps > epoch ? epoch : sw_ceil_div(total_steps, 5);
}

sw_model_config sw_settings_model_config(const sw_settings *settings)
{
    sw_model_config config = SW_MODEL_CONFIG_INIT;
    config.strategy = strategy_of(settings);
    config.replicate_count = (int)settings->mesh[0];
    config.shard_count = (int)settings->mesh[1];
    config.reduce = (sw_reduce)settings->reduce;
    config.compute_dtype = precision_of(settings);
    config.microbatches_per_step =
        (int)sw_ceil_div(sw_settings_batch_size(settings), settings->microbatch_size);
    config.sum_group =
        settings->sum_group == SW_AUTO ? SW_SUM_GROUP_AUTO : (int)settings->sum_group;
    config.deals_microbatches = true;
    return config;
}

static int64_t warmup_steps_of(const sw_settings *settings, int64_t total_steps)
{
    if (settings->warmup_steps != SW_AUTO) return settings->warmup_steps;
    if (settings->warmup_ratio != SW_AUTO)
        return (int64_t)ceil(settings->warmup_ratio * (double)total_steps);
    return (int64_t)(settings->warmup_fraction * (double)total_steps);
}

sw_optimizer_config sw_settings_optimizer_config(const sw_settings *settings, sw_dtype dtype,
                                                 int64_t total_steps)
{
    sw_optimizer_config config = SW_OPTIMIZER_CONFIG_INIT;
    config.averaging = SW_AVERAGE_NONE; /* the trainer divides before backward */
    config.max_grad_norm = settings->max_grad_norm;
    config.schedule = (sw_schedule)settings->schedule;
    config.warmup_steps = warmup_steps_of(settings, total_steps);
    config.total_steps = total_steps;
    config.decay_steps =
        settings->decay_steps != SW_AUTO
            ? settings->decay_steps
            : sw_min(sw_ceil_div(total_steps, 10), sw_max(total_steps - config.warmup_steps, 0));
    if (settings->min_lr != SW_AUTO) config.end_lr = settings->min_lr;
    if (settings->min_lr > 0) config.min_lr_ratio = settings->min_lr / settings->lr;
    config.offloads_state = settings->offloads_optimizer;
    config.state_dtype = (sw_dtype)settings->state_dtype;
    config.seed = (uint64_t)settings->seed;
    config.power = settings->power;
    config.loss_scale = dtype == SW_F16 ? settings->loss_scale : 0.0;
    return config;
}

sw_group_config sw_settings_group_config(const sw_settings *settings, bool for_hidden_matrices)
{
    bool falls_back = settings->algorithm == SW_MUON && !for_hidden_matrices;
    sw_group_config config = algorithm_defaults[falls_back ? SW_ADAMW : settings->algorithm];
    /* So that one rate suits both algorithms (Liu et al., 2025). */
    config.matches_adamw_rms = config.algorithm == SW_MUON;
    config.lr = settings->lr;
    config.weight_decay = settings->weight_decay;
    if (config.algorithm == SW_SGD || config.algorithm == SW_MUON) {
        config.momentum = settings->momentum;
    } else {
        config.beta1 = settings->betas[0];
        config.beta2 = settings->betas[1];
        config.eps = settings->eps;
    }
    return config;
}
