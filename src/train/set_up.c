/* From a run's settings to its first step. */
#include "base/numbers.h"
#include "train/job/arithmetic.h"
#include "train/optimizer.h"
#include "train/recovery/recovery.h"
#include "train/review.h"
#include "train/saving/output.h"
#include "train/saving/resume.h"

static sw_status create_optimizer(sw_run *run)
{
    SW_TRY(sw_job_create_optimizer(&run->job, run->settings, run->total_steps, &run->optimizer));
    if (!run->ema) return SW_OK;
    return sw_optimizer_set_ema(run->optimizer, run->ema, run->settings->ema_decay);
}

sw_status sw_run_claim_out(sw_run *run)
{
    run->has_claimed_out = true;
    SW_TRY(sw_output_claim(run->job.comm, run->settings, &run->reporter->observer, run->place.step,
                           &run->metrics, &run->results.shares_out));
    if (run->survival) run->survival->history.has_begun = true;
    return SW_OK;
}

sw_status sw_run_open_journal(sw_run *run)
{
    sw_status status = SW_OK;
    if (run->metrics)
        status = sw_journal_open(run->metrics, run->settings->out, &run->summary,
                                 &run->reporter->observer, &run->journal);
    SW_TRY(sw_comm_agree(run->job.comm, status));
    return run->settings->has_regrouped ? sw_recovery_log(run) : SW_OK;
}

static sw_status open_saver(sw_run *run)
{
    sw_comm *comm = run->job.comm;
    SW_TRY(
        sw_comm_agree(comm, sw_saver_open(&run->saver, &run->job, run->settings, run->total_steps,
                                          run->optimizer, run->ema, &run->reporter->observer)));
    if (!run->survival) return SW_OK;
    SW_TRY(sw_saver_open_kept(&run->saver, &run->job, run->optimizer, run->ema));
    return sw_recovery_keep_choices(run);
}

static sw_status set_up(sw_run *run, sw_comm *comm)
{
    sw_settings *settings = run->settings;
    const sw_observer *observer = &run->reporter->observer;
    SW_TRY(sw_output_check(comm, settings, observer, &run->metrics));
    SW_TRY(sw_job_open(&run->job, comm, settings, observer));
    SW_TRY(sw_job_compare_arithmetic(&run->job, settings, observer));

    settings->sample_count = sw_feed_info(run->job.data)->sample_count;
    int64_t steps_per_epoch = sw_ceil_div(settings->sample_count, settings->batch_size);
    run->total_steps =
        settings->steps != SW_AUTO ? settings->steps : settings->epochs * steps_per_epoch;
    SW_TRY(sw_comm_agree(comm, sw_review_refuse(&run->job, settings)));
    if (settings->resume)
        SW_TRY(sw_resume_open(&run->job, settings, run->total_steps, observer, run->is_from_backup,
                              &run->place, &run->resumed));
    if (!run->is_from_backup) run->saved_step = run->place.step;
    if (settings->has_regrouped) SW_TRY(sw_recovery_hold_to_choices(run));
    SW_TRY(sw_comm_agree(comm, sw_summarize(&run->job, settings, run->total_steps, &run->summary)));
    run->reporter->planned(run->reporter->context, &run->summary);
    if (settings->has_regrouped) SW_TRY(sw_recovery_check_room(run));

    SW_TRY(sw_job_load(&run->job, settings, observer));
    if (run->resumed) SW_TRY(sw_resume_weights(run->resumed, &run->job));
    if (settings->ema_decay != SW_AUTO) SW_TRY(sw_model_clone(run->job.model, &run->ema));
    SW_TRY(sw_comm_agree(comm, create_optimizer(run)));
    if (run->resumed)
        SW_TRY(sw_resume_optimizer(run->resumed, &run->job, settings, run->optimizer, run->ema));
    SW_TRY(sw_run_claim_out(run));
    SW_TRY(sw_timeline_open(&run->timeline, comm, settings->owns_out ? NULL : settings->trace));
    if (!settings->no_checkpoints) run->reporter->became_stoppable(run->reporter->context);
    SW_TRY(sw_run_open_journal(run));
    if (settings->owns_out && !settings->no_checkpoints) sw_recovery_prune(run);
    return open_saver(run);
}

sw_status sw_run_set_up(sw_run *run, sw_comm *comm)
{
    bool recovers = run->survival && sw_comm_generation(comm) > 0;
    sw_status status = recovers ? sw_recovery_begin(run, comm) : SW_OK;
    if (status == SW_OK) status = set_up(run, comm);
    if (status != SW_OK && recovers && !sw_comm_lost_rank(comm))
        status = sw_recovery_give_up(run, comm, status);
    sw_checkpoint_close(run->resumed);
    run->resumed = NULL;
    return status;
}

sw_status sw_run_record(sw_run *run, json_t *entry)
{
    sw_status status = sw_journal_add(run->journal, entry);
    /* A host that is lost takes along what it has not sent to the file's server. */
    if (status == SW_OK && run->survival && sw_comm_host_count(run->job.comm) > 1)
        status = sw_file_commit(run->metrics);
    return sw_comm_abort(run->job.comm, status);
}
