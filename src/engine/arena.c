#include "engine/arena.h"

#include <string.h>

#include "base/memory.h"

sw_status sw_arena_init(sw_arena *arena, int64_t size, int capacity)
{
    *arena = (sw_arena){size, sw_calloc((size_t)capacity, sizeof(sw_range)), 0, capacity};
    return arena->taken ? SW_OK : SW_ERR_MEMORY;
}

void sw_arena_free(sw_arena *arena)
{
    sw_free(arena->taken);
}

int64_t sw_arena_claim(sw_arena *arena, int64_t size)
{
    size = sw_max(size, SW_BLOCK_ELEMS); /* so that no two ranges start at the same offset */
    int64_t start = 0;
    int at = 0;
    for (; at < arena->count && arena->taken[at].start - start < size; at++)
        start = arena->taken[at].end;
    if (start + size > arena->size || arena->count == arena->capacity) return -1;
    memmove(arena->taken + at + 1, arena->taken + at,
            (size_t)(arena->count++ - at) * sizeof(sw_range));
    arena->taken[at] = (sw_range){start, start + size};
    return start;
}

void sw_arena_return(sw_arena *arena, int64_t start)
{
    int at = 0;
    while (arena->taken[at].start != start) at++;
    memmove(arena->taken + at, arena->taken + at + 1,
            (size_t)(--arena->count - at) * sizeof(sw_range));
}
