/* Going on after the loss of ranks. Nothing is repaired in place: the survivors form a new world,
 * make their models again, and load the last agreed step from a backup as from a checkpoint.
 *
 *     when a call fails and sw_comm_lost_rank():
 *         sw_backup_salvage(), destroy optimizers and models, sw_comm_regroup(),
 *         make them again, sw_backup_open(), sw_checkpoint_load()
 *
 * All of it needs `survives_losses` in the communicator's config. */
#ifndef SHARDWRIGHT_RECOVERY_H
#define SHARDWRIGHT_RECOVERY_H

#include <shardwright/checkpoint.h>

/** Whether the communicator has failed because a rank died, or was silent past the timeout. Any
 *  other failure would only recur. Not collective. */
SW_API bool sw_comm_lost_rank(sw_comm *comm);

/** Whether a replacement for a lost rank is ready to join. Ranks learn of it at different times,
 *  and must agree before they let it in. Not collective. */
SW_API bool sw_comm_has_newcomer(sw_comm *comm);

/** Makes `comm` that of a new world, with ranks numbered from 0 in their old order. After a loss
 *  that is the survivors, however few; on a communicator that has not failed, it is all ranks and
 *  then the newcomers, whose sw_comm_create() returns now. Losses on the way are taken in. Destroy
 *  the optimizers, models, states and saves of `comm` first.
 *
 *  `*is_finished` says that there is no new world, because a rank has got past sw_comm_finish().
 *  Ranks that are cut off from the majority fail. In both cases only sw_comm_destroy() works
 *  afterwards. Collective among the ranks that are left. */
SW_API sw_status sw_comm_regroup(sw_comm *comm, bool *is_finished);

/** How many times the job had regrouped when this world was formed; the same on all ranks. It is
 *  above 0 in a newcomer. Not collective. */
SW_API int sw_comm_generation(const sw_comm *comm);

/** Says that this rank has done all its work, and waits for the others to. Once it has succeeded
 *  on any rank, the job has: later losses fail neither sw_comm_destroy() nor the launcher.
 *  Collective. */
SW_API sw_status sw_comm_finish(sw_comm *comm);

/* A backup is what one process holds of the run's state, outside any communicator. */

typedef struct sw_backup sw_backup;

/** Makes an empty one. Release `*out` with sw_backup_destroy(); it is NULL on failure.
 *  Not collective. */
SW_API sw_status sw_backup_create(sw_backup **out);

/** Frees a backup. Accepts NULL. Not collective. */
SW_API void sw_backup_destroy(sw_backup *backup);

/** Copies each rank's part of `state`, as of `step`, to where it outlives the rank: another host's
 *  memory, or on one host memory that the other ranks hold too. The last copy stays until this one
 *  is complete on all ranks. Rank 0's files are kept. Collective. */
SW_API sw_status sw_backup_copy(sw_backup *backup, const sw_state *state, int64_t step);

/** Takes what this rank itself has of `state`, with its files, as of `step`: the number of steps
 *  that its optimizers have completed. Call it after a loss, or before a newcomer is let in, and
 *  only on a state whose loads have all succeeded. Its models and optimizers are then good only for
 *  destroying. A step that the loss made fail has changed nothing. Not collective. */
SW_API sw_status sw_backup_salvage(sw_backup *backup, const sw_state *state, int64_t step);

/** Finds the latest step of which the ranks' backups together hold everything, and gives it as a
 *  checkpoint, or NULL and a `*step` of -1 if there is none. Its tensors can be read only by
 *  sw_checkpoint_load() on `comm`. It borrows `backup` and `comm`; release `*out` with
 *  sw_checkpoint_close(). Collective. */
SW_API sw_status sw_backup_open(sw_backup *backup, sw_comm *comm, int64_t *step,
                                sw_checkpoint **out);

/** Frees all that the backup holds, once the state is safe in replicas again: when a step has
 *  succeeded, which shows that all ranks have loaded it. Not collective. */
SW_API void sw_backup_clear(sw_backup *backup);

/** Writes a checkpoint from sw_backup_open() to disk as sw_checkpoint_save() would, with no model
 *  to hold it. `extras` has further files and whole tensors, and may be NULL. Collective. */
SW_API sw_status sw_backup_save(const sw_checkpoint *checkpoint, const sw_state *extras,
                                const char *path, int keep_count);

#endif
