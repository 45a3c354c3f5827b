/* The one shared file of a host's ranks. It is a memfd: it has no name, doesn't count against
 * /dev/shm, and goes with the last process that has it, however that ends.
 *
 * It starts with this header. Every rank then carves the same regions from it in the same order,
 * so none has to be told an offset. Offsets are never used twice.
 *
 * `ulimit -f` bounds a memfd too. A region that would end past that limit is System V shared memory
 * instead, which is marked for removal as soon as it is made. */
#ifndef SW_COMM_SEGMENT_H
#define SW_COMM_SEGMENT_H

#include <shardwright/launch.h>

#include <stdatomic.h>

#include "base/error.h"

#define SW_SEGMENT_FD_VARIABLE "SHARDWRIGHT_SEGMENT_FD"
#define SW_RANK_VARIABLE "SHARDWRIGHT_RANK"
#define SW_SIZE_VARIABLE "SHARDWRIGHT_WORLD_SIZE"

typedef struct sw_segment_rank {
    _Atomic bool attached;
    _Atomic bool reaped; /* by the launcher, which has then filled in wait_status */
    int wait_status;
    _Atomic double seen_at_s; /* when some rank last found it attached */
    _Atomic int signature;    /* 1 + its rank among all hosts; see two_level.c */
    int64_t next_offset;
} sw_segment_rank;

typedef struct sw_segment {
    uint64_t magic;
    int rank_count;
    bool has_launcher;
    int64_t file_limit_bytes;
    _Atomic uint64_t spilled; /* the last such region: where it ends, in alignments, then its id */
    _Atomic int reporter;     /* 1 + the rank that shows the error, or 0 */
    sw_segment_rank ranks[SW_MAX_LOCAL_RANKS];

    /* The launcher's news; see launch/roster.h. */
    bool survives_losses;
    _Atomic bool has_newcomer;
    _Atomic bool has_loss; /* set once `loss` describes the first */
    char loss[128];
} sw_segment;

/* The descriptor is close-on-exec. */
sw_status sw_segment_create(int rank_count, bool has_launcher, int *fd);

/* How another process of the host finds a segment that this one has open. */
typedef struct sw_segment_address {
    int64_t pid, fd;
    uint64_t device, inode;
} sw_segment_address;

sw_segment_address sw_segment_address_of(int fd);
/* A new descriptor, or -1 if the address leads nowhere from here. */
int sw_segment_reach(sw_segment_address address);

sw_status sw_segment_open(int fd, sw_segment **out);
void sw_segment_close(sw_segment *segment);

/* Shows this process as alive until it ends or closes any descriptor of the file. */
sw_status sw_segment_attach(sw_segment *segment, int fd, int rank);
bool sw_segment_has_detached(sw_segment *segment, int fd, int rank);
/* For the launcher, once it has reaped that rank. */
void sw_segment_note_end(sw_segment *segment, int rank, int wait_status);
/* Completes "rank N ". */
void sw_describe_end(int wait_status, char *how, size_t capacity);

/* All ranks must have mapped a region before one maps the next, or unmaps this one. */
sw_status sw_segment_map_next(sw_segment *segment, int fd, int rank, size_t size_bytes,
                              void **memory);
void sw_segment_unmap(void *memory, size_t size_bytes, bool discard);

#endif
