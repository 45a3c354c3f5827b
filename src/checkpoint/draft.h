/* A checkpoint until it is published: rank 0's work in a save. Nothing here is collective.
 *
 * Note on atomicity. All files go into a folder whose name ends in ".partial", which no reader
 * looks at. It is renamed only after every file and the folder itself have been synced. */
#ifndef SW_CHECKPOINT_DRAFT_H
#define SW_CHECKPOINT_DRAFT_H

#include "base/file.h"
#include "checkpoint/share.h"

typedef struct sw_draft {
    sw_path path, folder; /* where it will be, and where it is */
    json_t *manifest, *files;
    json_t **piece_lists; /* in the manifest, by entry */
    sw_buffer *receipts;  /* by rank, for the caller to fill */
    int rank_count;
} sw_draft;

/* Fills in the two paths of a zeroed draft, which is all that the other ranks need. */
sw_status sw_draft_locate(sw_draft *draft, const char *path);
/* Makes the empty folder, and keeps all that it needs of `state` and `entries`. */
sw_status sw_draft_open(sw_draft *draft, const sw_state *state, const sw_entries *entries);
sw_status sw_draft_publish(sw_draft *draft);
/* Removes the folder if it can. Keeps sw_last_error(). */
void sw_draft_discard(const sw_draft *draft);
void sw_draft_free(sw_draft *draft);

/* save.c: sw_checkpoint_save() for entries that the caller has listed. Collective. */
sw_status sw_save_entries(const sw_state *state, const sw_entries *entries, const char *path,
                          int keep_count, sw_call call);

#endif
