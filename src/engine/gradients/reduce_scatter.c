#include "engine/gradients/reduce_scatter.h"

#include <string.h>

#include "base/memory.h"

/* Of all the terms of a stripe together. A GPU's links need more to be kept busy. */
#define STRIPE_ELEMS ((int64_t)1 << 20)
#define GPU_STRIPE_ELEMS ((int64_t)1 << 24)
#define SHORTEST_TERM_ELEMS ((int64_t)1 << 14)

static int64_t longest_range(const sw_placement *place, int unit, bool is_between_teams)
{
    int64_t cuts = is_between_teams ? place->replicate_count
                                    : sw_ceil_div(place->team_size, place->shard_count);
    return sw_ceil_div(place->units[unit].shard_elems / SW_BLOCK_ELEMS, cuts) * SW_BLOCK_ELEMS;
}

sw_scatter_shape sw_scatter_shape_of(const sw_placement *place, const sw_topology *topology,
                                     bool is_between_teams, bool is_host, bool is_under_test)
{
    sw_scatter_shape shape = {is_between_teams ? sw_team_count(topology) : topology->team_size,
                              sw_presummed_count(topology), SW_BLOCK_ELEMS, 0};
    for (int unit = 0; unit < place->layout->unit_count; unit++)
        if (place->units[unit].is_trainable)
            shape.stripe_elems =
                sw_max(shape.stripe_elems, longest_range(place, unit, is_between_teams));
    if (sw_run_is_mapped(topology,
                         is_between_teams ? topology->hosts.rank_count : topology->team_size))
        return shape;

    int64_t term_count = shape.member_count / shape.presummed_count;
    int64_t share =
        sw_round_up((is_host ? STRIPE_ELEMS : GPU_STRIPE_ELEMS) / term_count, SW_BLOCK_ELEMS);
    int64_t longest = is_under_test ? sw_round_up(shape.stripe_elems / 3 + 1, SW_BLOCK_ELEMS)
                                    : sw_max(share, SHORTEST_TERM_ELEMS);
    shape.stripe_elems = sw_min(shape.stripe_elems, sw_min(longest, SW_ADDER_GPU_CHUNK_ELEMS));
    /* A host's sums wait in a second half. */
    shape.inbox_elems = SW_STRIPES_AT_A_TIME * term_count * shape.stripe_elems *
                        (shape.presummed_count > 1 ? 2 : 1);
    return shape;
}

int64_t sw_stripe_count(const sw_placement *place, const sw_scatter_shape *shape, int unit,
                        bool is_between_teams)
{
    return sw_max(1,
                  sw_ceil_div(longest_range(place, unit, is_between_teams), shape->stripe_elems));
}

static size_t flag_count(const sw_reduce_scatter *self)
{
    return (size_t)self->sum->site->place.most_unit_params;
}

sw_status sw_reduce_scatter_init(sw_reduce_scatter *self)
{
    const sw_site *site = self->sum->site;
    self->group = self->is_between_teams ? sw_group_across(site->rank, site->team.count,
                                                           site->topology.hosts.rank_count)
                                         : site->team;
    self->shape = sw_scatter_shape_of(&site->place, &site->topology, self->is_between_teams,
                                      site->device->is_host, sw_comm_injects_delays(site->comm));
    size_t members = (size_t)self->group.count, flags = flag_count(self);
    self->flags = sw_calloc(self->is_between_teams ? SW_STRIPES_AT_A_TIME * members : 0, flags);
    self->terms = sw_calloc(members, sizeof *self->terms);
    self->pieces = sw_calloc(flags, sizeof *self->pieces);
    self->note = sw_calloc(1, sizeof *self->note + flags);
    if (!self->flags || !self->terms || !self->pieces || !self->note) return SW_ERR_MEMORY;
    SW_TRY(sw_fifo_init(&self->jobs,
                        sizeof(sw_scatter_job) + (size_t)sw_round_up((int64_t)flags, 8),
                        3 * (size_t)site->layout->unit_count));
    return sw_vote_init(&self->barrier, site->comm, self->group, SW_VOTE_BARRIER,
                        SW_STRIPES_AT_A_TIME);
}

sw_status sw_reduce_scatter_open(sw_reduce_scatter *self, sw_call call)
{
    if (!self->sum) return SW_OK;
    const sw_site *site = self->sum->site;
    sw_vote_open(&self->barrier, site->endpoint);
    SW_TRY(sw_clique_open(site->comm, call, self->group, &self->clique));
    sw_comm_lock(site->comm);
    self->is_on_clique = self->clique != NULL;
    sw_comm_unlock(site->comm);
    size_t bytes = (size_t)self->shape.inbox_elems * sizeof(float);
    return sw_window_reserve(site->comm, call, bytes, bytes, true, &self->inbox);
}

void sw_reduce_scatter_free(sw_reduce_scatter *self)
{
    if (self->sum) sw_window_close(self->sum->site->comm, &self->inbox);
    sw_vote_free(&self->barrier);
    sw_fifo_free(&self->jobs);
    sw_free(self->flags);
    sw_free(self->terms);
    sw_free(self->pieces);
    sw_free(self->note);
}

void sw_reduce_scatter_push(sw_reduce_scatter *self, sw_scatter_job job, const bool *is_used)
{
    const sw_site *site = self->sum->site;
    sw_scatter_job *kept = sw_comm_push(site->comm, &self->jobs);
    if (!kept) return;
    job.first_stripe = self->pushed_count;
    self->pushed_count += job.may_reorder ? 1
                                          : sw_stripe_count(&site->place, &self->shape, job.unit,
                                                            self->is_between_teams);
    job.end_stripe = self->pushed_count;
    *kept = job;
    memcpy(kept->is_used, is_used, (size_t)site->place.units[job.unit].param_count);
}

/* Where things are. */

typedef struct stripe {
    sw_reduce_scatter *scatter;
    const sw_site *site;
    const sw_scatter_job *job;
    int64_t number;
    sw_stripe_slot *slot;
    int member; /* this rank */
} stripe;

static stripe stripe_at(sw_reduce_scatter *self, int64_t number)
{
    const sw_site *site = self->sum->site;
    const sw_scatter_job *job;
    for (size_t i = 0; (job = sw_fifo_at(&self->jobs, i))->end_stripe <= number; i++) continue;
    return (stripe){self,
                    site,
                    job,
                    number,
                    &self->slots[number % SW_STRIPES_AT_A_TIME],
                    sw_group_member(self->group, site->rank)};
}

static sw_range range_of(stripe self, int member)
{
    const sw_reduce_scatter *scatter = self.scatter;
    sw_range all = (scatter->is_between_teams ? sw_summed_range : sw_team_part_range)(
        &self.site->place, self.job->unit, sw_group_rank(scatter->group, member));
    if (self.job->may_reorder) return all;
    int64_t start =
        all.start + (self.number - self.job->first_stripe) * scatter->shape.stripe_elems;
    return sw_range_meet(all, (sw_range){start, start + scatter->shape.stripe_elems});
}

static bool is_mapped(stripe self, int member)
{
    return sw_window_at(self.site->comm, self.scatter->source,
                        sw_group_rank(self.scatter->group, member), 0) != NULL;
}

/* The base of the place for `member`'s term in the inbox of `owner`, or with `is_outgoing` for this
 * host's sum on its way to `owner`. */
static int64_t inbox_base(stripe self, int member, int owner, bool is_outgoing)
{
    const sw_scatter_shape *shape = &self.scatter->shape;
    int64_t term_count = shape->member_count / shape->presummed_count;
    int64_t row = self.number % SW_STRIPES_AT_A_TIME + (is_outgoing ? SW_STRIPES_AT_A_TIME : 0);
    int64_t column = (is_outgoing ? owner : member) / shape->presummed_count;
    return (row * term_count + column) * shape->stripe_elems -
           sw_packed_position(&self.site->place.trainable, self.job->unit,
                              range_of(self, owner).start);
}

static bool *flags_of(const sw_reduce_scatter *self, int64_t stripe_number, int member)
{
    int64_t row = stripe_number % SW_STRIPES_AT_A_TIME * self->group.count + member;
    return self->flags + (size_t)row * flag_count(self);
}

/* What this rank's term has in `owner`'s range. */
static size_t list_pieces(stripe self, int owner, int64_t from, int64_t to)
{
    const sw_placement *place = &self.site->place;
    sw_range range = range_of(self, owner);
    size_t count = 0;
    for (int cursor = 0; cursor < place->units[self.job->unit].param_count;) {
        sw_range used = sw_packed_range(
            &place->trainable, self.job->unit,
            sw_next_used_range(place, self.job->unit, self.job->is_used, range, &cursor));
        if (sw_range_size(used) > 0)
            self.scatter->pieces[count++] =
                (sw_put_piece){(size_t)(from + used.start) * sizeof(float),
                               (size_t)(to + used.start) * sizeof(float),
                               (size_t)sw_range_size(used) * sizeof(float)};
    }
    return count;
}

/* Sending. */

static void send_to(stripe self, int owner)
{
    sw_reduce_scatter *scatter = self.scatter;
    bool is_presummed = scatter->shape.presummed_count > 1;
    int64_t from = is_presummed ? inbox_base(self, self.member, owner, true) : self.job->base;
    size_t count =
        is_mapped(self, owner)
            ? 0
            : list_pieces(self, owner, from, inbox_base(self, self.member, owner, false));
    if (count == 0 && !scatter->is_between_teams) return;
    size_t flags =
        scatter->is_between_teams ? (size_t)self.site->place.units[self.job->unit].param_count : 0;
    *scatter->note = (sw_note){scatter->is_between_teams ? SW_NOTE_TEAM_SUM : SW_NOTE_TERM,
                               .step = (int32_t)flags, .number = self.number};
    memcpy(scatter->note + 1, self.job->is_used, flags);
    sw_window_put(self.site->comm,
                  &(sw_put){sw_group_rank(scatter->group, owner),
                            is_presummed ? &scatter->inbox : scatter->source,
                            &scatter->inbox,
                            scatter->pieces,
                            count,
                            self.site->endpoint,
                            {scatter->note, sizeof(sw_note) + flags}},
                  &self.slot->sending);
}

static void send_to_all(stripe self)
{
    const sw_scatter_shape *shape = &self.scatter->shape;
    for (int ahead = shape->presummed_count; ahead < shape->member_count;
         ahead += shape->presummed_count)
        send_to(self, (self.member + ahead) % shape->member_count);
    self.slot->is_sent = true;
}

static void send_host_sums(const sw_milestone *milestone)
{
    send_to_all(stripe_at(milestone->context, milestone->number));
}

static void add_up_host(stripe self, int owner)
{
    sw_reduce_scatter *scatter = self.scatter;
    sw_group host = sw_group_around(self.site->rank, scatter->shape.presummed_count);
    size_t count =
        list_pieces(self, owner, self.job->base, inbox_base(self, self.member, owner, true));
    for (const sw_put_piece *piece = scatter->pieces; piece < scatter->pieces + count; piece++)
        for (int member = 0; member < host.count; member++)
            sw_adder_push(
                &scatter->sum->adder,
                (sw_addition){.window = scatter->source,
                              .rank = sw_group_rank(host, member),
                              .offset = (int64_t)(piece->from_bytes / sizeof(float)),
                              .sum = (float *)(void *)(scatter->inbox.memory + piece->to_bytes),
                              .count = (int64_t)(piece->size_bytes / sizeof(float)),
                              .is_first = member == 0});
}

static void begin(stripe self)
{
    const sw_scatter_shape *shape = &self.scatter->shape;
    if (shape->presummed_count == 1) {
        send_to_all(self);
        return;
    }
    for (int owner = self.member % shape->presummed_count; owner < shape->member_count;
         owner += shape->presummed_count)
        add_up_host(self, owner);
    sw_adder_push_milestone(&self.scatter->sum->adder,
                            (sw_milestone){send_host_sums, self.scatter, .number = self.number});
}

/* Receiving. */

int *sw_reduce_scatter_expect(sw_reduce_scatter *self, int from, const sw_note *note)
{
    if (!self->sum) return NULL;
    sw_stripe_slot *slot = &self->slots[note->number % SW_STRIPES_AT_A_TIME];
    if (self->is_between_teams)
        memcpy(flags_of(self, note->number, sw_group_member(self->group, from)), note + 1,
               (size_t)note->step);
    slot->arrived_count++;
    return &slot->receiving;
}

static bool has_all_terms(stripe self)
{
    const sw_scatter_shape *shape = &self.scatter->shape;
    if (!self.slot->is_sent || self.slot->receiving > 0) return false;
    if (self.scatter->is_between_teams) return self.slot->arrived_count == shape->member_count - 1;
    if (shape->inbox_elems == 0 || list_pieces(self, self.member, 0, 0) == 0) return true;
    int expected_count = 0;
    for (int member = 0; member < shape->member_count; member += shape->presummed_count)
        expected_count += !is_mapped(self, member);
    return self.slot->arrived_count == expected_count;
}

static sw_term term_of(stripe self, int member)
{
    sw_reduce_scatter *scatter = self.scatter;
    sw_term term = {scatter->source,
                    sw_group_rank(scatter->group, member),
                    self.job->base,
                    self.job->is_used,
                    self.job->microbatch * scatter->group.count + member,
                    scatter->shape.presummed_count};
    if (scatter->is_between_teams && !scatter->is_on_clique && member != self.member)
        term.is_used = flags_of(scatter, self.number, member);
    if (is_mapped(self, member) && term.count == 1) return term;
    term.window = &scatter->inbox;
    term.rank = self.site->rank;
    term.base = inbox_base(self, member, self.member, is_mapped(self, member));
    return term;
}

/* NCCL has left it in the place of this rank's own term. */
static sw_term sum_of_all(stripe self)
{
    sw_term term = term_of(self, self.member);
    term.index -= self.member;
    term.count = self.scatter->group.count;
    return term;
}

static void note_added(const sw_milestone *milestone)
{
    stripe self = stripe_at(milestone->context, milestone->number);
    self.slot->added = self.site->device->mark(self.site->device, SW_REDUCE);
    self.slot->is_added = true;
}

static void queue_terms(stripe self)
{
    sw_reduce_scatter *scatter = self.scatter;
    bool is_last = self.number + 1 == self.job->end_stripe;
    sw_range range = range_of(self, self.member);
    int count = 0;
    if (self.job->may_reorder)
        scatter->terms[count++] = sum_of_all(self);
    else
        for (int member = 0; member < scatter->group.count;
             member += scatter->shape.presummed_count)
            scatter->terms[count++] = term_of(self, member);
    if (scatter->is_between_teams)
        sw_sum_add_teams(scatter->sum, self.job->unit, scatter->terms, count, range);
    else
        sw_sum_add(scatter->sum, self.job->unit, scatter->terms, count, range, is_last);
    sw_adder_push_milestone(&scatter->sum->adder,
                            (sw_milestone){note_added, scatter, .number = self.number});
}

static void finish_stripe(sw_reduce_scatter *self)
{
    const sw_scatter_job *job = sw_fifo_front(&self->jobs);
    if (++self->finished_count < job->end_stripe) return;
    self->finished(self->context, job);
    sw_fifo_pop(&self->jobs);
}

static void pass_barrier(const sw_ballot *ballot, bool is_agreed)
{
    (void)is_agreed;
    finish_stripe(ballot->context);
}

/* On a clique. */

/* Tensors that weren't used travel too, and are passed over afterwards. */
static sw_member_buffer piece_of(stripe self, const sw_window *window, int64_t base, int owner)
{
    sw_range range = range_of(self, owner);
    if (!self.job->may_reorder)
        range = sw_packed_range(&self.site->place.trainable, self.job->unit, range);
    return (sw_member_buffer){sw_window_at(self.site->comm, window, self.site->rank,
                                           (size_t)(base + range.start) * sizeof(float)),
                              (size_t)sw_range_size(range) * sizeof(float)};
}

static void launch(stripe self)
{
    sw_reduce_scatter *scatter = self.scatter;
    sw_clique *clique = scatter->clique;
    for (int member = 0; member < scatter->group.count; member++) {
        clique->sent[member] = piece_of(self, scatter->source, self.job->base, member);
        clique->received[member] =
            self.job->may_reorder
                ? clique->sent[member]
                : piece_of(self, &scatter->inbox, inbox_base(self, member, self.member, false),
                           self.member);
    }
    sw_clique_start(self.site->comm, clique,
                    self.job->may_reorder ? SW_REDUCE_SCATTER : SW_ALL_TO_ALL);
}

static void advance_on_clique(sw_reduce_scatter *self, bool *moved)
{
    while (self->finished_count < self->pushed_count && sw_adder_is_empty(&self->sum->adder) &&
           sw_cliques_are_free(self->sum->site->comm)) {
        stripe next = stripe_at(self, self->finished_count);
        *moved = true;
        if (self->begun_count == next.number) {
            self->begun_count++;
            launch(next);
        } else if (self->queued_count == next.number) {
            self->queued_count++;
            queue_terms(next);
        } else {
            self->cast_count++;
            *next.slot = (sw_stripe_slot){0};
            finish_stripe(self);
        }
    }
}

void sw_reduce_scatter_advance(sw_reduce_scatter *self, bool *moved)
{
    if (self->is_on_clique) {
        advance_on_clique(self, moved);
        return;
    }
    int64_t before = self->begun_count + self->queued_count + self->cast_count;
    while (self->begun_count <
           sw_min(self->pushed_count, self->finished_count + SW_STRIPES_AT_A_TIME))
        begin(stripe_at(self, self->begun_count++));
    while (self->queued_count < self->begun_count &&
           has_all_terms(stripe_at(self, self->queued_count)))
        queue_terms(stripe_at(self, self->queued_count++));
    while (self->cast_count < self->queued_count) {
        sw_stripe_slot *slot = &self->slots[self->cast_count % SW_STRIPES_AT_A_TIME];
        if (!slot->is_added || slot->sending > 0) break;
        sw_ballot ballot = {1, slot->added, pass_barrier, self};
        *slot = (sw_stripe_slot){0};
        self->cast_count++;
        sw_vote_cast(&self->barrier, ballot);
    }
    *moved |= self->begun_count + self->queued_count + self->cast_count > before;
}

bool sw_reduce_scatter_has_unqueued(const sw_reduce_scatter *self, int unit)
{
    for (size_t i = 0; i < self->jobs.count; i++) {
        const sw_scatter_job *job = sw_fifo_at(&self->jobs, i);
        if (job->unit == unit && job->end_stripe > self->queued_count) return true;
    }
    return false;
}

bool sw_reduce_scatter_is_moving(const sw_reduce_scatter *self)
{
    for (int i = 0; i < SW_STRIPES_AT_A_TIME; i++)
        if (self->slots[i].sending > 0 || self->slots[i].receiving > 0) return true;
    return false;
}
