#include "train/trainer.h"

#include <inttypes.h>
#include <math.h>
#include <shardwright/gradients.h>
#include <shardwright/trace.h>
#include <string.h>

#include "base/clock.h"
#include "base/numbers.h"
#include "train/recovery/recovery.h"
#include "train/reports/metrics.h"
#include "train/review.h"
#include "train/saving/output.h"

#define REPLICA_CHECK_INTERVAL 100
/* If gradients overflow even so, a lower scale won't mend them. */
#define MIN_LOSS_SCALE 0x1p-16

/* An epoch's last batch may be short. */
static sw_stretch next_batch(const sw_run *run)
{
    int64_t left = sw_feed_info(run->job.data)->sample_count - run->place.sample;
    return (sw_stretch){run->place.epoch, run->place.sample,
                        sw_min(run->settings->batch_size, left)};
}

static void move_past(sw_run *run, sw_stretch batch)
{
    bool ends_epoch = batch.first + batch.count == sw_feed_info(run->job.data)->sample_count;
    run->place = (sw_place){run->place.step + 1, batch.epoch + ends_epoch,
                            ends_epoch ? 0 : batch.first + batch.count, run->place.standing};
}

/* The one that this rank takes at its `turn`, from 0, or -1 once it has none left. */
static int64_t own_microbatch(const sw_run *run, sw_stretch batch, int64_t turn)
{
    int64_t index = sw_microbatch_index(run->job.model, turn);
    return index < sw_feed_microbatch_count(run->job.data, batch) ? index : -1;
}

static sw_status accumulate(sw_run *run, sw_stretch batch, int64_t *token_count)
{
    sw_job *job = &run->job;
    /* Dividing before backward, and not after it, keeps fp16 gradients in range. */
    double factor =
        sw_optimizer_loss_scale(run->optimizer) / (double)sw_max(run->news.next_label_count, 1);
    for (int64_t turn = 0, i; (i = own_microbatch(run, batch, turn)) >= 0; turn++) {
        sw_trace_phase(job->comm, "micro-batch");
        sw_batch microbatch = sw_feed_microbatch(job->data, batch, i);
        microbatch.step = (uint64_t)run->place.step;
        *token_count += microbatch.offsets[microbatch.sample_count];
        sw_batch_result result;
        SW_TRY(sw_microbatch_begin(job->model));
        if (own_microbatch(run, batch, turn + 1) < 0) SW_TRY(sw_microbatch_mark_last(job->model));
        SW_TRY(sw_runner_train(job->runner, &microbatch, (float)factor, &result));
        SW_TRY(sw_microbatch_end(job->model, result.loss_sum, result.label_count));
    }
    return SW_OK;
}

/* Completes this rank's `news` of the last step, and merges it with the others'. A signal doesn't
 * stop a run that has only its model left to write. */
static sw_status share_news(sw_run *run, sw_step_news news)
{
    if (run->place.step < run->total_steps) {
        sw_trace_phase(run->job.comm, "counting labels");
        sw_stretch batch = next_batch(run);
        for (int64_t turn = 0, i; (i = own_microbatch(run, batch, turn)) >= 0; turn++)
            news.next_label_count += sw_feed_label_count(run->job.data, batch, i);
        if (!run->settings->no_checkpoints)
            news.signal = run->reporter->stop_signal(run->reporter->context);
    }
    if (run->survival && run->place.step < run->total_steps) {
        news.has_newcomer = sw_comm_has_newcomer(run->job.comm);
        news.wants_copy = sw_recovery_wants_copy(run);
    }
    news.is_saving = sw_saver_is_busy(&run->saver);
    run->news = news;
    return sw_step_news_share(run->job.comm, &run->news);
}

sw_status sw_step_check_finite(const sw_step_report *report)
{
    const sw_step_result *result = &report->result;
    bool is_rescaled = report->scales_loss && result->loss_scale > MIN_LOSS_SCALE;
    if (isfinite(result->loss) && (!result->overflow || is_rescaled)) return SW_OK;
    return SW_FAIL(SW_ERR_NUMERIC,
                   "the %s is not finite at step %" PRId64
                   ", so training stopped and saved no model; try a lower --lr%s",
                   isfinite(result->loss) ? "gradient" : "loss", result->step,
                   report->scales_loss ? " or --precision bf16" : "");
}

static sw_comm_stats stats_of(sw_comm *comm)
{
    sw_comm_stats stats = SW_COMM_STATS_INIT;
    sw_comm_get_stats(comm, &stats);
    return stats;
}

static sw_status take_step(sw_run *run)
{
    sw_comm *comm = run->job.comm;
    double started_s = sw_now_s(), waited_before_s = stats_of(comm).wait_s;
    sw_stretch batch = next_batch(run);
    sw_step_news mine = {0};
    sw_step_report report = {.result = SW_STEP_RESULT_INIT,
                             .epoch = batch.epoch + 1,
                             .sample_count = batch.count,
                             .scales_loss = sw_model_compute_dtype(run->job.model) == SW_F16};

    sw_status status = accumulate(run, batch, &mine.token_count);
    if (status != SW_OK) return sw_comm_abort(run->job.comm, status);
    sw_trace_phase(comm, "optimizer step");
    sw_save_detach(run->saver.save);
    status = sw_optimizer_step(run->optimizer, &report.result);
    /* A step may be complete on this rank though its call failed. */
    if (report.result.step > run->place.step) move_past(run, batch);
    if (run->survival && report.result.step) {
        report.seconds = sw_now_s() - started_s;
        run->survival->history.last_report = report;
        run->survival->history.last_batch = batch;
    }
    SW_TRY(status);
    /* News can't count its own messages, so a step has those of the news before it. */
    sw_comm_stats stats = stats_of(comm);
    mine.wait_ns = llround((stats.wait_s - waited_before_s) * 1e9);
    mine.sent_bytes = stats.bytes_sent - run->reported.bytes_sent;
    mine.message_count = stats.messages_sent - run->reported.messages_sent;
    run->reported = stats;
    SW_TRY(share_news(run, mine));
    sw_trace_phase(comm, "reports and checkpoints");
    report.token_count = run->news.token_count;
    report.sent_bytes = run->news.sent_bytes;
    report.message_count = run->news.message_count;
    report.wait_seconds = 1e-9 * (double)run->news.wait_ns / sw_comm_size(comm);
    report.seconds = sw_now_s() - started_s;

    if (run->journal) SW_TRY(sw_run_record(run, sw_metrics_of_step(&report)));
    SW_TRY(sw_step_check_finite(&report));
    run->reporter->stepped(run->reporter->context, &report);
    return SW_OK;
}

static sw_status evaluate_model(sw_run *run, sw_model *model, sw_stop_check *stop,
                                sw_evaluation *out)
{
    sw_job *job = &run->job;
    SW_TRY(sw_runner_set_model(job->runner, model));
    SW_TRY(sw_evaluate_feed(job, job->eval_data, &run->reporter->observer, stop, out));
    return sw_runner_set_model(job->runner, job->model);
}

static bool is_evaluation_counted(const sw_run *run)
{
    return !sw_settings_compare_losses(run->settings) ||
           sw_standing_has(&run->place.standing, run->place.step);
}

/* It may be `repeated` for a checkpoint that was saved before it, and counted already if rank 0 was
 * lost before it could record it. */
static sw_status evaluate(sw_run *run, sw_stop_check *stop, bool repeated)
{
    sw_trace_phase(run->job.comm, "evaluation");
    sw_eval_report report = {.step = run->place.step, .has_ema = run->ema != NULL};
    SW_TRY(evaluate_model(run, run->job.model, stop, &report.model));
    if (run->ema) SW_TRY(evaluate_model(run, run->ema, stop, &report.ema));
    if (run->journal && !repeated) SW_TRY(sw_run_record(run, sw_metrics_of_eval(&report)));
    run->reporter->evaluated(run->reporter->context, &report);
    if (is_evaluation_counted(run)) return SW_OK;
    double loss = report.model.loss;
    /* Before it counts, so that an offer which a loss of ranks cuts short is made again. */
    if (run->settings->keep_best) SW_TRY(sw_results_offer_best(&run->results, report.step, loss));
    sw_standing_add(&run->place.standing, sw_standing_data(run->job.eval_data), report.step, loss);
    return SW_OK;
}

/* Every `interval` steps unless that is 0, and after the last step. */
static bool is_due(const sw_run *run, int64_t interval)
{
    return run->place.step == run->total_steps || (interval && run->place.step % interval == 0);
}

static bool is_evaluation_due(const sw_run *run)
{
    if (run->place.step == 0) return run->settings->eval_at_start;
    return run->job.eval_data &&
           is_due(run, sw_settings_eval_interval(run->settings, run->total_steps));
}

static sw_status save(sw_run *run, bool waits)
{
    if (run->saved_step == run->place.step) return waits ? sw_saver_wait(&run->saver) : SW_OK;
    run->saved_step = run->place.step;
    return sw_saver_save(&run->saver, run->place, run->metrics, waits);
}

static sw_status save_and_stop(sw_run *run, int signal)
{
    SW_TRY(save(run, true));
    sw_output_warn_of_old_model(run->settings->out, &run->reporter->observer);
    run->reporter->stopped(run->reporter->context, signal);
    return SW_FAIL(SW_ERR_INTERRUPTED,
                   "Stopped after step %" PRId64 " of %" PRId64 " (%s); --resume goes on",
                   run->place.step, run->total_steps, signal ? strsignal(signal) : "--stop-after");
}

static bool is_past_stop(const sw_run *run)
{
    int64_t stop_after = run->settings->stop_after;
    return stop_after && run->place.step >= stop_after && run->place.step < run->total_steps;
}

/* An evaluation may outlast the time between a signal and the kill that follows it. So no save is
 * left open during one, a signal ends it, and a resume makes up for it. */
static sw_status evaluate_or_stop(sw_run *run, bool repeated)
{
    SW_TRY(sw_saver_wait(&run->saver));
    sw_stop_check stop = {.signal = run->reporter->stop_signal, .context = run->reporter->context};
    sw_status status = evaluate(run, run->settings->no_checkpoints ? NULL : &stop, repeated);
    return stop.agreed_signal ? save_and_stop(run, stop.agreed_signal) : status;
}

static sw_status save_if_due(sw_run *run)
{
    if (run->settings->no_checkpoints) return SW_OK;
    if (run->news.signal) return save_and_stop(run, run->news.signal);
    if (!is_due(run, run->settings->save_every))
        return run->news.is_saving ? SW_OK : sw_saver_poll(&run->saver);
    bool is_last = run->place.step == run->total_steps;
    return save(run, is_last || is_evaluation_due(run) || is_past_stop(run));
}

static sw_status make_first_evaluation(sw_run *run)
{
    if (!is_evaluation_due(run)) return SW_OK;
    int64_t evaluated_step = run->journal ? sw_journal_evaluated_step(run->journal) : -1;
    SW_TRY(sw_comm_broadcast(run->job.comm, &evaluated_step, sizeof evaluated_step, 0));
    bool is_recorded = evaluated_step == run->place.step;
    return is_recorded && is_evaluation_counted(run) ? SW_OK : evaluate_or_stop(run, is_recorded);
}

static bool is_replica_check_due(const sw_run *run)
{
    return sw_model_mesh(run->job.model)->replicate_count > 1 &&
           is_due(run, REPLICA_CHECK_INTERVAL);
}

static bool has_chores(const sw_run *run)
{
    bool saves = !run->settings->no_checkpoints &&
                 (run->news.signal || is_due(run, run->settings->save_every) ||
                  (run->saver.save && !run->news.is_saving));
    return saves || is_replica_check_due(run) || is_evaluation_due(run) ||
           run->timeline.steps_left > 0 || run->news.wants_copy;
}

/* What they send belongs to no step. */
static sw_status do_chores(sw_run *run)
{
    sw_comm_stats before = stats_of(run->job.comm);
    if (is_replica_check_due(run)) SW_TRY(sw_model_check_replicas(run->job.model));
    if (run->news.wants_copy) SW_TRY(sw_recovery_copy(run));
    SW_TRY(save_if_due(run));
    if (is_evaluation_due(run)) SW_TRY(evaluate_or_stop(run, false));
    SW_TRY(sw_timeline_add_step(&run->timeline, &run->reporter->observer));
    sw_comm_stats after = stats_of(run->job.comm);
    run->reported.bytes_sent += after.bytes_sent - before.bytes_sent;
    run->reported.messages_sent += after.messages_sent - before.messages_sent;
    return SW_OK;
}

static sw_status finish_early(sw_run *run)
{
    const sw_standing *standing = &run->place.standing;
    sw_observer_noticef(&run->reporter->observer,
                        "Finished early, after step %" PRId64 " of %" PRId64
                        ": the held-out loss has not fallen since step %" PRId64
                        ". Only a higher --patience lets --resume go on",
                        run->place.step, run->total_steps, standing->step);
    if (sw_model_mesh(run->job.model)->replicate_count > 1)
        SW_TRY(sw_model_check_replicas(run->job.model));
    /* Even if this step has a checkpoint: that was saved before the evaluation. */
    if (run->settings->no_checkpoints) return SW_OK;
    return sw_saver_save(&run->saver, run->place, run->metrics, true);
}

static sw_status run_steps(sw_run *run)
{
    const sw_settings *settings = run->settings;
    if (!settings->owns_out)
        sw_review_warn(&run->job, settings, run->total_steps, &run->reporter->observer);
    /* A loss of ranks may have cut this step's save short. */
    if (run->is_from_backup && !settings->no_checkpoints && is_due(run, settings->save_every))
        SW_TRY(save(run, true));
    SW_TRY(make_first_evaluation(run));
    run->reported = stats_of(run->job.comm);
    SW_TRY(share_news(run, (sw_step_news){0}));
    if (run->survival) sw_recovery_settle(run);
    SW_TRY(sw_timeline_start(&run->timeline));
    while (run->place.step < run->total_steps) {
        int64_t patience = settings->patience;
        if (patience && run->place.standing.miss_count >= patience) return finish_early(run);
        if (is_past_stop(run)) return save_and_stop(run, 0);
        SW_TRY(take_step(run));
        if (run->survival) sw_recovery_free_unneeded(run);
        /* Else this rank may be serving the others' next step already, which must count. */
        if (has_chores(run)) SW_TRY(do_chores(run));
        if (run->survival && run->news.has_newcomer) {
            run->survival->admits = true;
            break;
        }
    }
    return SW_OK;
}

static void release_training_memory(sw_run *run)
{
    sw_optimizer_destroy(run->optimizer);
    sw_runner_destroy(run->job.runner);
    run->optimizer = NULL;
    run->job.runner = NULL;
}

sw_status sw_run_on_ranks(sw_comm *comm, const sw_settings *settings, const sw_reporter *reporter,
                          sw_survival *survival)
{
    sw_settings copy = *settings;
    sw_run run = {.settings = &copy, .reporter = reporter, .survival = survival};
    run.results = (sw_results){&run.job, &copy, .observer = &reporter->observer};
    sw_status status = sw_run_set_up(&run, comm);
    if (status == SW_OK) status = run_steps(&run);
    sw_timeline_close(&run.timeline);
    status = sw_saver_finish(&run.saver, status);
    /* The buffers for saving must not add to the run's peak, unless the state may be needed yet. */
    if (!survival) release_training_memory(&run);
    bool admits = survival && survival->admits;
    if (status == SW_OK && !admits)
        status = sw_results_finish(&run.results, run.ema, &run.place.standing);
    if (status == SW_OK && survival && !admits) {
        /* Once any rank has finished, none takes the journal over. */
        sw_journal_close(run.journal, SW_OK);
        run.journal = NULL;
        status = sw_comm_finish(comm);
    }

    bool regroups = survival && (status == SW_OK ? admits : sw_comm_lost_rank(comm));
    if (regroups) sw_recovery_salvage(&run);
    sw_saver_close(&run.saver);
    release_training_memory(&run);
    if (regroups) sw_journal_hand_over(run.journal);
    sw_journal_close(run.journal, status);
    sw_file_close(run.metrics);
    sw_model_destroy(run.ema);
    sw_job_close(&run.job);
    return status;
}
