/* Note on the direct reduction, which serves ranks that don't all do the same. They announce each
 * contribution to every rank of their team, and each reads its own part from the others' staging
 * and sends a receipt.
 *
 * A contribution is added once every lower micro-batch has either announced the unit or closed.
 * That fixes the order of every sum, and the lowest open micro-batch never waits for a higher one.
 * A rank takes no contributions between a finish and its caller's next move, since the caller is
 * then using the sum. All but the first two functions are locked. */
#ifndef SW_ENGINE_DIRECT_H
#define SW_ENGINE_DIRECT_H

#include "engine/gradients/staging.h"
#include "engine/gradients/sum.h"

typedef struct sw_teammate {
    bool has_spoken, is_open, is_finished;
    int64_t closed_count;
    int64_t total_count; /* of its micro-batches in this round, or -1 while that isn't known */
} sw_teammate;

typedef struct sw_direct {
    const sw_site *site;
    sw_sum *sum;
    sw_staging *staging;
    sw_teammate *team;
    int64_t *cursors; /* for each unit, the lowest micro-batch of the team that it may still get */
    char *announced;  /* records in order of micro-batch, not yet given to the sum */
    size_t announced_count, announced_capacity, record_bytes;
    bool has_news;
} sw_direct;

/* Free it after a failure too. */
sw_status sw_direct_init(sw_direct *self, sw_sum *sum, sw_staging *staging);
void sw_direct_free(sw_direct *self);

sw_status sw_direct_receive(sw_direct *self, int from, const sw_note *note, const bool *flags);
/* Every rank of the team has said this, by a vote, and any adding is seen to. */
void sw_direct_take_agreed(sw_direct *self, const sw_note *note);
/* Gives the sum all contributions whose turn has come. */
void sw_direct_admit(sw_direct *self);

/* Whether no rank of the team is still using the last round's sum. */
bool sw_direct_is_open_everywhere(const sw_direct *self);
/* Whether the unit can get no more contributions in this round. */
bool sw_direct_is_complete(sw_direct *self, int unit);
bool sw_direct_is_finished(const sw_direct *self);
/* Between rounds. */
void sw_direct_reset(sw_direct *self);

/* Whether a rank of the team has closed fewer micro-batches than that, and may close more. */
bool sw_direct_is_behind(const sw_direct *self, int rank, int64_t closed_count);
/* Whether a contribution of this rank can't be added everywhere until `rank`'s caller goes on. */
bool sw_direct_is_held_up_by(const sw_direct *self, const sw_parcel *parcel, int rank);

#endif
