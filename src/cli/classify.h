/* What `predict` does with a classifier. */
#ifndef SW_CLI_CLASSIFY_H
#define SW_CLI_CLASSIFY_H

#include "cli/options.h"
#include "train/job/job.h"

/* Rank 0 prints the label of the text or pair, or of each word. Collective. */
sw_status cli_classify(sw_job *job, const cli_options *options, const sw_observer *observer);

#endif
