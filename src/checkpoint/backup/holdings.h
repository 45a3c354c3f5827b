/* The inside of a backup. */
#ifndef SW_CHECKPOINT_HOLDINGS_H
#define SW_CHECKPOINT_HOLDINGS_H

#include <shardwright/recovery.h>

#include "checkpoint/backup/arena.h"
#include "checkpoint/backup/bundle.h"

/* The bundles of one sw_backup_copy() that lie on this host. */
typedef struct sw_copy {
    sw_copy_arena arena;
    const sw_bundle **bundles;
    size_t bundle_count; /* 0 unless all ranks are known to have written theirs */
} sw_copy;

typedef struct sw_pages {
    void *memory; /* from sw_pages_alloc() */
    size_t size_bytes;
} sw_pages;

typedef struct sw_salvage {
    sw_bundle *bundle;
    sw_pages *slots; /* that optimizers gave up to it */
    size_t slot_count;
    struct sw_salvage *next;
} sw_salvage;

struct sw_backup {
    sw_copy kept, spare; /* the newer and the older */
    bool cannot_share;   /* the ranks of a host have failed to open each other's memory */
    sw_salvage *salvages;
    int64_t opened_step;  /* what sw_backup_open() last found, or 0 */
    int64_t change_count; /* an open checkpoint is good only while it stays */
};

void sw_copy_free(sw_copy *copy);
/* Those of steps outside `kept`. */
void sw_backup_drop_salvages(sw_backup *backup, sw_range kept);
/* The steps after `step` will be done again, perhaps to another result. */
void sw_backup_go_back_to(sw_backup *backup, int64_t step);

#endif
