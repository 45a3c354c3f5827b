/* A bundle is what one rank had of a state at one step, in one block of host memory: a head with a
 * list of pieces, perhaps a description, and then the pieces' bytes. Nothing here is collective.
 *
 * All of a state's entries, one after the other and counted as a file would hold them, are its run.
 * The sharded ones come first, and lie alike on every mesh. Only the bundle that describes the
 * state has the whole tensors. */
#ifndef SW_CHECKPOINT_BUNDLE_H
#define SW_CHECKPOINT_BUNDLE_H

#include "base/buffer.h"
#include "checkpoint/backup/moves.h"
#include "checkpoint/state.h"

/* In a description's tensor: where it starts in the run. */
#define SW_RUN_START_KEY "start"

typedef struct sw_bundle_piece {
    sw_range in_run; /* within one tensor */
    sw_dtype dtype;  /* as in an entry */
    int64_t offset_bytes;
    char *elsewhere; /* its bytes, if they were left where they were; or NULL */
} sw_bundle_piece;

typedef struct sw_bundle {
    /* Bundles are of the same state only if these two are. The digest is of the sharded entries
     * and the optimizers' records. */
    int64_t step;
    uint64_t digest;
    int origin; /* the rank that packed it, as it was numbered then */
    int64_t sharded_bytes;
    /* JSON with a manifest's "tensors" and "optimizers" and the sizes of "files", then a zero byte
     * and the files' contents. It follows the pieces, and is empty if the bundle has none. */
    int64_t description_bytes;
    int64_t size_bytes, piece_count;
    sw_bundle_piece pieces[];
} sw_bundle;

static inline size_t sw_bundle_head_bytes(const sw_bundle *bundle)
{
    return sizeof *bundle + (size_t)bundle->piece_count * sizeof *bundle->pieces;
}

typedef enum sw_bundle_flag {
    SW_BUNDLE_DESCRIBES = 1,
    SW_BUNDLE_SKIPS_REPLICAS = 2, /* replicas take a part each, as in a save */
    SW_BUNDLE_ONLY_STEPPED = 4,   /* only the tensors that an optimizer's step writes */
    SW_BUNDLE_LEAVES_SLOTS = 8    /* those of optimizers on the host stay where they are */
} sw_bundle_flag;

/* A bundle before it has a place. Start from {0}, and free it whatever the outcome. */
typedef struct sw_bundle_plan {
    sw_bundle *head;
    sw_buffer description;
    const sw_state *state;
    const sw_entries *entries;
    sw_spot *sources; /* of each piece */
} sw_bundle_plan;

/* Borrows `state` and `entries`. */
sw_status sw_bundle_plan_make(sw_bundle_plan *plan, const sw_state *state,
                              const sw_entries *entries, int64_t step, unsigned flags);
/* `memory` has room for the head's `size_bytes`. */
sw_status sw_bundle_pack(const sw_bundle_plan *plan, char *memory);
void sw_bundle_plan_free(sw_bundle_plan *plan);

#endif
