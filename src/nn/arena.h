/* Places blocks in one range of bytes, each in the lowest gap that fits. It deals in offsets alone,
 * so the same calls can first measure a pass and then run it. Start from a zeroed arena. */
#ifndef SW_NN_ARENA_H
#define SW_NN_ARENA_H

#include "base/error.h"

typedef struct sw_tape_extent {
    int64_t begin, end;
} sw_tape_extent;

typedef struct sw_tape_arena {
    sw_tape_extent *used; /* in order */
    size_t count, capacity;
    int64_t peak_bytes;
} sw_tape_arena;

sw_status sw_tape_arena_take(sw_tape_arena *arena, int64_t size_bytes, int64_t *offset);
void sw_tape_arena_give_back(sw_tape_arena *arena, int64_t offset);

/* Forgets the blocks and the peak. */
void sw_tape_arena_reset(sw_tape_arena *arena);
void sw_tape_arena_destroy(sw_tape_arena *arena);

#endif
