/* Which ranks hold which bytes of a checkpoint from sw_backup_open(). */
#ifndef SW_CHECKPOINT_HOLDERS_H
#define SW_CHECKPOINT_HOLDERS_H

#include "checkpoint/backup/holdings.h"
#include "checkpoint/reader.h"

typedef struct sw_held {
    sw_range in_run;
    int holder;
    sw_dtype dtype;
    char *at; /* in the holder's process */
} sw_held;

/* One allocation, and the same on all ranks but for the first three fields. */
struct sw_holders {
    sw_comm *comm;
    const sw_backup *backup;
    int64_t change_count; /* the backup's */
    sw_checksum_text checksum;
    size_t count;
    sw_held list[]; /* by their starts; they cover the run */
};

/* Fails unless the ranks of `comm` still hold the checkpoint. */
sw_status sw_holders_check(const sw_checkpoint *checkpoint, const sw_comm *comm);

/* Chooses holders for the bytes of tensors, such that all get about as many. */
typedef struct sw_cover {
    const sw_checkpoint *checkpoint;
    int taker;            /* the rank whose own pieces come first, or -1 */
    int64_t *given_bytes; /* by rank; the caller's, and zero at the start */
    /* Of the tensor at hand. */
    int64_t tensor_start;
    sw_range left;
    size_t first;
} sw_cover;

void sw_cover_start(sw_cover *cover, int tensor, sw_range bytes);
/* Gives the next part, with `in_run` counted from the tensor's start, or false at the end. */
bool sw_cover_next(sw_cover *cover, sw_held *part);

/* Fills all that this rank holds of the entries that are marked as loaded. Collective. */
sw_status sw_holders_fill(const sw_checkpoint *checkpoint, const sw_entries *entries, sw_call call);

#endif
