/* Note on writes. The ranks of a shard group count their writes. Before its nth write a rank tells
 * the group that it has stopped reading, and waits until all have said so; afterwards it tells them
 * which units it wrote. A rank that has made n writes reads only once all have finished n. So no
 * read overlaps a write, none is stale, and a rank that only reads never waits for another's call
 * beyond the end of a write that it took part in itself.
 *
 * Both are ballots in the group's vote, and one that is refused goes to every rank as a note. All
 * ranks meet at the start of a write, so that is where a broken vote restarts; see also
 * idle_votes.c. */
#ifndef SW_ENGINE_WRITES_H
#define SW_ENGINE_WRITES_H

#include "engine/weights/cache.h"

/* How many writes each rank of the shard group has begun, or ended. */
typedef struct sw_write_counts {
    int64_t own, agreed;
    int64_t *noted;
} sw_write_counts;

typedef struct sw_writes {
    const sw_site *site;
    const sw_store *store;
    sw_cache *cache;
    sw_vote *vote;
    int depth;
    sw_write_counts ready, done;
    bool *is_written;    /* for each unit, in the open write */
    bool *was_written;   /* and in the last one */
    bool *copy_is_stale; /* for each tensor */
} sw_writes;

/* Free it after a failure too. */
sw_status sw_writes_init(sw_writes *self, sw_cache *cache);
void sw_writes_free(sw_writes *self);
/* Locked. */
void sw_writes_receive(sw_writes *self, int from, const sw_note *note, const bool *units);

/* Writes nest. */
sw_status sw_write_begin(sw_writes *self, const char *call);
/* `copy_is_current` says that the writer keeps the copy in the compute type up to date itself. */
void sw_write_mark(sw_writes *self, int param, bool copy_is_current);
void sw_write_end(sw_writes *self);

/* Locked. Waits until the whole shard group's weights may be read. */
sw_status sw_writes_await(sw_writes *self, const char *call);

#endif
