#include "comm/transport/segment.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/shm.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/numbers.h"

/* Changes with anything that ranks read in each other's memory or messages. */
#define SEGMENT_MAGIC 0x73777365676d3034U
#define REGION_ALIGN_BYTES ((int64_t)2 << 20)
#define SIGHTING_LASTS_S 0.05

/* Unlike ftruncate, this never shrinks the file, so ranks need not take turns. */
static int grow_to(int fd, int64_t size_bytes)
{
    int result;
    do result = fallocate(fd, 0, size_bytes - 1, 1);
    while (result != 0 && errno == EINTR);
    return result;
}

static sw_status map_at(int fd, int64_t offset, size_t size_bytes, void **memory)
{
    void *mapped =
        mmap(NULL, size_bytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_NORESERVE, fd, offset);
    if (mapped == MAP_FAILED)
        return SW_FAIL_ERRNO(SW_ERR_MEMORY, "could not map %zu bytes of shared memory", size_bytes);
    *memory = mapped;
    return SW_OK;
}

static sw_status attach(int id, size_t size_bytes, void **memory)
{
    void *attached = id < 0 ? NULL : shmat(id, NULL, 0);
    if (id < 0 || (intptr_t)attached == -1)
        return SW_FAIL_ERRNO(SW_ERR_MEMORY,
                             "could not get %zu bytes of shared memory beyond `ulimit -f`",
                             size_bytes);
    *memory = attached;
    return SW_OK;
}

/* Each rank that finds none makes one, and the first to say so wins. */
static sw_status map_spilled(sw_segment *segment, int64_t end, size_t size_bytes, void **memory)
{
    uint64_t seen = segment->spilled, region = (uint64_t)(end / REGION_ALIGN_BYTES);
    if (seen >> 32 != region) {
        int id = shmget(IPC_PRIVATE, size_bytes, SHM_NORESERVE | 0600);
        sw_status status = attach(id, size_bytes, memory);
        if (id >= 0) shmctl(id, IPC_RMID, NULL);
        SW_TRY(status);
        if (atomic_compare_exchange_strong(&segment->spilled, &seen, region << 32 | (uint32_t)id))
            return SW_OK;
        munmap(*memory, size_bytes);
    }
    return attach((int)(uint32_t)seen, size_bytes, memory);
}

static int64_t file_limit_bytes(void)
{
    struct rlimit limit;
    bool is_limited = getrlimit(RLIMIT_FSIZE, &limit) == 0 && limit.rlim_cur < INT64_MAX;
    return is_limited ? (int64_t)limit.rlim_cur : INT64_MAX;
}

sw_status sw_segment_create(int rank_count, bool has_launcher, int *fd)
{
    if (rank_count < 1 || rank_count > SW_MAX_LOCAL_RANKS)
        return SW_FAIL(SW_ERR_ARGUMENT, "%d ranks asked for; one host takes 1 to %d", rank_count,
                       SW_MAX_LOCAL_RANKS);
    sw_segment header = {.magic = SEGMENT_MAGIC,
                         .rank_count = rank_count,
                         .has_launcher = has_launcher,
                         .file_limit_bytes = file_limit_bytes()};
    for (int rank = 0; rank < rank_count; rank++)
        header.ranks[rank].next_offset = REGION_ALIGN_BYTES;

    *fd = sw_fd_above_standard(memfd_create("shardwright", MFD_CLOEXEC));
    if (*fd >= 0 && write(*fd, &header, sizeof header) == (ssize_t)sizeof header) return SW_OK;
    sw_status status = SW_FAIL_ERRNO(SW_ERR_SYSTEM, "could not create shared memory");
    if (*fd >= 0) close(*fd);
    *fd = -1;
    return status;
}

sw_segment_address sw_segment_address_of(int fd)
{
    struct stat file;
    if (fstat(fd, &file) != 0) return (sw_segment_address){.fd = -1};
    return (sw_segment_address){getpid(), fd, file.st_dev, file.st_ino};
}

int sw_segment_reach(sw_segment_address address)
{
    char path[64];
    struct stat file;
    snprintf(path, sizeof path, "/proc/%d/fd/%d", (int)address.pid, (int)address.fd);
    /* In another container the same numbers may name any file. */
    if (stat(path, &file) != 0 || file.st_dev != address.device || file.st_ino != address.inode)
        return -1;
    return sw_fd_above_standard(open(path, O_RDWR | O_CLOEXEC));
}

sw_status sw_segment_open(int fd, sw_segment **out)
{
    uint64_t magic = 0;
    if (pread(fd, &magic, sizeof magic, 0) != (ssize_t)sizeof magic || magic != SEGMENT_MAGIC)
        return SW_FAIL(SW_ERR_SYSTEM,
                       "descriptor %d is not the launcher's shared memory: it was closed on the "
                       "way to this process, or the launcher is of another release",
                       fd);
    void *memory;
    SW_TRY(map_at(fd, 0, sizeof **out, &memory));
    *out = memory;
    return SW_OK;
}

void sw_segment_close(sw_segment *segment)
{
    if (segment) munmap(segment, sizeof *segment);
}

/* The kernel drops a record lock when its process ends, and a forked child doesn't inherit it. */
static struct flock lock_of(int rank)
{
    return (struct flock){.l_type = F_WRLCK, .l_whence = SEEK_SET, .l_start = rank, .l_len = 1};
}

sw_status sw_segment_attach(sw_segment *segment, int fd, int rank)
{
    if (rank < 0 || rank >= segment->rank_count)
        return SW_FAIL(SW_ERR_ARGUMENT, "there is no rank %d among %d", rank, segment->rank_count);
    struct flock lock = lock_of(rank);
    if (fcntl(fd, F_SETLK, &lock) != 0)
        return SW_FAIL(SW_ERR_STATE, "another process has joined as rank %d already", rank);
    fcntl(fd, F_SETFD, FD_CLOEXEC);
    segment->ranks[rank].attached = true;
    return SW_OK;
}

bool sw_segment_has_detached(sw_segment *segment, int fd, int rank)
{
    sw_segment_rank *record = &segment->ranks[rank];
    /* All ranks ask about all, and one look at the lock serves them for a while. */
    double now_s = sw_now_s(), age_s = now_s - record->seen_at_s;
    if (!record->attached || (age_s >= 0 && age_s < SIGHTING_LASTS_S)) return false;
    struct flock lock = lock_of(rank);
    if (fcntl(fd, F_GETLK, &lock) == 0 && lock.l_type == F_UNLCK) return true;
    record->seen_at_s = now_s;
    return false;
}

void sw_segment_note_end(sw_segment *segment, int rank, int wait_status)
{
    segment->ranks[rank].wait_status = wait_status;
    segment->ranks[rank].reaped = true;
}

void sw_describe_end(int wait_status, char *how, size_t capacity)
{
    if (WIFSIGNALED(wait_status))
        snprintf(how, capacity, "was killed by signal %d (%s)", WTERMSIG(wait_status),
                 strsignal(WTERMSIG(wait_status)));
    else
        snprintf(how, capacity, "exited with status %d before the others were done",
                 WEXITSTATUS(wait_status));
}

sw_status sw_segment_map_next(sw_segment *segment, int fd, int rank, size_t size_bytes,
                              void **memory)
{
    /* Moves on even after a failure, to stay in step with the ranks that had none. */
    int64_t *next_offset = &segment->ranks[rank].next_offset;
    int64_t offset = *next_offset;
    *next_offset += sw_round_up((int64_t)size_bytes, REGION_ALIGN_BYTES);
    bool spills = *next_offset > segment->file_limit_bytes;
    if (!spills && grow_to(fd, *next_offset) != 0)
        return SW_FAIL_ERRNO(SW_ERR_MEMORY, "could not add %zu bytes of shared memory", size_bytes);
    SW_TRY(spills ? map_spilled(segment, *next_offset, size_bytes, memory)
                  : map_at(fd, offset, size_bytes, memory));
    madvise(*memory, size_bytes, MADV_HUGEPAGE); /* only a hint */
    /* A core dump would fill in every page that was never touched. */
    madvise(*memory, size_bytes, MADV_DONTDUMP);
    return SW_OK;
}

void sw_segment_unmap(void *memory, size_t size_bytes, bool discard)
{
    if (!memory) return;
    if (discard) madvise(memory, size_bytes, MADV_REMOVE);
    munmap(memory, size_bytes);
}
