#include "base/memory.h"
#include "engine/model.h"

#define LOOK_AHEAD_BRACKETS 2

static size_t bytes_of(const sw_model *model, int64_t elem_count)
{
    return (size_t)elem_count * sw_dtype_size(model->dtype);
}

sw_status sw_cache_init(sw_model *model)
{
    if (model->weights_are_whole) return SW_OK;
    sw_cache *cache = &model->cache;
    int unit_count = model->layout->unit_count;
    int64_t room = sw_mesh_drops_weights(&model->mesh) ? sw_model_working_elems(model, false) : 0;
    SW_TRY(sw_arena_init(&cache->arena, room, unit_count));
    SW_TRY(sw_reservation_init(&cache->memory, model->device,
                               bytes_of(model, room + sw_model_whole_elems(model) + 1),
                               bytes_of(model, room)));
    cache->entries = sw_calloc((size_t)unit_count, sizeof *cache->entries);
    cache->successors = sw_calloc(2 * (size_t)unit_count, sizeof *cache->successors);
    if (!cache->entries || !cache->successors) return SW_ERR_MEMORY;
    for (int unit = 0; unit < unit_count; unit++) cache->entries[unit].offset = -1;
    for (int bracket = 0; bracket < 2 * unit_count; bracket++) cache->successors[bracket] = -1;
    return SW_OK;
}

void sw_cache_free(sw_model *model)
{
    sw_cache *cache = &model->cache;
    sw_comm_free_reservation(model->comm, &cache->memory);
    sw_arena_free(&cache->arena);
    sw_free(cache->entries);
    sw_free(cache->successors);
}

/* The unit in the arena that was wanted longest ago and isn't wanted now, or NULL. */
static sw_cache_entry *choose_victim(const sw_model *model)
{
    const sw_cache *cache = &model->cache;
    sw_cache_entry *victim = NULL;
    for (int unit = 0; unit < model->layout->unit_count; unit++) {
        sw_cache_entry *entry = &cache->entries[unit];
        if (entry->offset >= 0 && entry->offset < cache->arena.size &&
            model->brackets[unit].reader_count == 0 && entry->wanted_at < cache->clock &&
            (!victim || entry->wanted_at < victim->wanted_at))
            victim = entry;
    }
    return victim;
}

static sw_status take_own_place(sw_model *model, int unit)
{
    sw_cache *cache = &model->cache;
    int64_t offset = cache->arena.size + sw_buffer_offset(&model->place, unit, 0, true);
    SW_TRY(sw_reservation_claim(&cache->memory, bytes_of(model, offset),
                                bytes_of(model, model->place.units[unit].elem_count)));
    cache->entries[unit].offset = offset;
    cache->entries[unit].used = sw_comm_mark(model->comm);
    return SW_OK;
}

/* Leaves the unit without room if that would take a wait, or its own place, and `call` is NULL. */
static sw_status find_room(sw_model *model, int unit, const char *call)
{
    sw_cache *cache = &model->cache;
    sw_cache_entry *entry = &cache->entries[unit];
    while (entry->offset < 0) {
        entry->offset = sw_arena_claim(&cache->arena, model->place.units[unit].elem_count);
        entry->used = cache->vacated;
        if (entry->offset >= 0) break;
        sw_cache_entry *victim = choose_victim(model);
        if (!victim && (call || cache->arena.size == 0)) return take_own_place(model, unit);
        if (!victim || (victim->pending > 0 && !call)) break;
        SW_TRY(sw_window_await(model->comm, call, &victim->pending));
        sw_arena_return(&cache->arena, victim->offset);
        cache->vacated = sw_max(cache->vacated, victim->used);
        victim->offset = -1;
        victim->is_current = false;
    }
    return SW_OK;
}

static char *memory_of(const sw_model *model, const sw_cache_entry *entry)
{
    return sw_reservation_at(&model->cache.memory, bytes_of(model, entry->offset), 1);
}

static sw_status start_fetch(sw_model *model, int unit, const char *call)
{
    sw_cache_entry *entry = &model->cache.entries[unit];
    entry->wanted_at = model->cache.clock;
    if (entry->is_current) return SW_OK;
    SW_TRY(find_room(model, unit, call));
    if (entry->offset < 0) return SW_OK;
    sw_model_read(model, entry->used, model->dtype == SW_F32 ? SW_MASTER : SW_COMPUTE_COPY, unit,
                  (sw_range){0, model->place.units[unit].elem_count}, memory_of(model, entry),
                  &entry->pending);
    entry->used = sw_comm_mark(model->comm); /* this rank's own part is copied there */
    entry->is_current = true;
    return SW_OK;
}

sw_status sw_cache_fetch(sw_model *model, int unit, const char *call, const char **weights)
{
    sw_cache_entry *entry = &model->cache.entries[unit];
    *weights = model->cache.memory.start.memory;
    if (model->place.units[unit].elem_count == 0) return SW_OK;
    model->cache.clock++;
    SW_TRY(start_fetch(model, unit, call));
    *weights = memory_of(model, entry);
    return sw_window_await(model->comm, call, &entry->pending);
}

void sw_cache_leave(sw_model *model, int unit)
{
    if (model->cache.entries) model->cache.entries[unit].used = sw_comm_mark(model->comm);
}

static void prefetch(sw_model *model, int unit)
{
    if (model->place.units[unit].elem_count > 0 && !model->brackets[unit].summoned)
        start_fetch(model, unit, NULL); /* it never waits, and a lack of memory can wait */
}

void sw_cache_look_ahead(sw_model *model, int unit, sw_pass pass)
{
    sw_cache *cache = &model->cache;
    if (!cache->entries) return;
    int bracket = 2 * unit + (int)pass;
    cache->successors[cache->last_bracket] = bracket;
    cache->last_bracket = bracket;
    for (int i = 0; i < LOOK_AHEAD_BRACKETS; i++) {
        int next = cache->successors[bracket];
        /* After a backward pass comes a step, as likely as not, which would waste the fetch. */
        if (next < 0 || next % 2 < bracket % 2) return;
        const sw_unit_place *place = &model->place.units[next / 2];
        prefetch(model, next / 2);
        for (int home = 0; home < place->home_count; home++) prefetch(model, place->homes[home]);
        bracket = next;
    }
}

void sw_cache_invalidate(sw_model *model, const bool *units)
{
    for (int unit = 0; model->cache.entries && unit < model->layout->unit_count; unit++)
        if (units[unit]) model->cache.entries[unit].is_current = false;
}

bool sw_cache_is_idle(const sw_model *model)
{
    for (int unit = 0; model->cache.entries && unit < model->layout->unit_count; unit++)
        if (model->cache.entries[unit].pending > 0) return false;
    return true;
}

static bool is_idle(void *model)
{
    return sw_cache_is_idle(model);
}

sw_status sw_cache_await_idle(sw_model *model, const char *call)
{
    return sw_comm_wait(model->comm, &(sw_wait){call, is_idle, NULL, model});
}
