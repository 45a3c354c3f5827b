/* The gradient's sum, and the order in which terms go into it.
 *
 * Note on sum groups. A tensor's first group is added up in the sum itself. Each later one is added
 * up in a spare buffer, which goes into the sum when the next group starts. With several teams, the
 * sum first holds this team's group alone. The spare buffer then keeps what earlier rounds left of
 * this rank's slice, and the teams' sums are added to that. All functions that take terms are
 * locked, and queue their work on the adder. */
#ifndef SW_ENGINE_SUM_H
#define SW_ENGINE_SUM_H

#include "engine/gradients/adder.h"
#include "engine/weights/store.h"

/* Some micro-batches' gradient of a unit. */
typedef struct sw_term {
    const sw_window *window; /* NULL if it was written straight into the sum */
    int rank;
    int64_t base;        /* where the packed unit would start in that rank's window */
    const bool *is_used; /* by a tensor's place in the unit */
    int64_t index;       /* of its first micro-batch, within the team */
    int count;           /* of its micro-batches */
} sw_term;

typedef struct sw_tensor_sum {
    bool is_fresh;    /* this round has had a term */
    bool has_partial; /* the spare buffer holds `group` */
    int64_t group;
} sw_tensor_sum;

typedef struct sw_sum {
    const sw_site *site;
    bool is_whole, is_pooled;
    sw_window window, spare;
    sw_adder adder;
    sw_tensor_sum *tensors;
    bool *is_carried; /* for each tensor: earlier rounds left a sum */
    bool *is_summed;  /* from a unit's first_flag on: any rank has used the tensor in this round */
} sw_sum;

/* Free it after a failure too, which is locked. Opening is collective. */
sw_status sw_sum_init(sw_sum *self, const sw_site *site);
sw_status sw_sum_open(sw_sum *self, sw_call call);
void sw_sum_free(sw_sum *self);

static inline bool sw_sum_needs_spare(const sw_topology *topology)
{
    return topology->sum_group != 1 || sw_team_count(topology) > 1;
}

float *sw_sum_at(const sw_sum *self, int unit, int64_t position);
/* Where the unit would start in the window, to judge by this rank's shard. */
int64_t sw_sum_base(const sw_sum *self, int unit);
sw_shard sw_sum_shard(const sw_sum *self, int param);
sw_sharded sw_sum_sharded(const sw_sum *self);
/* Gives back the pages that hold nothing but this rank's part. */
void sw_sum_discard(sw_sum *self);

/* Adds this team's next terms over a range of this rank's part. The same terms may come for several
 * ranges, of which the last must say so. */
void sw_sum_add(sw_sum *self, int unit, const sw_term *terms, int count, sw_range range,
                bool is_last);
/* The team has no more terms for the unit. */
void sw_sum_close_unit(sw_sum *self, int unit);
/* Afterwards, with several teams: adds up all their sums over a range of this rank's slice. */
void sw_sum_add_teams(sw_sum *self, int unit, const sw_term *terms, int count, sw_range range);
/* Of which tensors the team has used in this round. */
uint64_t sw_sum_digest_of_used(const sw_sum *self);
void sw_sum_end_round(sw_sum *self);

#endif
