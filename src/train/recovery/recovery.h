/* The parts of a run that only --min-ranks needs. See the note in survival.h. */
#ifndef SW_TRAIN_RECOVERY_RECOVERY_H
#define SW_TRAIN_RECOVERY_RECOVERY_H

#include "train/run.h"

/* In the order of a run's set-up. They are collective unless they say otherwise. */

/* After a change of ranks: pools their history, fits the settings to them, and sets `resumed` to
 * the later of their backups and the newest good checkpoint. */
sw_status sw_recovery_begin(sw_run *run, sw_comm *comm);
/* Refuses files that have changed since the first ranks were set up, or if they never were, takes
 * the sum group that they would have. The run has its place. */
sw_status sw_recovery_hold_to_choices(sw_run *run);
/* Refuses ranks that are too few, or that lack the memory. The run has its summary. */
sw_status sw_recovery_check_room(sw_run *run);
/* Logs the change, and a step that was finished but not logged. The run has its journal. */
sw_status sw_recovery_log(sw_run *run);
/* Removes old checkpoints, if a loss came just after this step's was published. Not collective. */
void sw_recovery_prune(sw_run *run);
/* Also on the first ranks. The run has its saver. */
sw_status sw_recovery_keep_choices(sw_run *run);
/* After set-up has failed with `status`, though no rank was lost: saves what the backups hold.
 * Returns that failure, with what became of the state. */
sw_status sw_recovery_give_up(sw_run *run, sw_comm *comm, sw_status status);

/* During the steps. */

/* All ranks have their state, and have said so. Not collective. */
void sw_recovery_settle(sw_run *run);
/* After each step, since an awaited newcomer may have died. Not collective. */
void sw_recovery_free_unneeded(sw_run *run);
/* Not collective; rank 0 decides. */
bool sw_recovery_wants_copy(const sw_run *run);
/* Collective. */
sw_status sw_recovery_copy(sw_run *run);
/* Before a change of ranks. A failure only leaves less to go on from. Not collective. */
void sw_recovery_salvage(sw_run *run);

#endif
