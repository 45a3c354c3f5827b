/* The checkpoints that a run writes. */
#ifndef SW_TRAIN_SAVING_SAVER_H
#define SW_TRAIN_SAVING_SAVER_H

#include <shardwright/checkpoint.h>

#include "train/job/job.h"
#include "train/saving/standing.h"

#define SW_PART_MODEL "model"
#define SW_PART_EMA "ema"
/* A LoRA run's have other names, so that no reader takes them for a whole model. */
#define SW_PART_ADAPTER "adapter"
#define SW_PART_ADAPTER_EMA "adapter-ema"
#define SW_PART_OPTIMIZER "optimizer"
#define SW_STATE_FILE "state.json"
#define SW_SUM_GROUP_MEMBER "sum_group"   /* of SW_STATE_FILE; 0 or absent if there is none */
#define SW_STANDING_MEMBER "best"         /* likewise; absent unless losses are compared */
#define SW_ARITHMETIC_MEMBER "arithmetic" /* likewise; absent from release 0.1 */
#define SW_CONFIG_FILE "config.json"

/* How far a run has come. The order of samples follows from the seed and the epoch. */
typedef struct sw_place {
    int64_t step;          /* steps taken */
    int64_t epoch, sample; /* where the next batch starts, both from 0 */
    sw_standing standing;  /* it may lack this step's evaluation, which follows a save */
} sw_place;

typedef struct sw_saver {
    const sw_settings *settings;
    const sw_observer *observer;
    sw_comm *comm;
    int sum_group;
    const char *arithmetic;
    sw_state *state;
    sw_state *kept; /* what a backup holds; NULL unless sw_saver_open_kept() has succeeded */
    json_t *recipe; /* NULL except on rank 0, or with `kept` */
    sw_save *save;  /* or NULL if none is under way */
    sw_path path;   /* of the last one that was begun */
} sw_saver;

/* Adds what checkpoints keep of the source's model, or of its average. Not collective. */
sw_status sw_saver_add_weights(sw_state *state, const sw_source *source, sw_model *model,
                               bool is_ema);

/* Borrows its arguments; `ema` may be NULL. Release `saver` with sw_saver_close() whatever the
 * outcome. Not collective. */
sw_status sw_saver_open(sw_saver *saver, const sw_job *job, const sw_settings *settings,
                        int64_t total_steps, sw_optimizer *optimizer, sw_model *ema,
                        const sw_observer *observer);

/* Makes `kept`, with all that a resume needs on every rank, since any may be the one that is left.
 * Collective. */
sw_status sw_saver_open_kept(sw_saver *saver, const sw_job *job, sw_optimizer *optimizer,
                             sw_model *ema);

/* Makes `kept` say that the run is at `place`. Not collective. */
sw_status sw_saver_describe_kept(sw_saver *saver, sw_place place);

/* That of the checkpoint of `step`. */
sw_status sw_saver_path(const sw_settings *settings, int64_t step, sw_path *out);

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
sw_status sw_saver_finish(sw_saver *saver, sw_status status);

/* Frees a saver that is finished or zeroed. Not collective. */
void sw_saver_close(sw_saver *saver);

#endif
