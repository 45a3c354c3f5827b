/* Host memory for copies. A shared one is a memfd: each process that has it open holds all of it,
 * and it goes with the last of them. Nothing here is collective. */
#ifndef SW_CHECKPOINT_ARENA_H
#define SW_CHECKPOINT_ARENA_H

#include "comm/transport/segment.h"

/* Start from {0}. Another rank may be sent one, to compare it with its own or to reach it. */
typedef struct sw_copy_arena {
    char *memory;
    int64_t size_bytes;
    bool is_shared, is_prepared;
    sw_segment_address address; /* if it is shared */
} sw_copy_arena;

/* These two leave it empty if the system won't let the memory be shared. */
void sw_copy_arena_create_shared(sw_copy_arena *arena, int64_t size_bytes);
void sw_copy_arena_reach(sw_copy_arena *arena, const sw_copy_arena *theirs);
sw_status sw_copy_arena_create_private(sw_copy_arena *arena, int64_t size_bytes);
/* Before this process writes its part. It changes no byte. */
void sw_copy_arena_prepare(sw_copy_arena *arena, char *place, int64_t size_bytes);
void sw_copy_arena_free(sw_copy_arena *arena);

/* Of two ranks on one host. */
static inline bool sw_copy_arena_is_same(const sw_copy_arena *a, const sw_copy_arena *b)
{
    return a->is_shared && b->is_shared && a->address.inode == b->address.inode;
}

#endif
