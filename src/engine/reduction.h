/* Note on the reduction. A round runs from one sw_gradients_finish() to the next. In it, the ranks
 * of a team (all ranks, if the reduction is exact) announce each unit's contribution to each other,
 * and each adds up its own part of the unit, reading from the others' staging.
 *
 * A contribution is added once every lower micro-batch has either announced the unit or closed.
 * That fixes the order of every sum, and the lowest open micro-batch never waits for a higher one.
 * A rank takes no contributions between a finish and its caller's next move, since the caller is
 * then using the sum. All but the first function are locked. */
#ifndef SW_ENGINE_REDUCTION_H
#define SW_ENGINE_REDUCTION_H

#include <shardwright/gradients.h>

#include "engine/adder.h"
#include "engine/microbatch.h"
#include "engine/notes.h"
#include "engine/placement.h"

typedef struct sw_teammate {
    bool is_open, is_finished;
    int64_t closed_count;
} sw_teammate;

typedef struct sw_reduction {
    sw_window window; /* the sum */
    sw_adder adder;
    sw_teammate *team;
    int64_t *cursors; /* for each unit, the lowest micro-batch of the team that it may still get */
    char *announced;  /* records in order of micro-batch, not yet given to the adder */
    size_t announced_count, announced_capacity, record_bytes;
    bool has_news;
    bool *is_fresh;   /* for each tensor: this rank has had a contribution in this round */
    bool *is_carried; /* for each tensor: earlier rounds left a sum */

    /* Only the caller's thread touches these. */
    bool is_open;
    sw_tally tally;
    sw_gradient_totals totals;
    char *report; /* scratch for a finish */
} sw_reduction;

sw_status sw_reduction_init(sw_model *model);
void sw_reduction_free(sw_model *model);

void sw_reduction_open(sw_model *model);
/* Waits until the team has no more micro-batches and this rank has added them all. */
sw_status sw_reduction_close(sw_model *model, const char *call);

sw_status sw_reduction_receive(sw_model *model, int from, const sw_note *note, const bool *flags);
sw_status sw_reduction_advance(sw_model *model, bool *moved);

/* Whether a contribution of this rank can't be added everywhere until `rank`'s caller goes on. */
bool sw_reduction_is_held_up_by(const sw_model *model, int unit, int64_t microbatch, int rank);

#endif
