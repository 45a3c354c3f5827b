#include "train/settings.h"

#include <inttypes.h>
#include <string.h>

#include "base/cpu.h"
#include "base/file.h"
#include "base/numbers.h"
#include "models/arch.h"
#include "train/job/own_files.h"

const char *const sw_task_names[] = {"causal-lm", "masked-lm", "classification",
                                     "token-classification", NULL};
const char *const sw_device_names[] = {"cpu", "cuda", NULL};
const char *const sw_strategy_names[] = {"ddp", "zero1", "zero2", "fsdp", "hsdp", NULL};
const char *const sw_reduce_names[] = {"auto", "exact", "fast", NULL};
const char *const sw_precision_names[] = {"fp32", "bf16", "fp16", NULL};
const char *const sw_algorithm_names[] = {"sgd", "adamw", "lamb", "muon", NULL};
const char *const sw_schedule_names[] = {"constant", "linear", "cosine", "polynomial", NULL};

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
        .warmup_fraction = chosen->warmup_fraction,
        .power = 1.0,
        .max_grad_norm = 1.0,
        .loss_scale = 65536.0,
        .ema_decay = SW_AUTO,
        .save_every = 500,
        .keep_count = 2,
    };
}

sw_status sw_settings_check(const sw_settings *settings, int64_t rank_count)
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

    const sw_optimizer_config optimizer = SW_OPTIMIZER_CONFIG_INIT;
    if (settings->schedule == SW_SCHEDULE_POLYNOMIAL && settings->lr <= optimizer.end_lr)
        return SW_FAIL(SW_ERR_ARGUMENT,
                       "--lr %g must be above %g, where --schedule polynomial ends", settings->lr,
                       optimizer.end_lr);
    if (settings->no_checkpoints && settings->stop_after)
        return SW_FAIL(SW_ERR_ARGUMENT, "--stop-after contradicts --no-checkpoints");
    if ((settings->eval_every || settings->eval_at_start) && !settings->eval_data.count)
        return SW_FAIL(SW_ERR_ARGUMENT, "%s needs --eval-data",
                       settings->eval_every ? "--eval-every" : "--eval-at-start");
    return SW_OK;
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
    if (settings->precision != SW_AUTO) return (sw_dtype)settings->precision;
    if (settings->device == SW_DEVICE_CUDA) return SW_BF16;
    return sw_cpu_isa() >= SW_ISA_AVX512_BF16 ? SW_BF16 : SW_F32;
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

sw_optimizer_config sw_settings_optimizer_config(const sw_settings *settings, sw_dtype dtype,
                                                 int64_t total_steps)
{
    sw_optimizer_config config = SW_OPTIMIZER_CONFIG_INIT;
    config.averaging = SW_AVERAGE_NONE; /* the trainer divides before backward */
    config.max_grad_norm = settings->max_grad_norm;
    config.schedule = (sw_schedule)settings->schedule;
    config.warmup_steps = settings->warmup_steps != SW_AUTO
                              ? settings->warmup_steps
                              : (int64_t)(settings->warmup_fraction * (double)total_steps);
    config.total_steps = total_steps;
    config.offloads_state = settings->offloads_optimizer;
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
