/* Note on the reduce-scatter. Each member of a group has a term for a unit, and ends with the sum
 * of all terms over a range of its own. Terms travel first and are added in the members' order
 * afterwards, so that all links work at once and the bits don't depend on timing. Every member
 * starts with its neighbour. Terms that are mapped are read where they lie. Where a host's terms
 * are a sum group, each of its ranks adds them up for the ranks that have its place on the other
 * hosts, and one term leaves the host.
 *
 * Ranges are cut into stripes, which bounds the inbox. A barrier after each stripe says that its
 * room may be used again and, after the last, that the terms may. All members push the same jobs in
 * the same order, and the rest is up to service threads alone.
 *
 * On a clique a stripe is an all-to-all, which shares its stream with the additions and so needs
 * no barrier. A job is then finished once it is on that stream. Functions that take an
 * sw_reduce_scatter are locked, but for the first two. */
#ifndef SW_ENGINE_REDUCE_SCATTER_H
#define SW_ENGINE_REDUCE_SCATTER_H

#include "engine/gradients/sum.h"

#define SW_STRIPES_AT_A_TIME 4

/* Between the ranks of a team, or with `is_between_teams` between the teams. */
typedef struct sw_scatter_shape {
    int member_count, presummed_count;
    int64_t stripe_elems, inbox_elems;
} sw_scatter_shape;

sw_scatter_shape sw_scatter_shape_of(const sw_placement *place, const sw_topology *topology,
                                     bool is_between_teams, bool is_host, bool is_under_test);
int64_t sw_stripe_count(const sw_placement *place, const sw_scatter_shape *shape, int unit,
                        bool is_between_teams);

typedef struct sw_scatter_job {
    int unit;
    int64_t base;       /* where the unit would start in the source; the same on mapped members */
    int64_t microbatch; /* of each member */
    int64_t number;     /* the owner's */
    bool may_reorder;   /* the source has room for equal shards, and any order of adding will do */
    int64_t first_stripe, end_stripe;
    bool is_used[]; /* by a tensor's place in the unit */
} sw_scatter_job;

typedef struct sw_stripe_slot {
    int arrived_count, receiving, sending;
    bool is_sent, is_added;
    sw_mark added;
} sw_stripe_slot;

typedef struct sw_reduce_scatter {
    sw_sum *sum;
    const sw_window *source;
    /* Teams may have used different tensors. The ranks of a team have voted on theirs. */
    bool is_between_teams;
    /* Every member has added its part. */
    void (*finished)(void *context, const sw_scatter_job *job);
    void *context;

    sw_group group;
    sw_clique *clique;
    bool is_on_clique; /* its owner may clear this while there are no jobs */
    sw_scatter_shape shape;
    sw_vote barrier;
    sw_window inbox;
    sw_fifo jobs;
    /* Stripes, counted over all jobs. */
    int64_t pushed_count, begun_count, queued_count, cast_count, finished_count;
    sw_stripe_slot slots[SW_STRIPES_AT_A_TIME];
    bool *flags;    /* [slot][member][tensor], between teams */
    sw_term *terms; /* scratch, as are the next two */
    sw_put_piece *pieces;
    sw_note *note;
} sw_reduce_scatter;

/* Completes a struct whose first five fields are set. Free it after a failure too. Opening is
 * collective. All functions accept a zeroed one, but for a push. */
sw_status sw_reduce_scatter_init(sw_reduce_scatter *self);
sw_status sw_reduce_scatter_open(sw_reduce_scatter *self, sw_call call);
void sw_reduce_scatter_free(sw_reduce_scatter *self);

/* This rank's term must be ready. A failure ends the communicator. */
void sw_reduce_scatter_push(sw_reduce_scatter *self, sw_scatter_job job, const bool *is_used);

int *sw_reduce_scatter_expect(sw_reduce_scatter *self, int from, const sw_note *note);
void sw_reduce_scatter_advance(sw_reduce_scatter *self, bool *moved);
/* Whether a job of that unit has additions that the adder has yet to get. */
bool sw_reduce_scatter_has_unqueued(const sw_reduce_scatter *self, int unit);
bool sw_reduce_scatter_is_moving(const sw_reduce_scatter *self);

#endif
