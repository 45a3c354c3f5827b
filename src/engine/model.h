/* The inside of a model, for the engine and the layers that work on its shards. */
#ifndef SW_ENGINE_MODEL_H
#define SW_ENGINE_MODEL_H

#include "engine/gradients/microbatch.h"
#include "engine/gradients/reduction.h"
#include "engine/weights/brackets.h"
#include "engine/weights/writes.h"

/* Each part has its own state, and knows the site and the parts that it was given. Only the files
 * of the public calls see the whole. */
struct sw_model {
    sw_endpoint endpoint; /* first, so that each can be cast to the other */
    sw_site site;
    sw_model_config config;

    sw_store store;
    sw_vote shard_vote; /* on fetches and writes */
    sw_cache cache;
    sw_writes writes;
    sw_bracket *brackets;
    int summon_count;

    sw_microbatches microbatches;
    sw_reduction reduction;
};

/* model.c */

sw_status sw_model_check(const sw_model *model, const char *call);
sw_status sw_model_check_unit(const sw_model *model, int unit, const char *call);
sw_status sw_model_check_param(const sw_model *model, int param, const char *call);

/* Locked. The models that this rank hasn't released, newest first. Start with NULL. */
sw_model *sw_model_next(const sw_comm *comm, const sw_model *previous);

static inline sw_call sw_model_call(const sw_model *model, const char *name)
{
    return (sw_call){name, model->endpoint.id};
}

static inline bool sw_model_has_gradient(const sw_model *model, int param)
{
    return model->reduction.sum.is_carried[param];
}

/* shards.c */

/* A whole tensor in fp32, into the device's memory. */
sw_status sw_model_read_param(sw_model *model, int param, float *weights, const char *call);
/* Fails if a bracket or a summon is open. */
sw_status sw_write_check(const sw_model *model, const char *call);

/* idle_votes.c */

/* The endpoint's id of another model whose shard vote is broken, or 0. */
int sw_model_find_broken_vote(const sw_model *besides);
/* Collective. Does nothing if any rank has released that model, or is using it. */
sw_status sw_model_restart_vote(sw_comm *comm, sw_call call, int id);

/* agreement.c */

/* Collective. Names the first setting or tensor in which the ranks differ. */
sw_status sw_model_check_same(const sw_model *model, sw_call call);
/* Fails unless each element of `a` lies where that of `b` does. */
sw_status sw_model_check_alike(const sw_model *a, const sw_model *b, const char *call);

/* average.c */

/* The average of a masterless tensor is the tensor. If the span is of one, copies it and says so.
 */
bool sw_average_masterless(const sw_model *average, const sw_model *model, const sw_span *span);
sw_status sw_model_check_average(const sw_model *average, const sw_model *model, double decay,
                                 const char *call);

/* gradients.c, norm.c and transform.c. All are collective. */

sw_status sw_model_finish(sw_model *model, const char *name);
/* Of the finished gradient of the flagged tensors, or with NULL of all. `settings` is merged on the
 * way. */
sw_status sw_model_gradient_norm(sw_model *model, const char *call, const bool *included,
                                 sw_consensus *settings, double *norm);
/* Has one rank run `transform` on each listed tensor's whole finished gradient. */
typedef sw_status (*sw_transform_fn)(void *context, int param, float *gradient);
sw_status sw_model_transform_gradients(sw_model *model, const char *name, const int *params,
                                       int count, sw_transform_fn transform, void *context);

#endif
