/* The model folders that a run leaves in --out, and under LoRA an adapter's folder beside each.
 * Everything here is collective.
 *
 * Note on the best. Its folder may be newer than the checkpoint that a killed run resumes. So the
 * folder holds its own step and loss, which appear together with its weights, and only a lower loss
 * replaces it. */
#ifndef SW_TRAIN_SAVING_RESULTS_H
#define SW_TRAIN_SAVING_RESULTS_H

#include "train/job/job.h"
#include "train/saving/standing.h"

/* Borrows all that it points to. */
typedef struct sw_results {
    const sw_job *job;
    const sw_settings *settings;
    const sw_observer *observer;
    bool shares_out; /* all ranks see --out */
} sw_results;

/* Keeps the job's model, which has this held-out `loss`, unless a better one is there. */
sw_status sw_results_offer_best(const sw_results *results, int64_t step, double loss);

/* Writes the job's model and `ema`, or if that is NULL removes an older average. Says which step
 * the best is of. */
sw_status sw_results_finish(const sw_results *results, sw_model *ema, const sw_standing *standing);

#endif
