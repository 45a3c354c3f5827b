/* The checkpoints that a run writes. */
#ifndef SW_TRAIN_SAVING_SAVER_H
#define SW_TRAIN_SAVING_SAVER_H

#include <shardwright/checkpoint.h>

#include "train/job/job.h"

#define SW_PART_MODEL "model"
#define SW_PART_EMA "ema"
#define SW_PART_OPTIMIZER "optimizer"
#define SW_STATE_FILE "state.json"
#define SW_SUM_GROUP_MEMBER "sum_group" /* of SW_STATE_FILE; 0 or absent if there is none */
#define SW_CONFIG_FILE "config.json"

/* How far a run has come. The order of samples follows from the seed and the epoch. */
typedef struct sw_place {
    int64_t step;          /* steps taken */
    int64_t epoch, sample; /* where the next batch starts, both from 0 */
} sw_place;

typedef struct sw_saver {
    const sw_settings *settings;
    const sw_observer *observer;
    sw_comm *comm;
    int sum_group;
    sw_state *state;
    json_t *recipe; /* NULL except on rank 0 */
    sw_save *save;  /* or NULL if none is under way */
    sw_path path;   /* of the last one that was begun */
} sw_saver;

/* Borrows its arguments; `ema` may be NULL. Release `saver` with sw_saver_close() whatever the
 * outcome. Not collective. */
sw_status sw_saver_open(sw_saver *saver, const sw_job *job, const sw_settings *settings,
                        int64_t total_steps, sw_optimizer *optimizer, sw_model *ema,
                        const sw_observer *observer);

/* Completes the last save and begins the next. `metrics`, which is NULL except on rank 0, is made
 * durable first. Unless it `waits`, it goes on in the background, and `saver->save` must be
 * detached before the next optimizer step. Collective. */
sw_status sw_saver_save(sw_saver *saver, sw_place place, sw_file *metrics, bool waits);

/* Whether this rank's part of a save in the background is still at work. Not collective. */
bool sw_saver_is_busy(const sw_saver *saver);

/* Moves such a save on, which is in vain while any rank is busy. Collective. */
sw_status sw_saver_poll(sw_saver *saver);

/* Completes it. Collective. */
sw_status sw_saver_wait(sw_saver *saver);

/* Completes a save that is under way, also after a failure, which it then returns with its message.
 * Accepts a zeroed saver. Collective. */
sw_status sw_saver_close(sw_saver *saver, sw_status status);

#endif
