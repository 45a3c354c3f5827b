#include "engine/gradients/sum.h"

#include <string.h>
#include <xxhash.h>

#include "base/memory.h"

sw_status sw_sum_init(sw_sum *self, const sw_site *site)
{
    size_t param_count = (size_t)site->layout->param_count;
    self->site = site;
    self->tensors = sw_calloc(param_count, sizeof *self->tensors);
    self->is_carried = sw_calloc(param_count, sizeof(bool));
    self->is_summed = sw_calloc(param_count, sizeof(bool));
    if (!self->tensors || !self->is_carried || !self->is_summed) return SW_ERR_MEMORY;

    /* Room for two micro-batches from each rank, so that a steady step allocates nothing. */
    size_t terms = 2 * (size_t)site->layout->unit_count * (size_t)site->topology.hosts.rank_count;
    size_t chunks =
        (size_t)(site->place.trainable.whole_elems / SW_ADDER_CHUNK_ELEMS) + param_count;
    return sw_adder_init(&self->adder, site->comm, site->is_trainable ? 2 * (terms + chunks) : 1,
                         sw_largest_trainable_shard(&site->place));
}

static sw_status open_window(const sw_site *site, sw_call call, size_t size_bytes,
                             bool is_seldom_read, sw_window *window)
{
    if (site->offloads_shards) return sw_window_open_pinned(site->comm, call, size_bytes, window);
    return sw_window_reserve(site->comm, call, size_bytes, size_bytes, is_seldom_read, window);
}

sw_status sw_sum_open(sw_sum *self, sw_call call)
{
    const sw_site *site = self->site;
    const sw_packing *packing = &site->place.trainable;
    /* It follows from a hint, in which ranks may differ. */
    bool wants_pool = sw_sum_is_pooled(&site->topology, site->device->is_host), is_unanimous;
    SW_TRY(sw_compare(site->comm, call, wants_pool, &is_unanimous));
    self->is_pooled = wants_pool && is_unanimous;
    self->is_whole = self->is_pooled || sw_gradient_is_whole(&site->topology);
    size_t bytes =
        (size_t)(self->is_whole ? packing->whole_elems : packing->local_elems) * sizeof(float);
    bool stays = site->replica_group.count == 1 && sw_team_count(&site->topology) == 1;
    SW_TRY(self->is_pooled
               ? sw_window_open(site->comm, call, bytes, site->team.count, &self->window)
               : open_window(site, call, bytes, stays, &self->window));
    if (!site->is_trainable || !sw_sum_needs_spare(&site->topology)) return SW_OK;
    bytes = (size_t)packing->slice_elems * sizeof(float);
    return open_window(site, call, bytes, true, &self->spare);
}

void sw_sum_free(sw_sum *self)
{
    if (!self->site) return;
    sw_window_close(self->site->comm, &self->window);
    sw_window_close(self->site->comm, &self->spare);
    sw_adder_free(&self->adder);
    sw_free(self->tensors);
    sw_free(self->is_carried);
    sw_free(self->is_summed);
}

float *sw_sum_at(const sw_sum *self, int unit, int64_t position)
{
    return (float *)self->window.memory +
           sw_buffer_offset(&self->site->place.trainable, unit, position, self->is_whole);
}

int64_t sw_sum_base(const sw_sum *self, int unit)
{
    const sw_site *site = self->site;
    int64_t start = sw_shard_range(&site->place, unit, site->topology.mesh.shard_index).start;
    return sw_buffer_offset(&site->place.trainable, unit, start, self->is_whole) -
           sw_packed_position(&site->place.trainable, unit, start);
}

sw_shard sw_sum_shard(const sw_sum *self, int param)
{
    return sw_shard_in(self->site, &self->site->place.trainable, param,
                       (float *)self->window.memory, self->is_whole);
}

sw_sharded sw_sum_sharded(const sw_sum *self)
{
    return (sw_sharded){self->site, &self->site->place.trainable, &self->window, sizeof(float),
                        self->is_whole};
}

void sw_sum_discard(sw_sum *self)
{
    const sw_site *site = self->site;
    const sw_packing *packing = &site->place.trainable;
    sw_window_discard(site->comm, &self->spare);
    if (!self->is_pooled) sw_window_discard(site->comm, &self->window);
    for (int unit = 0; self->is_pooled && unit < site->layout->unit_count; unit++) {
        sw_range own = sw_packed_range(
            packing, unit, sw_shard_range(&site->place, unit, site->topology.mesh.shard_index));
        sw_window_discard_part(site->comm, &self->window,
                               (size_t)(packing->units[unit].whole_offset + own.start) *
                                   sizeof(float),
                               (size_t)sw_range_size(own) * sizeof(float));
    }
}

/* The two buffers, as terms. */

static sw_term the_sum(const sw_sum *self, int unit)
{
    return (sw_term){&self->window, self->site->rank, .base = sw_sum_base(self, unit)};
}

static sw_range own_slice(const sw_sum *self, int unit)
{
    return sw_summed_range(&self->site->place, unit, self->site->rank);
}

static sw_term the_spare(const sw_sum *self, int unit)
{
    const sw_packing *packing = &self->site->place.trainable;
    int64_t base = packing->units[unit].slice_offset -
                   sw_packed_position(packing, unit, own_slice(self, unit).start);
    return (sw_term){&self->spare, self->site->rank, .base = base};
}

static void push(sw_sum *self, int unit, sw_term to, sw_term from, sw_range range, bool is_first)
{
    if (sw_range_size(range) == 0 || !from.window) return;
    range = sw_packed_range(&self->site->place.trainable, unit, range);
    sw_adder_push(&self->adder,
                  (sw_addition){.window = from.window,
                                .rank = from.rank,
                                .offset = from.base + range.start,
                                .sum = (float *)to.window->memory + (to.base + range.start),
                                .count = sw_range_size(range),
                                .is_first = is_first});
}

static void close_group(sw_sum *self, sw_tensor_sum *tensor, int unit, sw_range range)
{
    if (tensor->has_partial)
        push(self, unit, the_sum(self, unit), the_spare(self, unit), range, false);
    tensor->has_partial = false;
}

static void keep_carried(sw_sum *self, int unit, sw_range range)
{
    push(self, unit, the_spare(self, unit), the_sum(self, unit),
         sw_range_meet(range, own_slice(self, unit)), true);
}

static void add_term(sw_sum *self, sw_tensor_sum *tensor, int param, sw_term term, sw_range range)
{
    const sw_topology *topology = &self->site->topology;
    int unit = self->site->layout->params[param].unit;
    bool is_carried = self->is_carried[param], was_fresh = tensor->is_fresh;
    tensor->is_fresh = true;
    if (sw_team_count(topology) > 1) {
        if (is_carried && !was_fresh) keep_carried(self, unit, range);
        push(self, unit, the_sum(self, unit), term, range, !was_fresh);
        return;
    }
    int64_t group = term.index / topology->sum_group;
    bool starts_group = !was_fresh || group != tensor->group, has_sum = was_fresh || is_carried;
    tensor->group = group;
    if (starts_group) {
        close_group(self, tensor, unit, range);
        tensor->has_partial = has_sum && term.count < topology->sum_group;
    }
    if (tensor->has_partial)
        push(self, unit, the_spare(self, unit), term, range, starts_group);
    else
        push(self, unit, the_sum(self, unit), term, range, !has_sum);
}

void sw_sum_add(sw_sum *self, int unit, const sw_term *terms, int count, sw_range range,
                bool is_last)
{
    const sw_placement *place = &self->site->place;
    for (int i = 0; i < place->units[unit].param_count; i++) {
        int param = place->units[unit].params[i];
        sw_range part = sw_range_meet(sw_param_range(place, param), range);
        sw_tensor_sum tensor = self->tensors[param];
        for (const sw_term *term = terms; term < terms + count; term++)
            if (term->is_used[i]) add_term(self, &tensor, param, *term, part);
        if (is_last) self->tensors[param] = tensor;
    }
}

void sw_sum_close_unit(sw_sum *self, int unit)
{
    const sw_placement *place = &self->site->place;
    for (int i = 0; i < place->units[unit].param_count; i++) {
        int param = place->units[unit].params[i];
        close_group(self, &self->tensors[param], unit,
                    sw_range_meet(sw_param_range(place, param), own_slice(self, unit)));
        self->is_summed[place->units[unit].first_flag + i] = self->tensors[param].is_fresh;
    }
}

void sw_sum_add_teams(sw_sum *self, int unit, const sw_term *terms, int count, sw_range range)
{
    const sw_placement *place = &self->site->place;
    for (int i = 0; i < place->units[unit].param_count; i++) {
        int param = place->units[unit].params[i];
        sw_range part = sw_range_meet(sw_param_range(place, param), range);
        bool is_carried = self->is_carried[param], is_summed = false;
        for (const sw_term *term = terms; term < terms + count; term++) {
            if (!term->is_used[i]) continue;
            if (!is_summed && is_carried && !self->tensors[param].is_fresh)
                keep_carried(self, unit, part);
            push(self, unit, the_spare(self, unit), *term, part, !is_summed && !is_carried);
            is_summed = true;
        }
        if (is_summed) push(self, unit, the_sum(self, unit), the_spare(self, unit), part, true);
        self->is_summed[place->units[unit].first_flag + i] = is_summed;
    }
}

uint64_t sw_sum_digest_of_used(const sw_sum *self)
{
    uint64_t digest = 0;
    for (int param = 0; param < self->site->layout->param_count; param++)
        if (self->tensors[param].is_fresh)
            digest = XXH3_64bits_withSeed(&param, sizeof param, digest);
    return digest;
}

void sw_sum_end_round(sw_sum *self)
{
    const sw_site *site = self->site;
    for (const sw_unit_place *unit = site->place.units;
         unit < site->place.units + site->layout->unit_count; unit++)
        for (int i = 0; i < unit->param_count; i++)
            self->is_carried[unit->params[i]] |= self->is_summed[unit->first_flag + i];
    memset(self->is_summed, 0, (size_t)site->layout->param_count);
    memset(self->tensors, 0, (size_t)site->layout->param_count * sizeof *self->tensors);
}
