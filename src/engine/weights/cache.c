#include "engine/weights/cache.h"

#include "base/memory.h"

#define LOOK_AHEAD_BRACKETS 2
#define FIRST_SPARE_FETCHES 16

typedef enum fetch_phase {
    VOTING,
    DECIDED,
    COPYING,   /* this rank's own shard */
    LAUNCHING, /* in place of that, on a clique */
    MOVING
} fetch_phase;

struct sw_fetch {
    fetch_phase phase;
    bool is_agreed, is_gathered; /* the second once `job` has started */
    sw_mark mark;                /* that its phase waits for */
    sw_gather_job job;
    int pending; /* if it is read */
    sw_fetch *next;
};

static size_t bytes_of(const sw_cache *self, int64_t elem_count)
{
    return (size_t)elem_count * sw_dtype_size(self->site->dtype);
}

static int64_t elems_of(const sw_cache *self, int unit)
{
    return self->site->place.units[unit].elem_count;
}

static char *memory_at(const sw_cache *self, int64_t offset)
{
    return sw_window_at(self->site->comm, &self->window, self->site->rank, bytes_of(self, offset));
}

static sw_range shard_of(const sw_placement *place, int unit, int rank)
{
    return sw_shard_range(place, unit, rank % place->shard_count);
}

static sw_status add_spare_fetch(sw_cache *self)
{
    sw_fetch *fetch = sw_calloc(1, sizeof *fetch);
    if (!fetch) return SW_ERR_MEMORY;
    fetch->next = self->spare_fetches;
    self->spare_fetches = fetch;
    return SW_OK;
}

sw_status sw_cache_init(sw_cache *self, const sw_store *store, sw_vote *vote)
{
    const sw_site *site = store->site;
    *self = (sw_cache){.site = site, .store = store, .vote = vote};
    if (store->is_whole) return SW_OK;
    int unit_count = site->layout->unit_count;
    self->rooms = sw_site_rooms(site, false, sw_drops_weights(&site->topology),
                                sw_group_has_clique(site->comm, site->shard_group));
    SW_TRY(sw_arena_init(&self->arena, self->rooms.arena_elems, unit_count));
    self->entries = sw_calloc((size_t)unit_count, sizeof *self->entries);
    self->successors = sw_calloc(2 * (size_t)unit_count, sizeof *self->successors);
    if (!self->entries || !self->successors) return SW_ERR_MEMORY;
    for (int unit = 0; unit < unit_count; unit++) self->entries[unit].offset = -1;
    for (int bracket = 0; bracket < 2 * unit_count; bracket++) self->successors[bracket] = -1;
    for (int i = 0; i < FIRST_SPARE_FETCHES; i++) SW_TRY(add_spare_fetch(self));
    self->gather = (sw_all_gather){site,
                                   SW_NOTE_WEIGHTS,
                                   site->shard_group,
                                   &self->window,
                                   sw_dtype_size(site->dtype),
                                   .range_of = shard_of};
    return sw_all_gather_init(&self->gather);
}

sw_status sw_cache_open(sw_cache *self, sw_call call)
{
    if (!self->entries) return SW_OK;
    const sw_site *site = self->site;
    SW_TRY(sw_clique_open(site->comm, call, site->shard_group, &self->clique));
    return sw_window_reserve(site->comm, call, bytes_of(self, sw_rooms_end(self->rooms) + 1),
                             bytes_of(self, self->arena.size), false, &self->window);
}

static void free_fetches(sw_fetch *fetch)
{
    for (sw_fetch *next; fetch; fetch = next) {
        next = fetch->next;
        sw_free(fetch);
    }
}

void sw_cache_free(sw_cache *self)
{
    if (!self->site) return;
    sw_window_close(self->site->comm, &self->window);
    sw_all_gather_free(&self->gather);
    sw_arena_free(&self->arena);
    free_fetches(self->fetches);
    free_fetches(self->spare_fetches);
    sw_free(self->entries);
    sw_free(self->successors);
}

/* Where units go. */

static bool is_in_arena(const sw_cache *self, const sw_cache_entry *entry)
{
    return entry->offset >= 0 && entry->offset < self->arena.size;
}

/* The unit in the arena that was wanted longest ago and isn't wanted now, or NULL. */
static sw_cache_entry *choose_victim(const sw_cache *self)
{
    sw_cache_entry *victim = NULL;
    for (int unit = 0; unit < self->site->layout->unit_count; unit++) {
        sw_cache_entry *entry = &self->entries[unit];
        if (is_in_arena(self, entry) && entry->pin_count == 0 && entry->wanted_at < self->clock &&
            (!victim || entry->wanted_at < victim->wanted_at))
            victim = entry;
    }
    return victim;
}

static void evict(sw_cache *self, sw_cache_entry *entry)
{
    if (is_in_arena(self, entry)) sw_arena_return(&self->arena, entry->offset);
    self->vacated = sw_max(self->vacated, entry->used);
    *entry = (sw_cache_entry){.offset = -1};
}

static sw_status take_own_place(sw_cache *self, int unit)
{
    int64_t offset = sw_own_place(self->rooms, unit);
    SW_TRY(sw_window_claim(&self->window, bytes_of(self, offset),
                           bytes_of(self, sw_room_elems(self->rooms, unit))));
    self->entries[unit].offset = offset;
    self->entries[unit].used = sw_comm_mark(self->site->comm);
    return SW_OK;
}

/* A unit that is only guessed at may be left without. */
static sw_status find_room(sw_cache *self, int unit, bool is_needed)
{
    sw_cache_entry *entry = &self->entries[unit];
    while (entry->offset < 0) {
        entry->offset = sw_arena_claim(&self->arena, sw_room_elems(self->rooms, unit));
        entry->used = self->vacated;
        if (entry->offset >= 0) break;
        sw_cache_entry *victim = choose_victim(self);
        if (!victim) return is_needed || self->arena.size == 0 ? take_own_place(self, unit) : SW_OK;
        evict(self, victim);
    }
    return SW_OK;
}

void sw_cache_invalidate(sw_cache *self, const bool *units)
{
    for (int unit = 0; self->entries && unit < self->site->layout->unit_count; unit++)
        if (units[unit]) self->entries[unit].is_current = false;
}

void sw_cache_forget(sw_cache *self)
{
    for (int unit = 0; self->arena.size > 0 && unit < self->site->layout->unit_count; unit++)
        evict(self, &self->entries[unit]);
}

/* What is fetched. */

static void take_verdict(const sw_ballot *ballot, bool is_agreed)
{
    sw_fetch *fetch = ballot->context;
    fetch->phase = DECIDED;
    fetch->is_agreed = is_agreed;
}

static sw_status want(sw_cache *self, int unit, bool is_needed)
{
    sw_cache_entry *entry = &self->entries[unit];
    entry->wanted_at = self->clock;
    if (entry->is_current || elems_of(self, unit) == 0) return SW_OK;
    SW_TRY(find_room(self, unit, is_needed));
    if (entry->offset < 0) return SW_OK;
    if (!self->spare_fetches) SW_TRY(add_spare_fetch(self));

    sw_fetch *fetch = entry->fetch = self->spare_fetches, **end = &self->fetches;
    self->spare_fetches = fetch->next;
    *fetch = (sw_fetch){.mark = entry->used, .job = {.unit = unit, .base = entry->offset}};
    while (*end) end = &(*end)->next;
    *end = fetch;
    entry->is_current = true;
    uint64_t value =
        sw_note_digest((sw_note){.kind = SW_NOTE_WEIGHTS, .unit = unit}, (sw_bytes){0});
    /* A clique's stream waits for the room, so its ballot needn't. */
    sw_vote_cast(self->vote,
                 (sw_ballot){value, self->clique ? 0 : fetch->mark, take_verdict, fetch});
    sw_comm_wake_service(self->site->comm);
    return SW_OK;
}

sw_status sw_cache_pin(sw_cache *self, int unit, const char **weights)
{
    self->clock++;
    SW_TRY(want(self, unit, true));
    self->entries[unit].pin_count++;
    *weights = memory_at(self, sw_max(self->entries[unit].offset, 0));
    if (!*weights) *weights = self->window.memory; /* of an empty unit */
    return SW_OK;
}

void sw_cache_unpin(sw_cache *self, int unit)
{
    self->entries[unit].pin_count--;
    self->entries[unit].used = sw_comm_mark(self->site->comm);
}

void sw_cache_look_ahead(sw_cache *self, int unit, sw_pass pass,
                         bool (*is_skipped)(void *context, int unit), void *context)
{
    if (!self->entries) return;
    int bracket = 2 * unit + (int)pass;
    self->successors[self->last_bracket] = bracket;
    self->last_bracket = bracket;
    for (int i = 0; i < LOOK_AHEAD_BRACKETS; i++) {
        int next = self->successors[bracket];
        /* After a backward pass comes a step, as likely as not, which would waste the fetch. */
        if (next < 0 || next % 2 < bracket % 2) return;
        const sw_unit_place *place = &self->site->place.units[next / 2];
        for (int home = -1; home < place->home_count; home++) {
            int wanted = home < 0 ? next / 2 : place->homes[home];
            /* A lack of memory can wait until the unit is needed. */
            if (!is_skipped(context, wanted)) (void)want(self, wanted, false);
        }
        bracket = next;
    }
}

/* How it gets here. */

static sw_range room_of(const sw_cache *self, const sw_fetch *fetch)
{
    return (sw_range){fetch->job.base,
                      fetch->job.base + sw_room_elems(self->rooms, fetch->job.unit)};
}

static bool has_room(const sw_cache *self, const sw_fetch *fetch)
{
    for (const sw_fetch *earlier = self->fetches; earlier != fetch; earlier = earlier->next)
        if (sw_range_size(sw_range_meet(room_of(self, earlier), room_of(self, fetch))) > 0)
            return false;
    return sw_comm_has_passed(self->site->comm, fetch->mark);
}

static char *own_shard(const sw_cache *self, int unit)
{
    return sw_store_rounded(self->store).window->memory +
           bytes_of(self, self->site->place.all.units[unit].local_offset);
}

static void copy_own_shard(sw_cache *self, sw_fetch *fetch)
{
    const sw_site *site = self->site;
    int unit = fetch->job.unit;
    sw_range own = sw_range_meet((sw_range){0, elems_of(self, unit)},
                                 shard_of(&site->place, unit, site->rank));
    site->device->copy(site->device, SW_TRANSFER,
                       memory_at(self, fetch->job.base) + bytes_of(self, own.start),
                       own_shard(self, unit), bytes_of(self, sw_range_size(own)));
    fetch->mark = site->device->mark(site->device, SW_TRANSFER);
    fetch->phase = COPYING;
}

static void start_moving(sw_cache *self, sw_fetch *fetch)
{
    int unit = fetch->job.unit;
    fetch->phase = MOVING;
    fetch->is_gathered = fetch->is_agreed;
    if (fetch->is_agreed)
        sw_all_gather_start(&self->gather, &fetch->job);
    else
        sw_sharded_read(sw_store_rounded(self->store), unit, (sw_range){0, elems_of(self, unit)},
                        true, 0, memory_at(self, fetch->job.base), &fetch->pending);
}

static bool is_on_clique(const sw_cache *self, const sw_fetch *fetch)
{
    return self->clique && fetch->is_agreed;
}

/* Earlier fetches into its room were agreed too, and are ahead of it on the stream. */
static void launch(sw_cache *self, sw_fetch *fetch)
{
    const sw_site *site = self->site;
    sw_clique *clique = self->clique;
    size_t shard_bytes = bytes_of(self, site->place.units[fetch->job.unit].shard_elems);
    for (int member = 0; member < clique->group.count; member++)
        clique->received[member] = (sw_member_buffer){
            memory_at(self, fetch->job.base) + (size_t)member * shard_bytes, shard_bytes};
    clique->sent[clique->member] =
        (sw_member_buffer){own_shard(self, fetch->job.unit), shard_bytes};
    site->device->wait(site->device, SW_REDUCE, fetch->mark);
    sw_clique_start(site->comm, clique, SW_ALL_GATHER);
    fetch->phase = LAUNCHING;
}

/* These two return whether the fetch is moving. */
static bool advance_on_clique(sw_cache *self, sw_fetch *fetch)
{
    const sw_site *site = self->site;
    if (fetch->phase == DECIDED && sw_cliques_are_free(site->comm)) launch(self, fetch);
    if (fetch->phase != LAUNCHING || !sw_cliques_are_free(site->comm)) return false;
    fetch->mark = site->device->mark(site->device, SW_REDUCE);
    fetch->phase = MOVING;
    return true;
}

static bool advance_by_transfers(sw_cache *self, sw_fetch *fetch)
{
    if (fetch->phase == DECIDED && has_room(self, fetch)) copy_own_shard(self, fetch);
    if (fetch->phase != COPYING || !sw_comm_has_passed(self->site->comm, fetch->mark)) return false;
    start_moving(self, fetch);
    return true;
}

static bool is_finished(const sw_cache *self, const sw_fetch *fetch)
{
    if (is_on_clique(self, fetch)) return sw_comm_has_passed(self->site->comm, fetch->mark);
    return fetch->is_agreed ? sw_gather_job_is_finished(&fetch->job) : fetch->pending == 0;
}

/* Where the others still need this rank's part of it, a unit is here before it is finished. */
static bool has_arrived(void *context)
{
    const sw_fetch *fetch = ((sw_cache_entry *)context)->fetch;
    return !fetch || (fetch->is_gathered && sw_gather_job_has_arrived(&fetch->job));
}

static void retire_finished(sw_cache *self, bool *moved)
{
    for (sw_fetch **link = &self->fetches, *fetch; (fetch = *link) && fetch->phase == MOVING;) {
        if (!is_finished(self, fetch)) {
            link = &fetch->next;
            continue;
        }
        sw_cache_entry *entry = &self->entries[fetch->job.unit];
        if (entry->fetch == fetch) entry->fetch = NULL;
        *link = fetch->next;
        fetch->next = self->spare_fetches;
        self->spare_fetches = fetch;
        *moved = true;
    }
}

void sw_cache_advance(sw_cache *self, bool *moved)
{
    /* In order, since all ranks number their all-gathers as they start. */
    for (sw_fetch *fetch = self->fetches; fetch; fetch = fetch->next) {
        if (fetch->phase == MOVING) continue;
        if (!(is_on_clique(self, fetch) ? advance_on_clique : advance_by_transfers)(self, fetch))
            break;
        *moved = true;
    }
    sw_all_gather_advance(&self->gather, moved);
    retire_finished(self, moved);
}

sw_status sw_cache_await(sw_cache *self, int unit, const char *call)
{
    sw_comm *comm = self->site->comm;
    SW_TRY(sw_comm_wait(comm, &(sw_wait){call, has_arrived, NULL, &self->entries[unit]}));
    /* An abort ends a collective too. */
    return self->clique ? sw_comm_status(comm, call) : SW_OK;
}

static bool has_launched_all(void *context)
{
    const sw_cache *self = context;
    for (const sw_fetch *fetch = self->fetches; self->clique && fetch; fetch = fetch->next)
        if (fetch->phase == VOTING || (fetch->is_agreed && fetch->phase != MOVING)) return false;
    return true;
}

sw_status sw_cache_await_launches(sw_cache *self, const char *call)
{
    return sw_comm_wait(self->site->comm, &(sw_wait){call, has_launched_all, NULL, self});
}

bool sw_cache_is_idle(const sw_cache *self)
{
    return !self->fetches;
}

static bool is_idle(void *cache)
{
    return sw_cache_is_idle(cache);
}

sw_status sw_cache_await_idle(sw_cache *self, const char *call)
{
    return sw_comm_wait(self->site->comm, &(sw_wait){call, is_idle, NULL, self});
}
