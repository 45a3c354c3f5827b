/* The kind of arithmetic that a run's ranks use. The same kind gives the same bits. */
#ifndef SW_TRAIN_JOB_ARITHMETIC_H
#define SW_TRAIN_JOB_ARITHMETIC_H

#include "train/job/job.h"

/* Sets the job's `arithmetic`. If the ranks' kinds differ, it is "mixed", with a warning.
 * Collective. */
sw_status sw_job_compare_arithmetic(sw_job *job, const sw_settings *settings,
                                    const sw_observer *observer);

#endif
