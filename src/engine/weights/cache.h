/* Unsharded units in the compute type, for a rank that can't read its shard group's memory in
 * place. It learns which bracket follows which, and fetches ahead.
 *
 * Note on fetches. Each is a ballot in the shard group's vote. One that all agree on is an
 * all-gather, and any other is read straight from the owners. What is fetched, and to where,
 * follows from the caller's calls alone and never from timing, so ranks that make the same calls
 * agree. A fetch starts once the earlier ones that used its room are finished. All functions but
 * the first two are locked. */
#ifndef SW_ENGINE_CACHE_H
#define SW_ENGINE_CACHE_H

#include "engine/all_gather.h"
#include "engine/arena.h"
#include "engine/weights/store.h"

typedef struct sw_fetch sw_fetch;

typedef struct sw_cache_entry {
    int64_t offset; /* -1 if it has no room */
    bool is_current;
    sw_fetch *fetch; /* NULL once it is finished */
    int64_t wanted_at;
    int pin_count;
    sw_mark used; /* the compute stream is done with its room from there on */
} sw_cache_entry;

typedef struct sw_cache {
    const sw_site *site;
    const sw_store *store;
    sw_vote *vote;
    /* The arena, then a place of its own for each unit, which takes memory only under a strategy
     * that keeps all units, or if more are in use at once than the arena holds. */
    sw_window window;
    sw_rooms rooms;
    sw_arena arena;
    sw_mark vacated;                   /* the latest `used` of those that have left the arena */
    sw_cache_entry *entries;           /* NULL if there is no need for a cache */
    sw_fetch *fetches, *spare_fetches; /* oldest first */
    sw_all_gather gather;
    sw_clique *clique; /* if there is one, it does the all-gathers */
    int *successors;   /* indexed by, and holding, 2 * unit + pass; -1 if unknown */
    int last_bracket;
    int64_t clock;
} sw_cache;

/* Free it after a failure too. Opening is collective. */
sw_status sw_cache_init(sw_cache *self, const sw_store *store, sw_vote *vote);
sw_status sw_cache_open(sw_cache *self, sw_call call);
void sw_cache_free(sw_cache *self);

/* Starts to fetch a unit if need be, and keeps it where it is until it is unpinned. */
sw_status sw_cache_pin(sw_cache *self, int unit, const char **weights);
sw_status sw_cache_await(sw_cache *self, int unit, const char *call);
/* Must follow a pin or a look ahead before the caller returns; see clique.h. */
sw_status sw_cache_await_launches(sw_cache *self, const char *call);
/* Not locked. */
void sw_cache_unpin(sw_cache *self, int unit);
/* Notes a bracket, and starts on the units that should come next, unless `is_skipped` says no. */
void sw_cache_look_ahead(sw_cache *self, int unit, sw_pass pass,
                         bool (*is_skipped)(void *context, int unit), void *context);

void sw_cache_invalidate(sw_cache *self, const bool *units);
/* When it is idle and nothing is pinned: gives up what ranks that went their own ways differ in. */
void sw_cache_forget(sw_cache *self);

void sw_cache_advance(sw_cache *self, bool *moved);
bool sw_cache_is_idle(const sw_cache *self);
sw_status sw_cache_await_idle(sw_cache *self, const char *call);

#endif
