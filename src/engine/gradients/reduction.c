#include "engine/gradients/reduction.h"

#include <string.h>

#include "base/memory.h"

typedef struct proposal {
    sw_note note;
    bool is_used[];
} proposal;

/* Only once the vote is broken. A finish is a rank's last word in a round. */
static void announce_progress(void *context)
{
    sw_reduction *self = context;
    if (!sw_vote_is_broken(&self->vote) || self->has_said_finished) return;
    self->has_said_finished = self->progress.is_finished;
    sw_site_announce(self->site, self->site->team, self->progress, (sw_bytes){0});
    sw_comm_wake_service(self->site->comm);
}

static void note_added_everywhere(void *context, const sw_scatter_job *job)
{
    sw_reduction *self = context;
    const sw_device *device = self->site->device;
    sw_parcel *parcel = sw_staging_parcel(&self->staging, job->number);
    parcel->missing_receipts = 0;
    if (self->scatter.clique) parcel->used = device->mark(device, SW_REDUCE);
}

sw_status sw_reduction_init(sw_reduction *self, const sw_site *site)
{
    size_t unit_count = (size_t)site->layout->unit_count;
    sw_vote_kind kind = sw_site_vote_kind(site, site->team);
    self->site = site;
    self->progress = (sw_note){SW_NOTE_PROGRESS, .is_open = true};
    SW_TRY(sw_sum_init(&self->sum, site));
    SW_TRY(sw_staging_init(&self->staging, site));
    SW_TRY(sw_direct_init(&self->direct, &self->sum, &self->staging));
    SW_TRY(sw_all_reduce_init(&self->all_reduce, &self->sum));
    SW_TRY(sw_vote_init(&self->vote, site->comm, site->team, kind, 4 * unit_count + 16));
    self->vote.broke = announce_progress;
    self->vote.context = self;
    size_t proposal_bytes = sizeof(proposal) + (size_t)sw_round_up(site->place.most_unit_params, 8);
    SW_TRY(
        sw_fifo_init(&self->proposed, proposal_bytes, kind == SW_VOTE_NEVER ? 1 : 4 * unit_count));
    if (kind == SW_VOTE_NEVER || !site->is_trainable) return SW_OK;
    self->scatter = (sw_reduce_scatter){&self->sum, &self->staging.window, false,
                                        note_added_everywhere, .context = self};
    return sw_reduce_scatter_init(&self->scatter);
}

sw_status sw_reduction_open(sw_reduction *self, sw_call call)
{
    sw_vote_open(&self->vote, self->site->endpoint);
    SW_TRY(sw_sum_open(&self->sum, call));
    SW_TRY(sw_staging_open(&self->staging, call, self->sum.is_pooled));
    SW_TRY(sw_reduce_scatter_open(&self->scatter, call));
    return sw_all_reduce_open(&self->all_reduce, call);
}

void sw_reduction_free(sw_reduction *self)
{
    sw_all_reduce_free(&self->all_reduce);
    sw_direct_free(&self->direct);
    sw_reduce_scatter_free(&self->scatter);
    sw_fifo_free(&self->proposed);
    sw_vote_free(&self->vote);
    sw_staging_free(&self->staging);
    sw_sum_free(&self->sum);
}

/* This rank's part in a round. */

static void mark_open(sw_reduction *self)
{
    self->progress.is_open = true;
    self->progress.mark = sw_comm_mark(self->site->comm);
}

void sw_reduction_begin_round(sw_reduction *self)
{
    if (self->progress.is_open) return;
    mark_open(self);
    announce_progress(self);
}

typedef struct awaited {
    sw_reduction *reduction;
    int64_t number;
} awaited;

static const sw_parcel *parcel_of(const awaited *self)
{
    return sw_staging_parcel(&self->reduction->staging, self->number);
}

static bool is_added_everywhere(void *context)
{
    return parcel_of(context)->missing_receipts == 0;
}

static bool is_held_up_by(void *context, int rank)
{
    return sw_direct_is_held_up_by(&((awaited *)context)->reduction->direct, parcel_of(context),
                                   rank);
}

sw_status sw_reduction_stage(sw_reduction *self, int unit, const char *call, int64_t *offset,
                             float **room)
{
    const sw_site *site = self->site;
    for (awaited parcel = {self, 0};;) {
        SW_TRY(sw_staging_try_take(&self->staging, unit, offset, &parcel.number));
        if (*offset >= 0) break;
        SW_TRY(sw_comm_wait(site->comm,
                            &(sw_wait){call, is_added_everywhere, is_held_up_by, &parcel}));
    }
    site->device->wait(site->device, SW_COMPUTE, self->staging.vacated);
    *room = sw_staging_at(&self->staging, *offset);
    return SW_OK;
}

static sw_bytes flags_of(const sw_reduction *self, const proposal *contribution)
{
    return (sw_bytes){contribution->is_used,
                      (size_t)self->site->place.units[contribution->note.unit].param_count};
}

static bool may_reorder(const sw_reduction *self, int unit)
{
    const sw_placement *place = &self->site->place;
    return sw_staging_feeds_nccl(self->site) &&
           place->trainable.units[unit].elem_count == place->units[unit].elem_count;
}

static void decide_contribution(const sw_ballot *ballot, bool is_agreed)
{
    sw_reduction *self = ballot->context;
    const proposal *first = sw_fifo_front(&self->proposed);
    const sw_note *note = &first->note;
    bool is_staged = note->offset != SW_NOT_STAGED;
    if (is_agreed) {
        self->site->device->wait(self->site->device, SW_REDUCE, note->mark);
        sw_direct_take_agreed(&self->direct, note);
        self->knows_of_last |= note->is_last;
        if (is_staged)
            sw_reduce_scatter_push(&self->scatter,
                                   (sw_scatter_job){note->unit, note->offset, note->microbatch,
                                                    .number = note->number,
                                                    .may_reorder = may_reorder(self, note->unit)},
                                   first->is_used);
        else /* it can only have used tensors with no elements */
            sw_sum_add(&self->sum, note->unit, &(sw_term){.is_used = first->is_used, .count = 1}, 1,
                       (sw_range){0, 0}, true);
    } else {
        if (is_staged) sw_staging_parcel(&self->staging, note->number)->is_announced = true;
        sw_site_announce(self->site, self->site->team, *note, flags_of(self, first));
    }
    sw_fifo_pop(&self->proposed);
}

static bool has_launched_all(void *context)
{
    const sw_reduction *self = context;
    return self->proposed.count == 0 && self->scatter.jobs.count == 0;
}

void sw_reduction_contribute(sw_reduction *self, int unit, int64_t offset, const bool *is_used,
                             bool is_last)
{
    sw_comm *comm = self->site->comm;
    proposal *kept = sw_comm_push(comm, &self->proposed);
    if (!kept) return;
    int64_t microbatch = self->progress.microbatch;
    kept->note = (sw_note){SW_NOTE_CONTRIBUTION, unit,
                           .is_last = is_last,   .microbatch = microbatch,
                           .offset = offset,     .mark = sw_comm_mark(comm)};
    memcpy(kept->is_used, is_used, flags_of(self, kept).size);
    uint64_t value = sw_note_digest(kept->note, flags_of(self, kept));
    if (offset != SW_NOT_STAGED)
        kept->note.number = sw_staging_hand_over(&self->staging, unit, microbatch, offset);
    /* A clique's stream waits for the gradient, so its ballot needn't. */
    sw_mark mark = self->scatter.clique ? 0 : kept->note.mark;
    sw_vote_cast(&self->vote, (sw_ballot){value, mark, decide_contribution, self});
    if (self->scatter.clique)
        (void)sw_comm_wait(comm, &(sw_wait){"sw_unit_end", has_launched_all, NULL, self});
    sw_comm_wake_service(comm);
}

void sw_reduction_close_microbatch(sw_reduction *self, bool is_last)
{
    self->progress.microbatch++;
    self->progress.is_last = is_last;
    announce_progress(self);
}

static bool is_behind(void *context, int rank)
{
    const sw_reduction *self = context;
    return sw_vote_is_broken(&self->vote) && sw_group_has(self->site->team, rank) &&
           rank != self->site->rank &&
           sw_direct_is_behind(&self->direct, rank, self->progress.microbatch);
}

static bool owes_nothing(void *context)
{
    const sw_reduction *self = context;
    sw_group team = self->site->team;
    for (int i = 0; i < self->staging.parcel_count; i++)
        if (self->staging.parcels[i].missing_receipts > 0) return false;
    for (int member = 0; member < team.count; member++)
        if (is_behind(context, sw_group_rank(team, member))) return false;
    return self->vote.open_count == 0 && sw_adder_is_empty(&self->sum.adder);
}

sw_status sw_reduction_flush(sw_reduction *self, const char *call)
{
    /* A rank with more contributions than this one then breaks the vote. */
    if (self->flushed_count < self->progress.microbatch) {
        sw_note note = {SW_NOTE_PROGRESS, .microbatch = self->progress.microbatch};
        sw_vote_cast(&self->vote, (sw_ballot){.value = sw_note_digest(note, (sw_bytes){0})});
    }
    self->flushed_count = self->progress.microbatch;
    return sw_comm_wait_unless_deadlocked(self->site->comm,
                                          &(sw_wait){call, owes_nothing, is_behind, self});
}

static void decide_finish(const sw_ballot *ballot, bool is_agreed)
{
    sw_reduction *self = ballot->context;
    if (is_agreed)
        sw_direct_take_agreed(&self->direct, &self->progress);
    else
        announce_progress(self);
}

static bool is_all_added(void *context)
{
    const sw_reduction *self = context;
    return sw_direct_is_finished(&self->direct) && self->scatter.jobs.count == 0 &&
           sw_adder_is_empty(&self->sum.adder);
}

static bool is_unfinished(void *context, int rank)
{
    const sw_reduction *self = context;
    sw_group team = self->site->team;
    return sw_vote_is_broken(&self->vote) && sw_group_has(team, rank) &&
           !self->direct.team[sw_group_member(team, rank)].is_finished;
}

sw_status sw_reduction_await_team(sw_reduction *self, const char *call)
{
    const sw_site *site = self->site;
    sw_votes_pause(site->comm);
    mark_open(self);
    self->progress.is_finished = true;
    uint64_t value =
        sw_note_digest((sw_note){SW_NOTE_PROGRESS, .is_finished = true}, (sw_bytes){0});
    sw_vote_cast(&self->vote, (sw_ballot){value, self->progress.mark, decide_finish, self});
    SW_TRY(sw_comm_wait(site->comm, &(sw_wait){call, is_all_added, is_unfinished, self}));

    /* No note of the next round can have come, since a collective lies between the rounds. */
    bool was_refused = self->has_said_finished;
    sw_direct_reset(&self->direct);
    self->progress = (sw_note){.kind = SW_NOTE_PROGRESS};
    self->flushed_count = 0;
    self->has_said_finished = self->knows_of_last = false;
    if (was_refused) sw_vote_restart(&self->vote);
    return SW_OK;
}

static bool is_summed(void *context)
{
    const sw_reduction *self = context;
    return sw_all_reduce_is_finished(&self->all_reduce) && sw_adder_is_empty(&self->sum.adder);
}

sw_status sw_reduction_end_round(sw_reduction *self, const char *call, bool are_teams_alike)
{
    const sw_site *site = self->site;
    sw_all_reduce_take_rest(&self->all_reduce, are_teams_alike);
    SW_TRY(sw_comm_wait(site->comm, &(sw_wait){call, is_summed, NULL, self}));
    /* Every rank has sent its receipts before its part of the collective, but they may come later.
     */
    while (self->staging.parcel_count > 0) {
        awaited parcel = {self, self->staging.parcels[0].number};
        SW_TRY(sw_comm_wait(site->comm, &(sw_wait){call, is_added_everywhere, NULL, &parcel}));
        sw_staging_sweep(&self->staging);
    }
    sw_all_reduce_reset(&self->all_reduce);
    sw_sum_end_round(&self->sum);
    site->device->wait(site->device, SW_COMPUTE, site->device->mark(site->device, SW_REDUCE));
    return SW_OK;
}

/* The other ranks' part. */

sw_status sw_reduction_receive(sw_reduction *self, int from, const sw_note *note, const bool *flags)
{
    if (note->kind == SW_NOTE_SLICES)
        return sw_all_gather_receive(&self->all_reduce.replicas, note);
    if (note->kind == SW_NOTE_RECEIPT) {
        sw_staging_parcel(&self->staging, note->number)->missing_receipts--;
        return SW_OK;
    }
    self->knows_of_last |= note->is_last;
    return sw_direct_receive(&self->direct, from, note, flags);
}

int *sw_reduction_expect(sw_reduction *self, int from, const sw_note *note)
{
    if (note->kind == SW_NOTE_SLICES) return sw_all_gather_expect(&self->all_reduce.replicas, note);
    return sw_reduce_scatter_expect(
        note->kind == SW_NOTE_TERM ? &self->scatter : &self->all_reduce.teams, from, note);
}

static void take_complete_units(sw_reduction *self, bool *moved)
{
    for (int unit; (unit = sw_all_reduce_next(&self->all_reduce)) >= 0; *moved = true) {
        if (sw_reduce_scatter_has_unqueued(&self->scatter, unit) ||
            !sw_direct_is_complete(&self->direct, unit))
            return;
        sw_all_reduce_take(&self->all_reduce);
    }
}

void sw_reduction_advance(sw_reduction *self, bool *moved)
{
    sw_reduce_scatter_advance(&self->scatter, moved);
    /* Whatever was agreed on comes before all that wasn't. */
    if (sw_vote_is_broken(&self->vote) && self->scatter.queued_count == self->scatter.pushed_count)
        sw_direct_admit(&self->direct);
    if (self->knows_of_last) take_complete_units(self, moved);
    sw_all_reduce_advance(&self->all_reduce, moved);
    sw_adder_advance(&self->sum.adder, moved);
}

bool sw_reduction_is_idle(const sw_reduction *self)
{
    return self->scatter.jobs.count == 0 && !sw_adder_is_reading(&self->sum.adder) &&
           !sw_all_reduce_is_moving(&self->all_reduce);
}
