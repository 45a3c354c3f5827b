#include "engine/gradients/adder.h"

#include <string.h>

#include <shardwright/layout.h>

#include "base/clock.h"
#include "base/memory.h"
#include "base/numbers.h"

static size_t slots_bytes(const sw_adder *adder)
{
    return SW_ADDER_SLOTS * (size_t)adder->chunk_elems * sizeof(float);
}

int64_t sw_adder_gpu_chunk_elems(int64_t longest_elems)
{
    return sw_min(SW_ADDER_GPU_CHUNK_ELEMS, sw_max(longest_elems, SW_BLOCK_ELEMS));
}

sw_status sw_adder_init(sw_adder *adder, sw_comm *comm, size_t expected_count,
                        int64_t longest_elems)
{
    adder->comm = comm;
    const sw_device *device = sw_comm_device(adder->comm);
    adder->chunk_elems =
        device->is_host ? SW_ADDER_CHUNK_ELEMS : sw_adder_gpu_chunk_elems(longest_elems);
    SW_TRY(sw_reserve(&adder->queue, &adder->capacity, expected_count, sizeof *adder->queue));
    if (sw_comm_maps_memory(adder->comm) || sw_comm_size(adder->comm) == 1) return SW_OK;
    adder->slots = device->alloc(device, slots_bytes(adder));
    return adder->slots ? SW_OK : SW_ERR_MEMORY;
}

void sw_adder_free(sw_adder *adder)
{
    if (adder->slots) sw_comm_free_buffer(adder->comm, adder->slots, slots_bytes(adder));
    sw_free(adder->queue);
}

static void append(sw_adder *adder, sw_addition addition)
{
    if (adder->first > 0 && (adder->first == adder->count || adder->count == adder->capacity)) {
        adder->count -= adder->first;
        adder->requested -= adder->first;
        memmove(adder->queue, adder->queue + adder->first, adder->count * sizeof addition);
        adder->first = 0;
    }
    if (sw_reserve(&adder->queue, &adder->capacity, adder->count + 1, sizeof addition) == SW_OK)
        adder->queue[adder->count++] = addition;
    else
        sw_comm_fail_locally(adder->comm, SW_ERR_MEMORY);
}

/* Small tensors that lie side by side travel as one. */
static bool extend_last(sw_adder *adder, const sw_addition *next)
{
    if (adder->count == adder->requested) return false;
    sw_addition *last = &adder->queue[adder->count - 1];
    if (last->window != next->window || last->rank != next->rank ||
        last->is_first != next->is_first)
        return false;
    int64_t padded = sw_round_up(last->count, SW_BLOCK_ELEMS);
    if (last->offset + padded != next->offset || last->sum + padded != next->sum ||
        padded + next->count > adder->chunk_elems)
        return false;
    last->count = padded + next->count;
    return true;
}

void sw_adder_push(sw_adder *adder, sw_addition addition)
{
    for (int64_t done = 0; done < addition.count; done += adder->chunk_elems) {
        sw_addition chunk = addition;
        chunk.offset += done;
        chunk.sum += done;
        chunk.count = sw_min(adder->chunk_elems, addition.count - done);
        if (!extend_last(adder, &chunk)) append(adder, chunk);
    }
}

void sw_adder_push_milestone(sw_adder *adder, sw_milestone milestone)
{
    append(adder, (sw_addition){.milestone = milestone});
}

/* NULL if the term has to travel. */
static const float *in_place(const sw_adder *adder, const sw_addition *addition)
{
    return (const float *)sw_window_at(adder->comm, addition->window, addition->rank,
                                       (size_t)addition->offset * sizeof(float));
}

static float *slot_of(const sw_adder *adder, const sw_addition *addition)
{
    return adder->slots + addition->slot * adder->chunk_elems;
}

static void request_terms(sw_adder *adder)
{
    while (adder->requested < adder->count && adder->requested - adder->first < SW_ADDER_SLOTS) {
        sw_addition *addition = &adder->queue[adder->requested++];
        int slot = addition->slot = adder->next_slot;
        adder->next_slot = (adder->next_slot + 1) % SW_ADDER_SLOTS;
        if (!addition->window || in_place(adder, addition)) continue;
        sw_window_read_after(adder->comm, adder->vacated[slot], addition->window, addition->rank,
                             (size_t)addition->offset * sizeof(float),
                             (size_t)addition->count * sizeof(float), slot_of(adder, addition),
                             &adder->pending[slot]);
    }
}

/* The first addition's term, and those of the next ones that go into the same sum and are here. */
static void list_terms(const sw_adder *adder, sw_terms *terms)
{
    const sw_addition *first = &adder->queue[adder->first], *next = first;
    const float *term = in_place(adder, first);
    terms->replaces = first->is_first;
    terms->count = 1;
    terms->at[0] = term ? term : slot_of(adder, first);
    while (++next < adder->queue + adder->count && terms->count < SW_MOST_TERMS && next->window &&
           next->sum == first->sum && next->count == first->count && !next->is_first &&
           (term = in_place(adder, next)))
        terms->at[terms->count++] = term;
}

/* Returns how many additions it did. */
static size_t add(sw_adder *adder, sw_addition addition)
{
    const sw_device *device = sw_comm_device(adder->comm);
    sw_terms terms;
    list_terms(adder, &terms);
    /* Terms that lie in place need no request, and must not be extended meanwhile. */
    if (adder->requested < adder->first + (size_t)terms.count)
        adder->requested = adder->first + (size_t)terms.count;
    bool uses_slot = !in_place(adder, &addition);
    double start_s = sw_now_s();
    adder->is_adding = true;
    sw_comm_unlock(adder->comm);
    device->add(device, SW_REDUCE, addition.sum, &terms, addition.count);
    sw_comm_lock(adder->comm);
    if (uses_slot) adder->vacated[addition.slot] = device->mark(device, SW_REDUCE);
    adder->is_adding = false;
    int64_t size_bytes = terms.count * addition.count * (int64_t)sizeof(float);
    sw_comm_trace(adder->comm, (sw_traced){.track = SW_TRACK_REDUCTION,
                                           .name = "add",
                                           .start_s = start_s,
                                           .size_bytes = size_bytes});
    return (size_t)terms.count;
}

void sw_adder_advance(sw_adder *adder, bool *moved)
{
    /* About a chunk at a time, so that other ranks are served in between. */
    for (int64_t done = 0; done < adder->chunk_elems;) {
        request_terms(adder);
        if (adder->is_adding || sw_adder_is_empty(adder)) return;
        sw_addition addition = adder->queue[adder->first];
        if (adder->pending[addition.slot] > 0) return;
        size_t done_count = addition.window ? add(adder, addition) : 1;
        adder->first += done_count;
        if (!addition.window) addition.milestone.reached(&addition.milestone);
        done += sw_max((int64_t)done_count * addition.count, SW_BLOCK_ELEMS);
        *moved = true;
    }
}

bool sw_adder_is_empty(const sw_adder *adder)
{
    return adder->first == adder->count;
}

bool sw_adder_is_reading(const sw_adder *adder)
{
    for (int slot = 0; slot < SW_ADDER_SLOTS; slot++)
        if (adder->pending[slot] > 0) return true;
    return adder->is_adding;
}
