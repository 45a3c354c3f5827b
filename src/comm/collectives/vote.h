/* Note on votes. A vote finds out, for a few messages a rank and without blocking anyone, whether
 * the ranks of a group are about to do the same thing. Each casts a series of ballots. A rank sends
 * its nth up the group's tree once its children's nth have come and are equal to it, and the root
 * sends down the verdict that all agree.
 *
 * A rank objects, straight to the root, if it sees two ballots differ, if its caller has waited too
 * long for a verdict, or if it releases the endpoint with a ballot open. The root then declares the
 * vote broken. Every ballot that has no verdict yet is refused, on all ranks alike, and so is each
 * later one until the owner restarts the vote. The owner has a way to do a refused thing alone,
 * with the same result. So a clock may decide how fast a job is, but never whether it ends, or with
 * what.
 *
 * All functions but the first three are locked. */
#ifndef SW_COMM_VOTE_H
#define SW_COMM_VOTE_H

#include "base/fifo.h"
#include "comm/comm.h"

typedef struct sw_ballot {
    uint64_t value; /* not 0 */
    sw_mark mark;   /* it is held back until this has passed */
    /* Optional. Ballots are decided in order, on either thread, and at once if the vote is broken.
     */
    void (*decided)(const struct sw_ballot *self, bool is_agreed);
    void *context;
} sw_ballot;

typedef enum sw_vote_kind {
    SW_VOTE_NEVER, /* broken from the start, and for good */
    SW_VOTE_BREAKABLE,
    SW_VOTE_BARRIER /* for service threads, which are sure to cast the same: it never breaks */
} sw_vote_kind;

struct sw_vote {
    sw_comm *comm;
    sw_group group;
    sw_tree tree;
    sw_vote_kind kind;
    const sw_endpoint *endpoint; /* NULL until it is open */
    int number;                  /* among the endpoint's */
    /* Optional: runs after the last refusal that a break causes. */
    void (*broke)(void *context);
    void *context;

    int64_t epoch;          /* the restarts so far */
    int64_t broken_epoch;   /* the last that is known to be broken, or -1 */
    int64_t objected_epoch; /* the last in which this rank objected, or -1 */
    int64_t agreed_count;   /* in this epoch */
    sw_fifo unsent, undecided, children[SW_MOST_CHILDREN];
    int open_count; /* of the owner's ballots, in those first two */
    struct sw_vote *next;
};

/* `capacity` is how many ballots are expected to be open at a time. Free it after a failure too. */
sw_status sw_vote_init(sw_vote *self, sw_comm *comm, sw_group group, sw_vote_kind kind,
                       size_t capacity);
void sw_vote_free(sw_vote *self);

/* All ranks open an endpoint's votes in the same order, before they meet and start the endpoint. */
void sw_vote_open(sw_vote *self, sw_endpoint *endpoint);

void sw_vote_cast(sw_vote *self, sw_ballot ballot);
/* All ranks restart a broken vote after the same refused ballot. */
void sw_vote_restart(sw_vote *self);
/* Casts a ballot that needs no verdict in every breakable vote. For a rank that is about to wait
 * for all the others: those that go on instead then find their votes broken at once. */
void sw_votes_pause(sw_comm *comm);

static inline bool sw_vote_is_broken(const sw_vote *self)
{
    return self->kind == SW_VOTE_NEVER || self->broken_epoch >= self->epoch;
}

#endif
