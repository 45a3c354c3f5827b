/* One rank's share of a checkpoint, which is one safetensors file. Nothing here is collective.
 *
 * Note on the snapshot. The writer takes the file's chunks from the tensors, front to back. When
 * the tensors are about to change, their owner copies chunks into a snapshot, back to front, until
 * the two meet. So it waits for the quicker of disk and memory, and the snapshot holds only what
 * the disk has not taken. */
#ifndef SW_CHECKPOINT_SHARE_H
#define SW_CHECKPOINT_SHARE_H

#include <pthread.h>
#include <stdatomic.h>

#include "checkpoint/state.h"

/* Whole blocks and whole huge pages, and enough to keep a disk busy. */
#define SW_SHARE_CHUNK_BYTES ((int64_t)8 << 20)

typedef struct sw_receipt_piece {
    int64_t entry, first_byte; /* which tensor, and where in it */
    int64_t offset_bytes, size_bytes;
} sw_receipt_piece;

/* What rank 0 needs to know of a written share. A checksum for each block follows the pieces. */
typedef struct sw_receipt {
    int64_t file_bytes, piece_count;
    sw_receipt_piece pieces[];
} sw_receipt;

static inline uint64_t *sw_receipt_checksums(const sw_receipt *receipt)
{
    return (uint64_t *)(receipt->pieces + receipt->piece_count);
}

/* A stretch of the file, and the memory that it comes from. */
typedef struct sw_extent {
    const sw_device *device;
    const char *data;
    sw_range in_file;
    sw_dtype dtype; /* as in an entry */
} sw_extent;

typedef struct sw_share {
    sw_buffer header;
    sw_extent *extents; /* the header's, then one for each piece */
    sw_receipt *receipt;
    size_t receipt_bytes;
    atomic_bool is_cancelled;

    pthread_mutex_t lock; /* guards the rest */
    pthread_cond_t changed;
    int64_t front, back; /* the chunks between them are still needed from the tensors */
    char *snapshot;      /* has room for the whole file, or is NULL */
    bool is_copying;
} sw_share;
#define SW_SHARE_INIT                                                                              \
    ((sw_share){.lock = PTHREAD_MUTEX_INITIALIZER, .changed = PTHREAD_COND_INITIALIZER})

typedef struct sw_share_name {
    char text[64];
} sw_share_name;

sw_share_name sw_share_name_of(int rank, int rank_count);

/* Lays the file out. It borrows the entries' memory until it is written or detached. Start from
 * SW_SHARE_INIT, and free it whatever the outcome. */
sw_status sw_share_plan(sw_share *share, const sw_entries *entries, int rank);
/* Writes the file durably, completes the receipt and drops the snapshot. */
sw_status sw_share_write(sw_share *share, const char *path);
/* Returns once sw_share_write(), which another thread has begun or will, needs no tensor any more.
 */
void sw_share_detach(sw_share *share, sw_comm *comm);
void sw_share_free(sw_share *share);

#endif
