/* Grows a job's model for added tokens, as train/source/added_tokens.h describes. */
#ifndef SW_TRAIN_JOB_VOCABULARY_H
#define SW_TRAIN_JOB_VOCABULARY_H

#include "train/job/job.h"

/* The job must have read its data. Collective. */
sw_status sw_job_fit_vocabulary(sw_job *job, const sw_settings *settings,
                                const sw_observer *observer);

#endif
