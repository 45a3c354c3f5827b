#include "engine/gradients/direct.h"

#include <string.h>

#include "base/memory.h"

typedef struct record {
    int64_t index; /* the micro-batch's number within the team */
    sw_note note;
    bool is_used[];
} record;

static record *record_at(const sw_direct *self, size_t at)
{
    return (record *)(self->announced + at * self->record_bytes);
}

sw_status sw_direct_init(sw_direct *self, sw_sum *sum, sw_staging *staging)
{
    const sw_site *site = sum->site;
    size_t unit_count = (size_t)site->layout->unit_count, team_count = (size_t)site->team.count;
    *self = (sw_direct){site,
                        sum,
                        staging,
                        sw_calloc(team_count, sizeof *self->team),
                        sw_calloc(unit_count, sizeof *self->cursors),
                        .record_bytes =
                            sizeof(record) + (size_t)sw_round_up(site->place.most_unit_params, 8)};
    if (!self->team || !self->cursors) return SW_ERR_MEMORY;
    sw_direct_reset(self);
    for (size_t member = 0; member < team_count; member++) self->team[member].is_open = true;
    /* Room for two micro-batches from each rank, so that a steady step allocates nothing. */
    return sw_reserve(&self->announced, &self->announced_capacity,
                      site->is_trainable ? 2 * unit_count * team_count : 1, self->record_bytes);
}

void sw_direct_free(sw_direct *self)
{
    sw_free(self->team);
    sw_free(self->cursors);
    sw_free(self->announced);
}

void sw_direct_reset(sw_direct *self)
{
    const sw_site *site = self->site;
    bool always_speaks = sw_site_vote_kind(site, site->team) == SW_VOTE_NEVER;
    for (int member = 0; member < site->team.count; member++)
        self->team[member] = (sw_teammate){.has_spoken = always_speaks, .total_count = -1};
    memset(self->cursors, 0, (size_t)site->layout->unit_count * sizeof *self->cursors);
}

static sw_status store(sw_direct *self, int64_t index, const sw_note *note, const bool *flags)
{
    SW_TRY(sw_reserve(&self->announced, &self->announced_capacity, self->announced_count + 1,
                      self->record_bytes));
    size_t at = self->announced_count;
    while (at > 0 && record_at(self, at - 1)->index > index) at--;
    record *entry = record_at(self, at);
    memmove(record_at(self, at + 1), entry, (self->announced_count++ - at) * self->record_bytes);
    entry->index = index;
    entry->note = *note;
    memcpy(entry->is_used, flags, (size_t)self->site->place.units[note->unit].param_count);
    return SW_OK;
}

static void hear(sw_teammate *sender, const sw_note *note)
{
    bool is_contribution = note->kind == SW_NOTE_CONTRIBUTION;
    sender->is_open |= is_contribution || note->is_open;
    sender->is_finished |= note->is_finished;
    sender->closed_count = sw_max(sender->closed_count, note->microbatch);
    if (note->is_last || note->is_finished)
        sender->total_count = note->microbatch + is_contribution;
}

sw_status sw_direct_receive(sw_direct *self, int from, const sw_note *note, const bool *flags)
{
    const sw_site *site = self->site;
    int member = sw_group_member(site->team, from);
    /* Even without a contribution, since the caller's stream may still be using the last sum. */
    if (from == site->rank) site->device->wait(site->device, SW_REDUCE, note->mark);
    self->has_news = true;
    hear(&self->team[member], note);
    if (note->kind == SW_NOTE_CONTRIBUTION)
        return store(self, note->microbatch * site->team.count + member, note, flags);
    self->team[member].has_spoken = true;
    return SW_OK;
}

void sw_direct_take_agreed(sw_direct *self, const sw_note *note)
{
    int team_count = self->site->team.count;
    for (int member = 0; member < team_count; member++) hear(&self->team[member], note);
    if (note->kind == SW_NOTE_CONTRIBUTION)
        self->cursors[note->unit] = (note->microbatch + 1) * team_count;
}

static bool is_closed(const sw_direct *self, int64_t index)
{
    const sw_teammate *owner = &self->team[index % self->site->team.count];
    int64_t number = index / self->site->team.count;
    return number < owner->closed_count ||
           (owner->total_count >= 0 && number >= owner->total_count);
}

static bool reaches(sw_direct *self, int unit, int64_t index)
{
    int64_t *cursor = &self->cursors[unit];
    while (*cursor < index && is_closed(self, *cursor)) ++*cursor;
    return *cursor >= index;
}

static void send_receipt(const sw_milestone *milestone)
{
    sw_direct *self = milestone->context;
    const sw_site *site = self->site;
    if (milestone->rank != site->rank) {
        sw_site_send(site, milestone->rank,
                     (sw_note){SW_NOTE_RECEIPT, .number = milestone->number});
        return;
    }
    /* Another rank's term has been copied by now, but this rank's is added where it lies. */
    sw_parcel *parcel = sw_staging_parcel(self->staging, milestone->number);
    parcel->used = site->device->mark(site->device, SW_REDUCE);
    parcel->missing_receipts--;
}

static void admit(sw_direct *self, const record *entry)
{
    const sw_site *site = self->site;
    const sw_note *note = &entry->note;
    int from = sw_group_rank(site->team, (int)(entry->index % site->team.count));
    bool is_staged = note->offset != SW_NOT_STAGED;
    sw_term term = {is_staged ? &self->staging->window : NULL,
                    from,
                    note->offset,
                    entry->is_used,
                    entry->index,
                    1};
    sw_sum_add(self->sum, note->unit, &term, 1,
               sw_team_part_range(&site->place, note->unit, site->rank), true);
    if (is_staged)
        sw_adder_push_milestone(&self->sum->adder,
                                (sw_milestone){send_receipt, self, from, note->number});
}

void sw_direct_admit(sw_direct *self)
{
    const sw_site *site = self->site;
    if (!self->has_news || !self->team[sw_group_member(site->team, site->rank)].is_open) return;
    self->has_news = false;
    size_t kept = 0;
    for (size_t at = 0; at < self->announced_count; at++) {
        const record *entry = record_at(self, at);
        if (reaches(self, entry->note.unit, entry->index)) {
            admit(self, entry);
            self->cursors[entry->note.unit]++;
        } else {
            memmove(record_at(self, kept++), entry, self->record_bytes);
        }
    }
    self->announced_count = kept;
}

bool sw_direct_is_open_everywhere(const sw_direct *self)
{
    for (int member = 0; member < self->site->team.count; member++)
        if (!self->team[member].is_open) return false;
    return true;
}

bool sw_direct_is_complete(sw_direct *self, int unit)
{
    if (self->has_news && self->announced_count > 0) return false;
    int64_t most = 0;
    for (int member = 0; member < self->site->team.count; member++) {
        if (self->team[member].total_count < 0) return false;
        most = sw_max(most, self->team[member].total_count);
    }
    return reaches(self, unit, most * self->site->team.count);
}

bool sw_direct_is_finished(const sw_direct *self)
{
    for (int member = 0; member < self->site->team.count; member++)
        if (!self->team[member].is_finished) return false;
    return self->announced_count == 0;
}

bool sw_direct_is_behind(const sw_direct *self, int rank, int64_t closed_count)
{
    const sw_teammate *other = &self->team[sw_group_member(self->site->team, rank)];
    return !other->is_finished && other->closed_count < closed_count;
}

bool sw_direct_is_held_up_by(const sw_direct *self, const sw_parcel *parcel, int rank)
{
    const sw_site *site = self->site;
    if (!parcel->is_announced || !sw_group_has(site->team, rank)) return false;
    int member = sw_group_member(site->team, rank);
    if (!self->team[member].has_spoken) return false;
    if (!self->team[member].is_open) return true;
    int64_t before = (parcel->microbatch - (rank > site->rank)) * site->team.count + member;
    if (before < self->cursors[parcel->unit] || is_closed(self, before)) return false;
    for (size_t at = 0; at < self->announced_count; at++)
        if (record_at(self, at)->index == before && record_at(self, at)->note.unit == parcel->unit)
            return false;
    return true;
}
