/* This rank's micro-batches of the current round. Only the caller's thread touches them. */
#ifndef SW_ENGINE_MICROBATCH_H
#define SW_ENGINE_MICROBATCH_H

#include <shardwright/gradients.h>

#include "base/exact_sum.h"

typedef struct sw_contribution {
    int forward_count, backward_count;
    float *gradient; /* NULL until it is first asked for */
    int64_t offset;  /* in the staging, or SW_NOT_STAGED */
    bool was_handed_over;
} sw_contribution;

typedef struct sw_tally {
    sw_exact_sum loss;
    int64_t label_count, microbatch_count;
} sw_tally;

typedef struct sw_microbatches {
    bool is_open, is_last;
    sw_tally closed;
    sw_tally finished; /* of all ranks, since the last clearing */
    sw_gradient_totals totals;
    sw_contribution *units;
    bool *is_used; /* for each tensor */
    bool *flags;   /* scratch, for each tensor of a unit */
} sw_microbatches;

sw_status sw_microbatches_init(sw_model *model);
void sw_microbatches_free(sw_microbatches *microbatches);

/* A forward bracket has begun, or a backward bracket has ended. */
void sw_microbatch_note_forward(sw_model *model, int unit);
void sw_microbatch_note_backward(sw_model *model, int unit);

#endif
