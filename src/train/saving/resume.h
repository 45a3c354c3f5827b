/* Going on from a checkpoint. Everything here is collective. */
#ifndef SW_TRAIN_SAVING_RESUME_H
#define SW_TRAIN_SAVING_RESUME_H

#include "train/saving/saver.h"

/* Unless `*out` is a checkpoint or a backup already, opens the newest good checkpoint in --out, or
 * gives NULL if there is none, and refuses it if the settings differ. With one, it sets `place`,
 * and changes `settings` so that the warm-up and the sum group stay as they were, and no initial
 * weights are read. Release `*out` with sw_checkpoint_close() whatever the outcome. */
sw_status sw_resume_open(const sw_job *job, sw_settings *settings, int64_t total_steps,
                         const sw_observer *observer, bool is_backup, sw_place *place,
                         sw_checkpoint **out);

/* Refuses an adapter's base unless it is the one that the checkpoint records. */
sw_status sw_resume_weights(sw_checkpoint *checkpoint, const sw_job *job);

/* `ema` may be NULL. With --allow-changes, what the checkpoint lacks stays as it is. */
sw_status sw_resume_optimizer(const sw_checkpoint *checkpoint, const sw_job *job,
                              const sw_settings *settings, sw_optimizer *optimizer, sw_model *ema);

#endif
