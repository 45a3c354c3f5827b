#include "checkpoint/backup/arena.h"

#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include "base/file.h"
#include "base/memory.h"

#define HUGE_PAGE_BYTES ((size_t)2 << 20)
#ifndef MADV_COLLAPSE
#define MADV_COLLAPSE 25 /* Linux 6.1, which older C libraries don't name */
#endif

static char *next_huge_page(char *at)
{
    return at + -(uintptr_t)at % HUGE_PAGE_BYTES;
}

/* A file gets huge pages only at an address that is a multiple of their size. */
static void *map_aligned(int fd, size_t size_bytes)
{
    size_t room_bytes = size_bytes + HUGE_PAGE_BYTES;
    char *room = mmap(NULL, room_bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (room == MAP_FAILED) return room;
    munmap(room, room_bytes); /* if another thread takes it, the address is a hint in vain */
    return mmap(next_huge_page(room), size_bytes, PROT_READ | PROT_WRITE,
                MAP_SHARED | MAP_NORESERVE, fd, 0);
}

/* Takes `fd`. */
static void map(sw_copy_arena *self, int fd, int64_t size_bytes)
{
    if (fd < 0) return;
    void *memory = map_aligned(fd, (size_t)size_bytes);
    if (memory == MAP_FAILED) {
        close(fd);
        return;
    }
    /* Only hints. */
    madvise(memory, (size_t)size_bytes, MADV_HUGEPAGE);
    madvise(memory, (size_t)size_bytes, MADV_DONTDUMP);
    madvise(memory, (size_t)size_bytes, MADV_DONTFORK);
    *self = (sw_copy_arena){memory, size_bytes, .is_shared = true,
                            .address = sw_segment_address_of(fd)};
}

void sw_copy_arena_create_shared(sw_copy_arena *arena, int64_t size_bytes)
{
    struct rlimit limit; /* going past `ulimit -f` would be a signal */
    if (getrlimit(RLIMIT_FSIZE, &limit) == 0 && limit.rlim_cur < (rlim_t)size_bytes) return;
    int fd = sw_fd_above_standard(memfd_create("shardwright-backup", MFD_CLOEXEC));
    if (fd >= 0 && ftruncate(fd, size_bytes) != 0)
        close(fd);
    else
        map(arena, fd, size_bytes);
}

void sw_copy_arena_reach(sw_copy_arena *arena, const sw_copy_arena *theirs)
{
    if (theirs->is_shared) map(arena, sw_segment_reach(theirs->address), theirs->size_bytes);
}

sw_status sw_copy_arena_create_private(sw_copy_arena *arena, int64_t size_bytes)
{
    char *memory = sw_pages_alloc((size_t)size_bytes);
    if (!memory) return SW_ERR_MEMORY;
    *arena = (sw_copy_arena){.memory = memory, .size_bytes = size_bytes};
    return SW_OK;
}

/* Most systems give shared memory small pages unless a range is asked for like this. They take
 * twice as long to find, and delay the news of a death while the dead rank unmaps them. */
void sw_copy_arena_prepare(sw_copy_arena *arena, char *place, int64_t size_bytes)
{
    if (!arena->is_shared || arena->is_prepared) return;
    arena->is_prepared = true;
    char *first = next_huge_page(place), *end = first;
    for (; end + HUGE_PAGE_BYTES <= place + size_bytes; end += HUGE_PAGE_BYTES)
        (void)*(volatile char *)end; /* a range with no page at all would be refused */
    if (end > first) madvise(first, (size_t)(end - first), MADV_COLLAPSE); /* only a hint */
}

void sw_copy_arena_free(sw_copy_arena *arena)
{
    if (arena->is_shared) {
        munmap(arena->memory, (size_t)arena->size_bytes);
        close((int)arena->address.fd);
    } else {
        sw_pages_free(arena->memory, (size_t)arena->size_bytes);
    }
    *arena = (sw_copy_arena){0};
}
