/* What is left to do for a unit once its team has added it up: the teams add their sums, and the
 * replicas all-gather their slices. All ranks take the units from last to first, which is how they
 * become ready in backward. No caller waits for this before a finish. Cliques must wait
 * for the finish, which is their rendezvous, and serve only if all teams used the same tensors. All
 * functions but the first two are locked. */
#ifndef SW_ENGINE_ALL_REDUCE_H
#define SW_ENGINE_ALL_REDUCE_H

#include "engine/all_gather.h"
#include "engine/gradients/reduce_scatter.h"

typedef struct sw_all_reduce {
    sw_sum *sum;
    sw_reduce_scatter teams; /* zeroed if there is one */
    sw_all_gather replicas;  /* the same */
    sw_gather_job *jobs;     /* for each unit */
    sw_mark *added;          /* for each unit: on the reduce stream, the end of its team's sum */
    sw_clique *clique;       /* of the replicas, or NULL */
    bool may_start, is_on_clique;
    /* Units from these on have been taken, have their mark, and have gone on to other ranks. */
    int taken_unit, marked_unit, started_unit;
} sw_all_reduce;

/* Free it after a failure too. Opening is collective. */
sw_status sw_all_reduce_init(sw_all_reduce *self, sw_sum *sum);
sw_status sw_all_reduce_open(sw_all_reduce *self, sw_call call);
void sw_all_reduce_free(sw_all_reduce *self);

/* Whether other ranks have a part in it. */
static inline bool sw_all_reduce_is_needed(const sw_topology *topology)
{
    return sw_team_count(topology) > 1 || topology->mesh.replicate_count > 1;
}

/* The unit whose turn it is, or -1. Take it once the team's terms have all been queued. */
int sw_all_reduce_next(sw_all_reduce *self);
void sw_all_reduce_take(sw_all_reduce *self);

/* All ranks are at the finish. */
void sw_all_reduce_take_rest(sw_all_reduce *self, bool are_teams_alike);

void sw_all_reduce_advance(sw_all_reduce *self, bool *moved);
bool sw_all_reduce_is_moving(const sw_all_reduce *self);
bool sw_all_reduce_is_finished(const sw_all_reduce *self);
/* Between rounds. */
void sw_all_reduce_reset(sw_all_reduce *self);

#endif
