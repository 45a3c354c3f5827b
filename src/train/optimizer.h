/* The optimizer that the settings ask for. */
#ifndef SW_TRAIN_OPTIMIZER_H
#define SW_TRAIN_OPTIMIZER_H

#include "train/job/job.h"

/* Borrows the job's model and runner. Release `*out` with sw_optimizer_destroy() whatever the
 * outcome. Not collective. */
sw_status sw_job_create_optimizer(const sw_job *job, const sw_settings *settings,
                                  int64_t total_steps, sw_optimizer **out);

#endif
