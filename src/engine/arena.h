/* Shares out a fixed range of offsets, lowest first. */
#ifndef SW_ENGINE_ARENA_H
#define SW_ENGINE_ARENA_H

#include "engine/placement.h"

typedef struct sw_arena {
    int64_t size;
    sw_range *taken; /* in order */
    int count, capacity;
} sw_arena;

/* At most `capacity` ranges are out at a time. */
sw_status sw_arena_init(sw_arena *arena, int64_t size, int capacity);
void sw_arena_free(sw_arena *arena);

/* The start of `size` free offsets, or -1. */
int64_t sw_arena_claim(sw_arena *arena, int64_t size);
void sw_arena_return(sw_arena *arena, int64_t start);

#endif
