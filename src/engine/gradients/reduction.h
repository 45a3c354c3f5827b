/* Note on the reduction. A round runs from one sw_gradients_finish() to the next. Each
 * contribution, and the end of a rank's round, is a ballot in its team's vote. One that all agree
 * on is a reduce-scatter. Once the vote is broken, the rest of the round is reduced directly, and
 * the next round votes again. Both give the sum the same terms in the same order. The all-reduce
 * then takes each unit that can get no more. All functions but the first two are locked. */
#ifndef SW_ENGINE_REDUCTION_H
#define SW_ENGINE_REDUCTION_H

#include "engine/gradients/all_reduce.h"
#include "engine/gradients/direct.h"

typedef struct sw_reduction {
    const sw_site *site;
    sw_sum sum;
    sw_staging staging;
    sw_vote vote;
    sw_fifo proposed; /* contributions that wait for their verdict */
    sw_reduce_scatter scatter;
    sw_direct direct;
    sw_all_reduce all_reduce;

    sw_note progress;      /* this rank's, as it would announce it */
    int64_t flushed_count; /* of its micro-batches */
    bool has_said_finished;
    bool knows_of_last; /* the team has a micro-batch that was marked so */
} sw_reduction;

/* Free it after a failure too. Opening is collective. */
sw_status sw_reduction_init(sw_reduction *self, const sw_site *site);
sw_status sw_reduction_open(sw_reduction *self, sw_call call);
void sw_reduction_free(sw_reduction *self);

/* The caller is done with the last round's sum. */
void sw_reduction_begin_round(sw_reduction *self);
/* Room for a contribution. May wait for earlier ones to be added. */
sw_status sw_reduction_stage(sw_reduction *self, int unit, const char *call, int64_t *offset,
                             float **room);
/* `offset` may be SW_NOT_STAGED. `is_used` goes by a tensor's place in the unit. On a clique
 * this waits for the verdict and the launch. A failure stays with the communicator. */
void sw_reduction_contribute(sw_reduction *self, int unit, int64_t offset, const bool *is_used,
                             bool is_last);
void sw_reduction_close_microbatch(sw_reduction *self, bool is_last);

/* Waits until the team needs nothing more of this rank's device for the micro-batches that this
 * rank has closed. */
sw_status sw_reduction_flush(sw_reduction *self, const char *call);

/* Waits until the team has no more micro-batches and this rank has added them all. A collective
 * over all ranks must follow, and then, if any of them had a micro-batch, the end of the round. */
sw_status sw_reduction_await_team(sw_reduction *self, const char *call);
sw_status sw_reduction_end_round(sw_reduction *self, const char *call, bool are_teams_alike);

sw_status sw_reduction_receive(sw_reduction *self, int from, const sw_note *note,
                               const bool *flags);
int *sw_reduction_expect(sw_reduction *self, int from, const sw_note *note);
void sw_reduction_advance(sw_reduction *self, bool *moved);
bool sw_reduction_is_idle(const sw_reduction *self);

#endif
