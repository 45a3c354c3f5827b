/* See the note on the reduction in reduction.h. */
#include <string.h>

#include "base/memory.h"
#include "engine/model.h"

typedef struct record {
    int64_t index; /* the micro-batch's number within the team */
    sw_note note;
    bool is_used[];
} record;

static record *record_at(const sw_reduction *self, size_t at)
{
    return (record *)(self->announced + at * self->record_bytes);
}

static void send_receipt(void *model, int rank, int64_t number)
{
    sw_note_send_receipt(model, rank, number);
}

sw_status sw_reduction_init(sw_model *model)
{
    sw_reduction *self = &model->reduction;
    size_t unit_count = (size_t)model->layout->unit_count;
    size_t param_count = (size_t)model->layout->param_count;
    self->team = sw_calloc((size_t)model->team.count, sizeof *self->team);
    self->cursors = sw_calloc(unit_count, sizeof *self->cursors);
    self->is_fresh = sw_calloc(param_count, sizeof(bool));
    self->is_carried = sw_calloc(param_count, sizeof(bool));
    self->report = sw_calloc(1, sizeof(sw_tally) + 2 * param_count);
    if (!self->team || !self->cursors || !self->is_fresh || !self->is_carried || !self->report)
        return SW_ERR_MEMORY;
    self->is_open = true;
    for (int member = 0; member < model->team.count; member++) self->team[member].is_open = true;

    /* Room for two micro-batches from each rank, so that a steady step allocates nothing. */
    size_t contributions = model->is_trainable ? 2 * unit_count * (size_t)model->team.count : 1;
    size_t chunks = (size_t)(sw_model_whole_elems(model) / SW_ADDER_CHUNK_ELEMS) + param_count;
    self->record_bytes = sizeof(record) + (size_t)sw_round_up(model->place.most_unit_params, 8);
    SW_TRY(
        sw_reserve(&self->announced, &self->announced_capacity, contributions, self->record_bytes));
    self->adder = (sw_adder){.comm = model->comm, .on_receipt = send_receipt, .context = model};
    return sw_adder_init(&self->adder, 2 * (contributions + chunks),
                         sw_largest_trainable_shard(&model->place));
}

void sw_reduction_free(sw_model *model)
{
    sw_reduction *self = &model->reduction;
    sw_window_close(model->comm, &self->window);
    sw_adder_free(&self->adder);
    sw_free(self->team);
    sw_free(self->cursors);
    sw_free(self->announced);
    sw_free(self->is_fresh);
    sw_free(self->is_carried);
    sw_free(self->report);
}

static sw_status store(sw_model *model, int64_t index, const sw_note *note, const bool *flags)
{
    sw_reduction *self = &model->reduction;
    SW_TRY(sw_reserve(&self->announced, &self->announced_capacity, self->announced_count + 1,
                      self->record_bytes));
    size_t at = self->announced_count;
    while (at > 0 && record_at(self, at - 1)->index > index) at--;
    record *entry = record_at(self, at);
    memmove(record_at(self, at + 1), entry, (self->announced_count++ - at) * self->record_bytes);
    entry->index = index;
    entry->note = *note;
    memcpy(entry->is_used, flags, (size_t)model->place.units[note->unit].param_count);
    return SW_OK;
}

sw_status sw_reduction_receive(sw_model *model, int from, const sw_note *note, const bool *flags)
{
    int member = from - model->team.first;
    sw_teammate *sender = &model->reduction.team[member];
    model->reduction.has_news = true;
    sender->is_open = true;
    sender->closed_count += note->kind == SW_NOTE_CLOSED;
    sender->is_finished |= note->kind == SW_NOTE_FINISHED;
    if (note->kind != SW_NOTE_CONTRIBUTION) return SW_OK;
    return store(model, note->microbatch * model->team.count + member, note, flags);
}

static bool is_closed(const sw_model *model, int64_t index)
{
    const sw_teammate *owner = &model->reduction.team[index % model->team.count];
    return owner->is_finished || owner->closed_count > index / model->team.count;
}

/* The part of a unit that this rank adds up as contributions come. */
static sw_range own_part(const sw_model *model, int unit)
{
    if (model->mesh.reduce == SW_REDUCE_EXACT)
        return sw_slice_range(&model->place, unit, model->rank);
    if (model->gradient_is_whole) return (sw_range){0, model->place.units[unit].elem_count};
    return sw_shard_range(&model->place, unit, model->mesh.shard_index);
}

static sw_status queue_tensor(sw_model *model, const record *entry, int from, int param)
{
    sw_reduction *self = &model->reduction;
    int unit = entry->note.unit;
    sw_range part = sw_range_meet(sw_param_range(&model->place, param), own_part(model, unit));
    sw_range slice = sw_range_meet(part, sw_slice_range(&model->place, unit, model->rank));
    /* Only a slice's owner builds on the sum of earlier rounds, or it would count several times. */
    sw_range pieces[] = {{part.start, slice.start}, slice, {slice.end, part.end}};
    for (int i = 0; i < 3; i++) {
        bool has_sum = self->is_fresh[param] || (i == 1 && self->is_carried[param]);
        SW_TRY(sw_adder_push(
            &self->adder, (sw_addition){.window = &model->staging.window,
                                        .rank = from,
                                        .offset = entry->note.offset + pieces[i].start,
                                        .sum = sw_model_gradient_at(model, unit, pieces[i].start),
                                        .count = sw_range_size(pieces[i]),
                                        .is_first = !has_sum}));
    }
    return SW_OK;
}

static sw_status admit(sw_model *model, const record *entry)
{
    sw_reduction *self = &model->reduction;
    const sw_unit_place *place = &model->place.units[entry->note.unit];
    int from = model->team.first + (int)(entry->index % model->team.count);
    bool is_staged = entry->note.offset != SW_NOT_STAGED;
    if (is_staged && from == model->rank)
        model->device->wait(model->device, SW_REDUCE, entry->note.mark);
    for (int i = 0; i < place->param_count; i++) {
        if (!entry->is_used[i]) continue;
        if (is_staged) SW_TRY(queue_tensor(model, entry, from, place->params[i]));
        self->is_fresh[place->params[i]] = true;
    }
    return is_staged ? sw_adder_push_receipt(&self->adder, from, entry->note.number) : SW_OK;
}

static sw_status admit_due(sw_model *model)
{
    sw_reduction *self = &model->reduction;
    size_t kept = 0;
    for (size_t at = 0; at < self->announced_count; at++) {
        const record *entry = record_at(self, at);
        int64_t *cursor = &self->cursors[entry->note.unit];
        while (*cursor < entry->index && is_closed(model, *cursor)) ++*cursor;
        if (*cursor < entry->index) {
            memmove(record_at(self, kept++), entry, self->record_bytes);
            continue;
        }
        SW_TRY(admit(model, entry));
        ++*cursor;
    }
    self->announced_count = kept;
    return SW_OK;
}

sw_status sw_reduction_advance(sw_model *model, bool *moved)
{
    sw_reduction *self = &model->reduction;
    if (self->has_news && self->team[model->rank - model->team.first].is_open) {
        self->has_news = false;
        SW_TRY(admit_due(model));
    }
    sw_adder_advance(&self->adder, moved);
    return SW_OK;
}

bool sw_reduction_is_held_up_by(const sw_model *model, int unit, int64_t microbatch, int rank)
{
    const sw_reduction *self = &model->reduction;
    if (!sw_group_has(model->team, rank)) return false;
    int member = rank - model->team.first;
    if (!self->team[member].is_open) return true;
    int64_t before = (microbatch - (rank > model->rank)) * model->team.count + member;
    if (before < self->cursors[unit] || is_closed(model, before)) return false;
    for (size_t at = 0; at < self->announced_count; at++)
        if (record_at(self, at)->index == before && record_at(self, at)->note.unit == unit)
            return false;
    return true;
}

void sw_reduction_open(sw_model *model)
{
    if (model->reduction.is_open) return;
    model->reduction.is_open = true;
    sw_note_send(model, model->team, (sw_note){.kind = SW_NOTE_ROUND_OPEN}, (sw_bytes){0});
    sw_comm_wake_service(model->comm);
}

static bool is_unfinished(void *context, int rank)
{
    const sw_model *model = context;
    return sw_group_has(model->team, rank) &&
           !model->reduction.team[rank - model->team.first].is_finished;
}

static bool is_all_added(void *context)
{
    const sw_model *model = context;
    for (int member = 0; member < model->team.count; member++)
        if (!model->reduction.team[member].is_finished) return false;
    return model->reduction.announced_count == 0 && sw_adder_is_empty(&model->reduction.adder);
}

sw_status sw_reduction_close(sw_model *model, const char *call)
{
    sw_reduction *self = &model->reduction;
    sw_note_send(model, model->team, (sw_note){.kind = SW_NOTE_FINISHED}, (sw_bytes){0});
    SW_TRY(sw_comm_wait(model->comm, &(sw_wait){call, is_all_added, is_unfinished, model}));
    /* No note of the next round can have come, since a collective lies between the rounds. */
    memset(self->team, 0, (size_t)model->team.count * sizeof *self->team);
    memset(self->cursors, 0, (size_t)model->layout->unit_count * sizeof *self->cursors);
    self->is_open = false;
    model->device->wait(model->device, SW_COMPUTE, model->device->mark(model->device, SW_REDUCE));
    return SW_OK;
}
