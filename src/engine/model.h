/* The inside of a model, for the engine and the layers that work on its shards. */
#ifndef SW_ENGINE_MODEL_H
#define SW_ENGINE_MODEL_H

#include "engine/brackets.h"
#include "engine/cache.h"
#include "engine/reduction.h"
#include "engine/staging.h"
#include "engine/writes.h"

/* A thread's task: a stretch of one tensor within this rank's shard. */
typedef struct sw_span {
    int param, unit;
    sw_range range;
} sw_span;

typedef struct sw_worker_sum {
    sw_exact_sum sum;
    char apart[64]; /* from the next worker's cache line */
} sw_worker_sum;

struct sw_model {
    sw_endpoint endpoint; /* first, so that each can be cast to the other */
    sw_comm *comm;
    const sw_device *device;
    int rank;
    sw_layout *layout;
    sw_mesh mesh;
    sw_dtype dtype;
    sw_group shard_group, team;
    sw_placement place;
    bool is_trainable;
    /* Whether a window holds whole units or only this rank's shards. Mapped weights are whole:
     * the shard group has one buffer together, so that reading a unit copies nothing. */
    bool weights_are_whole, gradient_is_whole;

    sw_window master, compute_copy;
    sw_span *spans; /* those of a tensor follow each other */
    int64_t span_count;
    sw_worker_sum *worker_sums; /* on the device */

    sw_bracket *brackets;
    int summon_count;
    sw_writes writes;
    sw_cache cache;
    sw_microbatches microbatches;
    sw_staging staging;
    sw_reduction reduction;
};

/* model.c */

/* Locked. */
void sw_model_free(sw_model *model);
sw_status sw_model_check(const sw_model *model, const char *call);
sw_status sw_model_check_unit(const sw_model *model, int unit, const char *call);
sw_status sw_model_check_param(const sw_model *model, int param, const char *call);

static inline sw_call sw_model_call(const sw_model *model, const char *name)
{
    return (sw_call){name, model->endpoint.id};
}

static inline int64_t sw_model_whole_elems(const sw_model *model)
{
    return model->place.local_elems * model->mesh.shard_count;
}

int64_t sw_model_working_elems(const sw_model *model, bool trainable_only);

/* shards.c */

typedef enum sw_contents {
    SW_MASTER,
    SW_COMPUTE_COPY,
    SW_GRADIENT
} sw_contents;

sw_status sw_spans_init(sw_model *model);
void sw_spans_free(sw_model *model);
/* The threads that sw_spans_run() uses. */
int sw_spans_worker_count(const sw_model *model);
void sw_spans_run(const sw_model *model, sw_task_fn run, void *context);
sw_weights sw_model_weights_at(const sw_model *model, int unit, int64_t position);
float *sw_model_gradient_at(const sw_model *model, int unit, int64_t position);
/* This rank's shard of a tensor within `buffer`. */
sw_shard sw_model_shard_in(const sw_model *model, int param, float *buffer, bool is_whole);
/* Locked. Starts to copy a range of a unit from its owners in this rank's shard group, to
 * memory that is free once `mark` has passed. */
void sw_model_read(sw_model *model, sw_mark mark, sw_contents contents, int unit, sw_range range,
                   void *to, int *pending);
/* Casts this rank's shards of the flagged tensors, or with NULL of all, to the compute type. */
void sw_model_refresh_copy(sw_model *model, const bool *params);

/* agreement.c */

/* Collective. Names the first setting or tensor in which the ranks differ. */
sw_status sw_model_check_same(const sw_model *model, sw_call call);
/* Fails unless each element of `a` lies where that of `b` does. */
sw_status sw_model_check_alike(const sw_model *a, const sw_model *b, const char *call);

/* average.c */

sw_status sw_model_check_average(const sw_model *average, const sw_model *model, double decay,
                                 const char *call);

/* gradients.c, norm.c and transform.c. All are collective. */

sw_status sw_model_finish(sw_model *model, const char *name);
/* Of the finished gradient of the flagged tensors, or with NULL of all. */
sw_status sw_model_gradient_norm(sw_model *model, const char *call, const bool *included,
                                 double *norm);
/* Has one rank run `transform` on each listed tensor's whole finished gradient. */
typedef sw_status (*sw_transform_fn)(void *context, int param, float *gradient);
sw_status sw_model_transform_gradients(sw_model *model, const char *name, const int *params,
                                       int count, sw_transform_fn transform, void *context);

#endif
