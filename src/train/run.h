/* A run on one set of ranks. With --min-ranks, another takes over after each change of ranks. */
#ifndef SW_TRAIN_RUN_H
#define SW_TRAIN_RUN_H

#include "train/recovery/survival.h"
#include "train/reports/journal.h"
#include "train/reports/timeline.h"
#include "train/saving/results.h"
#include "train/saving/saver.h"
#include "train/step_news.h"

typedef struct sw_run {
    sw_settings *settings; /* a copy, which a resume adjusts */
    const sw_reporter *reporter;
    sw_survival *survival; /* NULL without --min-ranks */
    sw_job job;
    sw_optimizer *optimizer;
    sw_model *ema; /* NULL without one */
    sw_summary summary;
    sw_file *metrics; /* these two are NULL except on rank 0 */
    sw_journal *journal;
    bool has_claimed_out; /* or tried to */
    sw_results results;
    int64_t total_steps;
    sw_place place;
    sw_step_news news; /* as of that place */
    int64_t saved_step;
    sw_checkpoint *resumed; /* during set-up, or NULL */
    bool is_from_backup;    /* it came from the ranks' memory */
    sw_comm_stats reported; /* as of the last step's news, plus what was sent for no step since */
    sw_saver saver;
    sw_timeline timeline;
} sw_run;

/* Takes a run that has its settings and reporter up to its next step. Collective. */
sw_status sw_run_set_up(sw_run *run, sw_comm *comm);

/* Two parts of that, for a run that has its summary: --out goes back to the run's place, and rank 0
 * goes on with its journal. Collective. */
sw_status sw_run_claim_out(sw_run *run);
sw_status sw_run_open_journal(sw_run *run);

/* Adds an entry to the journal, which this rank has, and releases it. Not collective. */
sw_status sw_run_record(sw_run *run, json_t *entry);

/* Fails if the step's loss or gradient ends the run. Not collective. */
sw_status sw_step_check_finite(const sw_step_report *report);

/* Trains on these ranks until the end, a failure, or the news of a newcomer. Collective. */
sw_status sw_run_on_ranks(sw_comm *comm, const sw_settings *settings, const sw_reporter *reporter,
                          sw_survival *survival);

#endif
