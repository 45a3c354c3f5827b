/* One rank's share of a checkpoint, which is one safetensors file. Nothing here is collective. */
#ifndef SW_CHECKPOINT_SHARE_H
#define SW_CHECKPOINT_SHARE_H

#include <stdatomic.h>

#include "checkpoint/state.h"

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
} sw_extent;

typedef struct sw_share {
    sw_buffer header;
    sw_extent *extents; /* the header's, then one for each piece */
    sw_receipt *receipt;
    size_t receipt_bytes;
    char *snapshot; /* the whole file, or NULL */
    atomic_bool is_cancelled;
} sw_share;

typedef struct sw_share_name {
    char text[64];
} sw_share_name;

sw_share_name sw_share_name_of(int rank, int rank_count);

/* Lays the file out in a zeroed `share`, which borrows the entries' memory until it has a snapshot
 * or is written. Free it whatever the outcome. */
sw_status sw_share_plan(sw_share *share, const sw_entries *entries, int rank);
/* False if there is no room for one, which is no failure. */
bool sw_share_take_snapshot(sw_share *share, sw_comm *comm);
/* Writes the file durably, completes the receipt and drops the snapshot. */
sw_status sw_share_write(sw_share *share, const char *path);
void sw_share_free(sw_share *share);

#endif
