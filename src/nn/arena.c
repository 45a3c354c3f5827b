#include "nn/arena.h"

#include <string.h>

#include "base/memory.h"
#include "base/numbers.h"

#define ALIGNMENT_BYTES 256
#define MAX_BYTES (INT64_C(1) << 60)

sw_status sw_tape_arena_take(sw_tape_arena *arena, int64_t size_bytes, int64_t *offset)
{
    if (size_bytes > MAX_BYTES - arena->peak_bytes)
        return SW_FAIL(SW_ERR_MEMORY, "the activations would not fit in any memory");
    SW_TRY(sw_reserve(&arena->used, &arena->capacity, arena->count + 1, sizeof *arena->used));
    size_bytes = sw_round_up(sw_max(size_bytes, 1), ALIGNMENT_BYTES);
    int64_t begin = 0;
    size_t place = 0;
    while (place < arena->count && arena->used[place].begin - begin < size_bytes)
        begin = arena->used[place++].end;
    sw_tape_extent *extent = &arena->used[place];
    memmove(extent + 1, extent, (arena->count++ - place) * sizeof *extent);
    *extent = (sw_tape_extent){begin, begin + size_bytes};
    arena->peak_bytes = sw_max(arena->peak_bytes, extent->end);
    *offset = begin;
    return SW_OK;
}

void sw_tape_arena_give_back(sw_tape_arena *arena, int64_t offset)
{
    for (size_t place = arena->count; place-- > 0;) {
        sw_tape_extent *extent = &arena->used[place];
        if (extent->begin != offset) continue;
        memmove(extent, extent + 1, (--arena->count - place) * sizeof *extent);
        return;
    }
}

void sw_tape_arena_reset(sw_tape_arena *arena)
{
    arena->count = 0;
    arena->peak_bytes = 0;
}

void sw_tape_arena_destroy(sw_tape_arena *arena)
{
    sw_free(arena->used);
    *arena = (sw_tape_arena){0};
}
