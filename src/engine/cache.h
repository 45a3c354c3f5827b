/* Whole units in the compute type, for a rank that can't read its shard group's memory in place.
 * It learns which bracket follows which, and fetches ahead. All but the first function are locked.
 */
#ifndef SW_ENGINE_CACHE_H
#define SW_ENGINE_CACHE_H

#include "device/reservation.h"
#include "engine/arena.h"

typedef struct sw_cache_entry {
    int64_t offset; /* -1 if it has no room */
    bool is_current;
    int pending;
    int64_t wanted_at;
    sw_mark used; /* the compute stream is done with its room from there on */
} sw_cache_entry;

typedef struct sw_cache {
    /* The arena, then a place of its own for each unit, which takes memory only under a
     * strategy that keeps all units, or if more are in use at once than the arena holds. */
    sw_reservation memory;
    sw_mark vacated; /* the latest `used` of those that have left the arena */
    sw_arena arena;
    sw_cache_entry *entries; /* NULL if there is no need for a cache */
    int *successors;         /* indexed by, and holding, 2 * unit + pass; -1 if unknown */
    int last_bracket;
    int64_t clock;
} sw_cache;

sw_status sw_cache_init(sw_model *model);
void sw_cache_free(sw_model *model);

/* The result lasts while the unit is in a bracket. */
sw_status sw_cache_fetch(sw_model *model, int unit, const char *call, const char **weights);
/* The unit's last bracket has ended. Not locked. */
void sw_cache_leave(sw_model *model, int unit);
/* Notes a bracket whose units have been fetched, and starts on those that should come next. */
void sw_cache_look_ahead(sw_model *model, int unit, sw_pass pass);
void sw_cache_invalidate(sw_model *model, const bool *units);

bool sw_cache_is_idle(const sw_model *model);
sw_status sw_cache_await_idle(sw_model *model, const char *call);

#endif
