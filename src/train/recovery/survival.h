/* What a process carries from one set of ranks to the next, under --min-ranks.
 *
 * Note on recovery. Each set of ranks sets the run up anew, as a resume does, from the later of the
 * ranks' backups and the newest checkpoint. Replicas are salvaged when a rank is lost, so they cost
 * nothing before. A mesh with one replica copies its state now and then, and repeats the steps
 * since. Either way the sum group and the precision stay, and so do the bits. */
#ifndef SW_TRAIN_RECOVERY_SURVIVAL_H
#define SW_TRAIN_RECOVERY_SURVIVAL_H

#include <shardwright/recovery.h>

#include "engine/topology.h"
#include "train/job/feed.h"
#include "train/trainer.h"

/* What the ranks pool after a change, since some may be new, or a step behind. */
typedef struct sw_history {
    bool has_begun;       /* --out is this run's */
    sw_hosts first_hosts; /* zero if a rank was lost before all had met */
    bool has_choices;     /* which are the next three */
    int sum_group, precision;
    uint64_t input_digest;
    /* The last step that an optimizer completed, which rank 0 may not have lived to log. */
    sw_step_report last_report;
    sw_stretch last_batch;
} sw_history;

typedef struct sw_survival {
    const sw_settings *given; /* as the first ranks had them */
    sw_backup *backup;
    sw_history history;
    bool admits; /* the ranks have agreed to let a newcomer in */
    /* For copies, which are paid for from a share of the time. */
    double started_s, copying_s, next_copy_s;
    /* The first step after a change is followed by a copy, outside that share. What is left of the
     * last one may lie in one place only, and so the run gains a step however often ranks go. */
    bool owes_copy;
} sw_survival;

#endif
