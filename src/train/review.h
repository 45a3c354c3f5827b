/* What a run's settings come to, once its data is read and its length is known. Nothing here is
 * collective. */
#ifndef SW_TRAIN_REVIEW_H
#define SW_TRAIN_REVIEW_H

#include "train/job/job.h"

/* Refuses a run that could not keep the promise of a flag. */
sw_status sw_review_refuse(const sw_job *job, const sw_settings *settings);

/* Warns of ranks and flags that will be of no use. */
void sw_review_warn(const sw_job *job, const sw_settings *settings, int64_t total_steps,
                    const sw_observer *observer);

#endif
