/* Note on writes. The ranks of a shard group count their writes. Before its nth write a rank tells
 * the group that it has stopped reading, and waits until all have said so; afterwards it tells them
 * which units it wrote. A rank that has made n writes reads only once all have finished n. So no
 * read overlaps a write, none is stale, and a rank that only reads never waits for another's call
 * beyond the end of a write that it took part in itself. */
#ifndef SW_ENGINE_WRITES_H
#define SW_ENGINE_WRITES_H

#include "engine/notes.h"

typedef struct sw_writes {
    int depth;
    int64_t count;          /* begun on this rank */
    int64_t *ready, *done;  /* for each rank of the shard group */
    bool *unit_was_written; /* in the open write */
    bool *copy_is_stale;    /* for each tensor */
} sw_writes;

sw_status sw_writes_init(sw_model *model);
void sw_writes_free(sw_writes *writes);
/* Locked. */
void sw_writes_receive(sw_model *model, int from, const sw_note *note, const bool *units);

/* Fails if a bracket or a summon is open. */
sw_status sw_write_check(const sw_model *model, const char *call);
sw_status sw_write_begin(sw_model *model, const char *call);
/* `copy_is_current` says that the writer keeps the copy in the compute type up to date itself. */
void sw_write_mark(sw_model *model, int param, bool copy_is_current);
void sw_write_end(sw_model *model);

/* Locked. Waits until the whole shard group's weights may be read. */
sw_status sw_writes_await(sw_model *model, const char *call);

#endif
