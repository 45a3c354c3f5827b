/* What a user decides about a job. Messages call each setting by its flag. */
#ifndef SW_TRAIN_SETTINGS_H
#define SW_TRAIN_SETTINGS_H

#include <shardwright/optim.h>

#include "tasks/task.h"

/* A setting that is left to the trainer. */
#define SW_AUTO (-1)

typedef struct sw_paths {
    const char **items;
    size_t count;
} sw_paths;

/* Borrows its strings and lists. Choices are ints, so that one table of flags can fill them. */
#define SW_PRECISION_INT8 (SW_F16 + 1) /* bf16, with 8-bit products */

typedef struct sw_settings {
    const char *model; /* a folder, a hub name or a preset */
    int task;          /* sw_head_kind or SW_AUTO */
    bool new_head;     /* for the data's labels, in place of a classifier's own */
    bool from_scratch;
    bool skips_weights; /* no flag: they stay zeros, for a checkpoint to fill */
    double dropout;     /* or SW_AUTO for the config's */
    int64_t vocab_size; /* the most that a preset learns from the text */
    sw_paths freeze;    /* patterns of parameter names */

    int64_t lora_rank;     /* or 0 */
    double lora_alpha;     /* or SW_AUTO for twice the rank */
    double lora_dropout;   /* or SW_AUTO for none */
    sw_paths lora_targets; /* names of modules; none means all linear layers in the blocks */

    sw_paths data, eval_data;
    double eval_fraction;   /* the share of `data` that is held out, or 0 */
    sw_data_source reading; /* how files are read; it has no paths or observer */
    const char *cache_dir;  /* or NULL */
    int64_t seq_len;        /* or SW_AUTO */
    int64_t batch_size, microbatch_size;
    int64_t sample_count; /* no flag: of the data, which a batch can't exceed; 0 until it is read */
    bool no_shuffle;
    int64_t seed;

    int device;        /* sw_device_kind */
    int strategy;      /* sw_strategy or SW_AUTO */
    int64_t mesh[2];   /* replicas and shards, or zeros */
    int reduce;        /* sw_reduce */
    int64_t sum_group; /* SW_AUTO for the one that sends least, or 0 to leave it to `reduce` */
    int precision;     /* sw_dtype, SW_PRECISION_INT8 or SW_AUTO */
    bool recompute;
    bool offloads_optimizer;

    int64_t steps; /* or SW_AUTO for `epochs` passes */
    int64_t epochs;
    int algorithm;   /* sw_algorithm */
    int state_dtype; /* sw_dtype of its moments */
    double lr, betas[2], eps, momentum, weight_decay;
    int schedule;           /* sw_schedule */
    int64_t warmup_steps;   /* or SW_AUTO */
    double warmup_ratio;    /* of the run, rounded up, or SW_AUTO */
    double warmup_fraction; /* no flag: a preset's, rounded down, where those two are SW_AUTO */
    double min_lr;          /* or SW_AUTO for the schedule's own end */
    int64_t decay_steps;    /* of wsd, or SW_AUTO for a tenth of the run */
    double power;
    double max_grad_norm;
    double loss_scale; /* the first one, under fp16 */
    double ema_decay;  /* or SW_AUTO for no average */

    const char *out;
    bool overwrite;
    const char *trace;  /* or NULL */
    int64_t eval_every; /* 0 for the end alone, or SW_AUTO */
    bool eval_at_start;
    bool keep_best;
    int64_t patience; /* evaluations without a lower loss that end the run, or 0 */
    int save_dtype;   /* sw_dtype of exported weights */

    int64_t save_every; /* 0 for the end alone */
    int64_t keep_count; /* 0 for all */
    int64_t stop_after; /* or 0 */
    bool no_checkpoints, resume, allow_changes;

    int64_t min_ranks;  /* that go on after a loss; 0 ends the run at the first */
    bool has_regrouped; /* no flag: the ranks are no longer those that were started, */
    bool owns_out;      /* and what `out` holds is this very run's */
} sw_settings;

/* Spellings of the choices, in the order of their enums. Each list ends with NULL. */
extern const char *const sw_train_on_names[];
extern const char *const sw_device_names[];
extern const char *const sw_strategy_names[];
extern const char *const sw_reduce_names[];
extern const char *const sw_precision_names[];
extern const char *const sw_save_dtype_names[];
extern const char *const sw_algorithm_names[];
extern const char *const sw_state_dtype_names[];
extern const char *const sw_schedule_names[];

/* Defaults depend on the optimizer, and on `model` if it is a preset. `model` may be NULL. */
sw_settings sw_settings_default(const char *model, sw_algorithm algorithm);

/* Whether `model` means a preset. A model folder of the same name comes first. */
bool sw_names_preset(const char *model);

/* That of --precision, or of its default. */
const char *sw_settings_precision_name(const sw_settings *settings);

/* Whether the run has data to evaluate on. */
bool sw_settings_hold_out(const sw_settings *settings);

/* Whether it follows which evaluation gave the lowest loss. */
bool sw_settings_compare_losses(const sw_settings *settings);

/* Refuses settings that contradict each other or the number of ranks. */
sw_status sw_settings_check(const sw_settings *settings, int64_t rank_count);

/* The files at `paths`, to be read as the settings say. What runs write is left out of folders, and
 * the held-out files out of the settings' `data`. Borrows from its arguments. */
sw_data_source sw_data_source_of(const sw_settings *settings, const sw_paths *paths,
                                 const sw_observer *observer);

/* No more than the data has, once that is read, and a micro-batch no more than a batch. */
int64_t sw_settings_batch_size(const sw_settings *settings);
int64_t sw_settings_microbatch_size(const sw_settings *settings);

/* Steps between evaluations, or 0 for the end alone. The data must have been read. */
int64_t sw_settings_eval_interval(const sw_settings *settings, int64_t total_steps);

/* The settings as the engine takes them, with SW_AUTO resolved for this processor. */
sw_model_config sw_settings_model_config(const sw_settings *settings);
sw_optimizer_config sw_settings_optimizer_config(const sw_settings *settings, sw_dtype dtype,
                                                 int64_t total_steps);
/* Muon takes the hidden matrices, and leaves the rest to AdamW. */
sw_group_config sw_settings_group_config(const sw_settings *settings, bool for_hidden_matrices);

#endif
