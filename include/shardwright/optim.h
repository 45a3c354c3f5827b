/* Optimizers on shards, with clipping, loss scaling, schedules and a moving average. */
#ifndef SHARDWRIGHT_OPTIM_H
#define SHARDWRIGHT_OPTIM_H

#include <shardwright/model.h>

typedef struct sw_optimizer sw_optimizer;

typedef enum sw_algorithm {
    SW_SGD = 0,   /* torch.optim.SGD */
    SW_ADAMW = 1, /* torch.optim.AdamW */
    SW_LAMB = 2,  /* apex's FusedLAMB */
    SW_MUON = 3   /* torch.optim.Muon, for matrices */
} sw_algorithm;

/* The values of transformers' schedules. Each starts with a linear warm-up, from 0 except under
 * wsd, which rises from the rate that it ends at. */
typedef enum sw_schedule {
    SW_SCHEDULE_CONSTANT = 0,
    SW_SCHEDULE_LINEAR = 1,
    SW_SCHEDULE_COSINE = 2,
    SW_SCHEDULE_POLYNOMIAL = 3,
    SW_SCHEDULE_WSD = 4 /* warm-up, the full rate, and a cosine over the last `decay_steps` */
} sw_schedule;

/* What the summed gradient is divided by, besides the loss scale. */
typedef enum sw_averaging {
    SW_AVERAGE_LABELS = 0,   /* the labels that sw_microbatch_end() counted, over all ranks */
    SW_AVERAGE_NONE = 1,     /* nothing: backward started from a loss that was divided already */
    SW_AVERAGE_UNCOUNTED = 2 /* nothing, and a step is applied even if no labels were counted */
} sw_averaging;

/* product [rows, columns] = a [rows, depth] times b, which is [depth, columns], or its transpose if
 * `b_is_transposed`. All are row-major. The factors are bf16, and the sums fp32. They are in
 * the memory of the model's device, and on a GPU the work goes on the compute stream. */
typedef struct sw_product {
    float *product;
    const uint16_t *a, *b;
    int64_t rows, columns, depth;
    bool b_is_transposed;
} sw_product;

/* On failure it returns through sw_set_error(). */
typedef sw_status (*sw_multiply_fn)(void *user, const sw_product *product);

typedef struct sw_optimizer_config {
    size_t struct_size;
    sw_averaging averaging;
    double max_grad_norm; /* global clipping, by apex's formula if a group uses LAMB; 0 is off */
    sw_schedule schedule;
    int64_t warmup_steps;
    int64_t total_steps;
    double power;      /* polynomial only */
    double end_lr;     /* polynomial only */
    double loss_scale; /* the first value of a dynamic scale, 65536 for fp16; 0 is off */
    double scale_growth;
    double scale_backoff;
    int64_t scale_growth_interval;
    bool keeps_gradient;     /* the caller clears it; Muon's matrices get their direction in it */
    sw_multiply_fn multiply; /* for Muon; NULL takes a plain, slow one */
    void *multiply_user;
    bool offloads_state; /* on a GPU, keep the slots in pinned host memory that kernels can reach */
    double min_lr_ratio; /* the share of the rate at which linear, cosine and wsd end */
    int64_t decay_steps; /* wsd only */
    /* Of the slots. SW_BF16 halves them, and rounds at random, so that small updates add up. */
    sw_dtype state_dtype;
    uint64_t seed; /* of that rounding, beside a tensor's name and step count */
} sw_optimizer_config;
/* clang-format off */
#define SW_OPTIMIZER_CONFIG_INIT {sizeof(sw_optimizer_config), SW_AVERAGE_LABELS, 0.0, \
    SW_SCHEDULE_CONSTANT, 0, 0, 1.0, 1e-7, 0.0, 2.0, 0.5, 2000, false, NULL, NULL, false, 0.0, 0, \
    SW_F32, 0}
/* clang-format on */

typedef struct sw_group_config {
    size_t struct_size;
    sw_algorithm algorithm;
    double lr; /* before the schedule */
    double weight_decay;
    double beta1, beta2;     /* AdamW and LAMB */
    double eps;              /* AdamW, LAMB and Muon */
    double momentum;         /* SGD and Muon */
    double dampening;        /* SGD */
    bool nesterov;           /* SGD and Muon */
    bool coupled_decay;      /* AdamW and LAMB: add the decay to the gradient instead */
    bool no_bias_correction; /* AdamW and LAMB */
    bool no_grad_averaging;  /* LAMB */
    bool always_adapt;       /* LAMB: use the trust ratio without decay too (use_nvlamb) */
    bool shared_step_count;  /* bias correction counts the group's steps, as apex does */
    bool matches_adamw_rms;  /* Muon: scale the rate by 0.2 * sqrt(max(rows, columns)) */
} sw_group_config;
/* The defaults of PyTorch and apex. */
/* clang-format off */
#define SW_SGD_INIT {sizeof(sw_group_config), SW_SGD, 1e-3, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, \
    false, false, false, false, false, false, false}
#define SW_ADAMW_INIT {sizeof(sw_group_config), SW_ADAMW, 1e-3, 0.01, 0.9, 0.999, 1e-8, 0.0, 0.0, \
    false, false, false, false, false, false, false}
#define SW_LAMB_INIT {sizeof(sw_group_config), SW_LAMB, 1e-3, 0.01, 0.9, 0.999, 1e-6, 0.0, 0.0, \
    false, false, false, false, false, true, false}
#define SW_MUON_INIT {sizeof(sw_group_config), SW_MUON, 1e-3, 0.1, 0.0, 0.0, 1e-7, 0.95, 0.0, \
    true, false, false, false, false, false, false}
/* clang-format on */

typedef struct sw_step_result {
    size_t struct_size;
    int64_t step;        /* steps taken, this one included */
    double loss;         /* the mean over all ranks' labels; 0 if there were none */
    int64_t label_count; /* over all ranks */
    double grad_norm;    /* averaged and unscaled, before clipping */
    double lr;           /* of the first group */
    double loss_scale;   /* that this step used */
    bool applied;        /* false after an overflow, or if there were no labels */
    bool overflow;       /* the gradient was not finite */
} sw_step_result;
/* clang-format off */
#define SW_STEP_RESULT_INIT {sizeof(sw_step_result), 0, 0.0, 0, 0.0, 0.0, 0.0, false, false}
/* clang-format on */

/** Makes an optimizer with no groups. Borrows `model`, which must outlive it. `config` may be NULL.
 *  Each step checks that settings and groups match on all ranks. Release `*out` with
 *  sw_optimizer_destroy(); it is NULL on failure. Not collective. */
SW_API sw_status sw_optimizer_create(sw_model *model, const sw_optimizer_config *config,
                                     sw_optimizer **out);

/** Frees an optimizer. Accepts NULL. Not collective. */
SW_API void sw_optimizer_destroy(sw_optimizer *optimizer);

/** Adds a group of `param_count` parameters, or with `params` NULL of all that have no group yet.
 *  Frozen ones are left out. Groups are numbered from 0. Copies its arguments. Not collective. */
SW_API sw_status sw_optimizer_add_group(sw_optimizer *optimizer, const sw_group_config *config,
                                        const int *params, int param_count);

/** Changes a group's settings, but not its algorithm. Copies `config`. Not collective. */
SW_API sw_status sw_optimizer_set_group(sw_optimizer *optimizer, int group,
                                        const sw_group_config *config);

/** Makes each applied step also do sw_model_average(), in the same pass over memory. Borrows
 *  `average`, which must outlive the optimizer; NULL turns it off. Not collective. */
SW_API sw_status sw_optimizer_set_ema(sw_optimizer *optimizer, sw_model *average, double decay);

/** What to multiply the loss by before backward; 1 without loss scaling. Not collective. */
SW_API double sw_optimizer_loss_scale(const sw_optimizer *optimizer);

/** Finishes the gradient, averages, unscales and clips it, updates the parameters that some rank
 *  used, moves the loss scale and the schedule on, and clears the gradient. A step with no labels
 *  or a gradient that isn't finite changes no weights, and counts for the schedule. Fills the
 *  caller's `result` unless it is NULL. Collective. */
SW_API sw_status sw_optimizer_step(sw_optimizer *optimizer, sw_step_result *result);

/* What an optimizer remembers, for those who save it themselves. */

/** The number of groups. Not collective. */
SW_API int sw_optimizer_group_count(const sw_optimizer *optimizer);

/** Fills the caller's `config` with a group's settings. Not collective. */
SW_API sw_status sw_optimizer_get_group(const sw_optimizer *optimizer, int group,
                                        sw_group_config *config);

typedef struct sw_param_state {
    size_t struct_size;
    int group;           /* -1 if it has none */
    int64_t step_count;  /* its updates so far, or its group's with shared_step_count */
    int slot_count;      /* 0, 1 for momentum, or 2 for the first and second moment */
    sw_shard slots[2];   /* cut as its weights are */
    uint16_t *halves[2]; /* the slots' values if they are bf16; their `data` is then NULL */
} sw_param_state;
/* clang-format off */
#define SW_PARAM_STATE_INIT {sizeof(sw_param_state), -1, 0, 0, {{NULL, 0, 0}, {NULL, 0, 0}}, \
    {NULL, NULL}}
/* clang-format on */

/** Fills the caller's `state`. The optimizer owns the slots' memory, whose address never changes,
 *  and the caller may write to it between steps. Not collective. */
SW_API sw_status sw_optimizer_get_state(const sw_optimizer *optimizer, int param,
                                        sw_param_state *state);

/** Sets a parameter's step count, which must end up the same on all ranks. Not collective. */
SW_API sw_status sw_optimizer_set_step_count(sw_optimizer *optimizer, int param, int64_t count);

typedef struct sw_optimizer_progress {
    size_t struct_size;
    int64_t steps_taken; /* the place in the schedule */
    double loss_scale;   /* 1 without loss scaling */
    int64_t steps_since_scale_change;
} sw_optimizer_progress;
/* clang-format off */
#define SW_OPTIMIZER_PROGRESS_INIT {sizeof(sw_optimizer_progress), 0, 1.0, 0}
/* clang-format on */

/** Fills the caller's `progress`. Not collective. */
SW_API void sw_optimizer_get_progress(const sw_optimizer *optimizer,
                                      sw_optimizer_progress *progress);

/** Goes on from `progress`, which must be the same on all ranks. Without loss scaling its scale is
 *  ignored. Copies it. Not collective. */
SW_API sw_status sw_optimizer_set_progress(sw_optimizer *optimizer,
                                           const sw_optimizer_progress *progress);

/** The rate of the update that follows `steps_taken` steps. Borrows `config`. Not collective. */
SW_API double sw_schedule_lr(const sw_optimizer_config *config, double base_lr,
                             int64_t steps_taken);

#endif
