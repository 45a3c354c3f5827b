#include "train/trainer.h"

#include <inttypes.h>
#include <math.h>
#include <shardwright/gradients.h>
#include <shardwright/trace.h>
#include <string.h>

#include "base/clock.h"
#include "base/numbers.h"
#include "train/optimizer.h"
#include "train/reports/journal.h"
#include "train/reports/metrics.h"
#include "train/reports/timeline.h"
#include "train/saving/export.h"
#include "train/saving/output.h"
#include "train/saving/resume.h"
#include "train/step_news.h"

#define REPLICA_CHECK_INTERVAL 100
/* If gradients overflow even so, a lower scale won't mend them. */
#define MIN_LOSS_SCALE 0x1p-16

typedef struct trainer {
    sw_settings *settings; /* a copy, which a resume adjusts */
    const sw_reporter *reporter;
    sw_job job;
    sw_optimizer *optimizer;
    sw_model *ema; /* NULL without one */
    sw_summary summary;
    sw_file *metrics; /* these two are NULL except on rank 0 */
    sw_journal *journal;
    bool shares_out;
    int64_t steps_per_epoch, total_steps;
    sw_place place;
    sw_step_news news; /* as of that place */
    int64_t saved_step;
    sw_checkpoint *resumed; /* during set-up, or NULL */
    sw_comm_stats reported; /* as of the last step's news, plus what was sent for no step since */
    sw_saver saver;
    sw_timeline timeline;
} trainer;

static sw_status create_optimizer(trainer *run)
{
    SW_TRY(sw_job_create_optimizer(&run->job, run->settings, run->total_steps, &run->optimizer));
    if (!run->ema) return SW_OK;
    return sw_optimizer_set_ema(run->optimizer, run->ema, run->settings->ema_decay);
}

static sw_status open_output(trainer *run)
{
    const sw_observer *observer = &run->reporter->observer;
    SW_TRY(sw_saver_open(&run->saver, &run->job, run->settings, run->total_steps, run->optimizer,
                         run->ema, observer));
    if (!run->metrics) return SW_OK;
    return sw_journal_open(run->metrics, run->settings->out, &run->summary, observer,
                           &run->journal);
}

static sw_status set_up(trainer *run, sw_comm *comm)
{
    sw_settings *settings = run->settings;
    const sw_observer *observer = &run->reporter->observer;
    SW_TRY(sw_output_check(comm, settings, observer, &run->metrics));
    SW_TRY(sw_job_open(&run->job, comm, settings, observer));

    settings->sample_count = sw_feed_info(run->job.data)->sample_count;
    run->steps_per_epoch = sw_ceil_div(settings->sample_count, settings->batch_size);
    run->total_steps =
        settings->steps != SW_AUTO ? settings->steps : settings->epochs * run->steps_per_epoch;
    if (settings->resume)
        SW_TRY(sw_resume_open(&run->job, settings, run->total_steps, observer, &run->place,
                              &run->resumed));
    SW_TRY(sw_comm_agree(comm, sw_summarize(&run->job, settings, run->total_steps, &run->summary)));
    run->reporter->planned(run->reporter->context, &run->summary);

    SW_TRY(sw_job_load(&run->job, settings, observer));
    if (run->resumed) SW_TRY(sw_resume_weights(run->resumed, run->job.model));
    if (settings->ema_decay != SW_AUTO) SW_TRY(sw_model_clone(run->job.model, &run->ema));
    SW_TRY(sw_comm_agree(comm, create_optimizer(run)));
    if (run->resumed)
        SW_TRY(sw_resume_optimizer(run->resumed, &run->job, settings, run->optimizer, run->ema));
    SW_TRY(sw_output_claim(comm, settings, observer, run->place.step, &run->metrics,
                           &run->shares_out));
    SW_TRY(sw_timeline_open(&run->timeline, comm, settings->trace));
    if (!settings->no_checkpoints) run->reporter->became_stoppable(run->reporter->context);
    return sw_comm_agree(comm, open_output(run));
}

/* An epoch's last batch may be short. */
static sw_stretch next_batch(const trainer *run)
{
    int64_t left = sw_feed_info(run->job.data)->sample_count - run->place.sample;
    return (sw_stretch){run->place.epoch, run->place.sample,
                        sw_min(run->settings->batch_size, left)};
}

static void move_past(trainer *run, sw_stretch batch)
{
    bool ends_epoch = batch.first + batch.count == sw_feed_info(run->job.data)->sample_count;
    run->place = (sw_place){run->place.step + 1, batch.epoch + ends_epoch,
                            ends_epoch ? 0 : batch.first + batch.count};
}

static void warn_of_waste(const trainer *run)
{
    const sw_observer *observer = &run->reporter->observer;
    sw_stretch batch = {.count = sw_settings_batch_size(run->settings)};
    int64_t microbatch_count = sw_feed_microbatch_count(run->job.data, batch);
    int rank_count = sw_comm_size(run->job.comm);
    if (microbatch_count < rank_count)
        sw_observer_noticef(observer,
                            "warning: %" PRId64
                            " of %d ranks get no micro-batch; raise --batch-size or lower "
                            "--micro-batch-size",
                            rank_count - microbatch_count, rank_count);
    if (run->settings->warmup_steps > run->total_steps)
        sw_observer_noticef(observer,
                            "warning: the run ends after %" PRId64 " steps, within --warmup-steps",
                            run->total_steps);
}

/* The one that this rank takes at its `turn`, from 0, or -1 once it has none left. */
static int64_t own_microbatch(const trainer *run, sw_stretch batch, int64_t turn)
{
    int64_t index = sw_microbatch_index(run->job.model, turn);
    return index < sw_feed_microbatch_count(run->job.data, batch) ? index : -1;
}

static sw_status accumulate(trainer *run, sw_stretch batch, int64_t *token_count)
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
static sw_status share_news(trainer *run, sw_step_news news)
{
    if (run->place.step < run->total_steps) {
        sw_trace_phase(run->job.comm, "counting labels");
        sw_stretch batch = next_batch(run);
        for (int64_t turn = 0, i; (i = own_microbatch(run, batch, turn)) >= 0; turn++)
            news.next_label_count += sw_feed_label_count(run->job.data, batch, i);
        if (!run->settings->no_checkpoints)
            news.signal = run->reporter->stop_signal(run->reporter->context);
    }
    news.is_saving = sw_saver_is_busy(&run->saver);
    run->news = news;
    return sw_step_news_share(run->job.comm, &run->news);
}

/* Releases `entry`. */
static sw_status record(trainer *run, json_t *entry)
{
    sw_status status = sw_journal_add(run->journal, entry);
    return status == SW_OK ? SW_OK : sw_comm_abort(run->job.comm, status);
}

static sw_status check_finite(const sw_step_report *report)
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

static sw_status take_step(trainer *run)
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
    SW_TRY(sw_optimizer_step(run->optimizer, &report.result));
    move_past(run, batch);
    /* News can't count its own messages, so a step has those of the news that counted its labels.
     */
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

    if (run->journal) SW_TRY(record(run, sw_metrics_of_step(&report)));
    SW_TRY(check_finite(&report));
    run->reporter->stepped(run->reporter->context, &report);
    return SW_OK;
}

static sw_status evaluate_model(trainer *run, sw_model *model, sw_stop_check *stop,
                                sw_evaluation *out)
{
    sw_job *job = &run->job;
    SW_TRY(sw_runner_set_model(job->runner, model));
    SW_TRY(sw_evaluate_feed(job, job->eval_data, &run->reporter->observer, stop, out));
    return sw_runner_set_model(job->runner, job->model);
}

static sw_status evaluate(trainer *run, sw_stop_check *stop)
{
    sw_trace_phase(run->job.comm, "evaluation");
    sw_eval_report report = {.step = run->place.step, .has_ema = run->ema != NULL};
    SW_TRY(evaluate_model(run, run->job.model, stop, &report.model));
    if (run->ema) SW_TRY(evaluate_model(run, run->ema, stop, &report.ema));
    if (run->journal) SW_TRY(record(run, sw_metrics_of_eval(&report)));
    run->reporter->evaluated(run->reporter->context, &report);
    return SW_OK;
}

/* Every `interval` steps unless that is 0, and after the last step. */
static bool is_due(const trainer *run, int64_t interval)
{
    return run->place.step == run->total_steps || (interval && run->place.step % interval == 0);
}

static bool is_evaluation_due(const trainer *run)
{
    if (run->place.step == 0) return run->settings->eval_at_start;
    return run->job.eval_data && is_due(run, run->settings->eval_every);
}

static sw_status save(trainer *run, bool waits)
{
    if (run->saved_step == run->place.step) return waits ? sw_saver_wait(&run->saver) : SW_OK;
    run->saved_step = run->place.step;
    return sw_saver_save(&run->saver, run->place, run->metrics, waits);
}

static sw_status save_and_stop(trainer *run, int signal)
{
    SW_TRY(save(run, true));
    sw_output_warn_of_old_model(run->settings->out, &run->reporter->observer);
    run->reporter->stopped(run->reporter->context, signal);
    return SW_FAIL(SW_ERR_INTERRUPTED,
                   "Stopped after step %" PRId64 " of %" PRId64 " (%s); --resume goes on",
                   run->place.step, run->total_steps, signal ? strsignal(signal) : "--stop-after");
}

static bool is_past_stop(const trainer *run)
{
    int64_t stop_after = run->settings->stop_after;
    return stop_after && run->place.step >= stop_after && run->place.step < run->total_steps;
}

/* An evaluation may outlast the time between a signal and the kill that follows it. So no save is
 * left open during one, a signal ends it, and a resume makes up for it. */
static sw_status evaluate_or_stop(trainer *run)
{
    SW_TRY(sw_saver_wait(&run->saver));
    sw_stop_check stop = {.signal = run->reporter->stop_signal, .context = run->reporter->context};
    sw_status status = evaluate(run, run->settings->no_checkpoints ? NULL : &stop);
    return stop.agreed_signal ? save_and_stop(run, stop.agreed_signal) : status;
}

static sw_status save_if_due(trainer *run)
{
    if (run->settings->no_checkpoints) return SW_OK;
    if (run->news.signal) return save_and_stop(run, run->news.signal);
    if (!is_due(run, run->settings->save_every))
        return run->news.is_saving ? SW_OK : sw_saver_poll(&run->saver);
    bool is_last = run->place.step == run->total_steps;
    return save(run, is_last || is_evaluation_due(run) || is_past_stop(run));
}

static sw_status make_first_evaluation(trainer *run)
{
    if (!is_evaluation_due(run)) return SW_OK;
    int64_t evaluated_step = run->journal ? sw_journal_evaluated_step(run->journal) : -1;
    SW_TRY(sw_comm_broadcast(run->job.comm, &evaluated_step, sizeof evaluated_step, 0));
    return evaluated_step == run->place.step ? SW_OK : evaluate_or_stop(run);
}

static bool is_replica_check_due(const trainer *run)
{
    return sw_model_mesh(run->job.model)->replicate_count > 1 &&
           is_due(run, REPLICA_CHECK_INTERVAL);
}

static bool has_chores(const trainer *run)
{
    bool saves = !run->settings->no_checkpoints &&
                 (run->news.signal || is_due(run, run->settings->save_every) ||
                  (run->saver.save && !run->news.is_saving));
    return saves || is_replica_check_due(run) || is_evaluation_due(run) ||
           run->timeline.steps_left > 0;
}

/* What they send belongs to no step. */
static sw_status do_chores(trainer *run)
{
    sw_comm_stats before = stats_of(run->job.comm);
    if (is_replica_check_due(run)) SW_TRY(sw_model_check_replicas(run->job.model));
    SW_TRY(save_if_due(run));
    if (is_evaluation_due(run)) SW_TRY(evaluate_or_stop(run));
    SW_TRY(sw_timeline_add_step(&run->timeline, &run->reporter->observer));
    sw_comm_stats after = stats_of(run->job.comm);
    run->reported.bytes_sent += after.bytes_sent - before.bytes_sent;
    run->reported.messages_sent += after.messages_sent - before.messages_sent;
    return SW_OK;
}

static sw_status run_steps(trainer *run)
{
    warn_of_waste(run);
    run->saved_step = run->place.step;
    SW_TRY(make_first_evaluation(run));
    run->reported = stats_of(run->job.comm);
    SW_TRY(share_news(run, (sw_step_news){0}));
    SW_TRY(sw_timeline_start(&run->timeline));
    while (run->place.step < run->total_steps) {
        if (is_past_stop(run)) return save_and_stop(run, 0);
        SW_TRY(take_step(run));
        /* Else this rank may be serving the others' next step already, which must count. */
        if (has_chores(run)) SW_TRY(do_chores(run));
    }
    return SW_OK;
}

/* Without a model, removes an older one of this name. */
static sw_status save_model(trainer *run, sw_model *model, const char *name)
{
    sw_path folder;
    SW_TRY(sw_path_format(&folder, "%s/%s", run->settings->out, name));
    if (!model)
        return sw_comm_agree(run->job.comm, run->metrics ? sw_path_remove(folder.text) : SW_OK);
    SW_TRY(sw_export_model(&run->job.source, model, folder.text, run->shares_out));
    sw_observer_noticef(&run->reporter->observer, "Saved %s", folder.text);
    return SW_OK;
}

static void release_training_memory(trainer *run)
{
    sw_optimizer_destroy(run->optimizer);
    sw_runner_destroy(run->job.runner);
    run->optimizer = NULL;
    run->job.runner = NULL;
}

sw_status sw_train(sw_comm *comm, const sw_settings *settings, const sw_reporter *reporter)
{
    sw_settings copy = *settings;
    trainer run = {.settings = &copy, .reporter = reporter};
    sw_status status = set_up(&run, comm);
    sw_checkpoint_close(run.resumed);
    if (status == SW_OK) status = run_steps(&run);
    sw_timeline_close(&run.timeline);
    status = sw_saver_close(&run.saver, status);
    /* The buffers for saving must not add to the run's peak. */
    release_training_memory(&run);
    if (status == SW_OK) status = save_model(&run, run.job.model, SW_OUTPUT_MODEL);
    if (status == SW_OK) status = save_model(&run, run.ema, SW_OUTPUT_EMA);

    sw_journal_close(run.journal, status);
    sw_file_close(run.metrics);
    sw_model_destroy(run.ema);
    sw_job_close(&run.job);
    return status;
}
