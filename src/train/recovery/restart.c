/* Setting a run up again after a change of ranks. */
#include <inttypes.h>
#include <stdio.h>

#include "base/numbers.h"
#include "checkpoint/series.h"
#include "comm/comm.h"
#include "train/recovery/recovery.h"
#include "train/reports/format.h"
#include "train/reports/metrics.h"
#include "train/saving/export.h"
#include "train/saving/output.h"

static void merge_history(void *into, const void *from, size_t size_bytes)
{
    (void)size_bytes;
    sw_history *mine = into;
    const sw_history *theirs = from;
    mine->has_begun |= theirs->has_begun;
    if (!mine->first_hosts.rank_count) mine->first_hosts = theirs->first_hosts;
    if (!mine->has_choices) {
        mine->has_choices = theirs->has_choices;
        mine->sum_group = theirs->sum_group;
        mine->precision = theirs->precision;
        mine->input_digest = theirs->input_digest;
    }
    if (theirs->last_report.result.step > mine->last_report.result.step) {
        mine->last_report = theirs->last_report;
        mine->last_batch = theirs->last_batch;
    }
}

/* Of the counts that leave several replicas, the nearest to `wanted`. */
static int64_t nearest_shard_count(int64_t rank_count, double wanted)
{
    int64_t best = 1;
    for (int64_t count = 2; 2 * count <= rank_count; count++)
        if (rank_count % count == 0 && (double)(best * count) <= wanted * wanted) best = count;
    return best;
}

static void fit_mesh(sw_settings *settings, const sw_comm *comm)
{
    int64_t rank_count = sw_comm_size(comm), *mesh = settings->mesh;
    settings->strategy = (int)sw_settings_model_config(settings).strategy;
    if (mesh[0] * mesh[1] == rank_count) return;
    int64_t host_count = sw_comm_host_count(comm);
    bool has_replicas = mesh[0] ? mesh[0] > 1 : settings->strategy == SW_HSDP && host_count > 1;
    double wanted = mesh[0] ? (double)mesh[1] : (double)rank_count / (double)host_count;
    if (settings->strategy == SW_DDP)
        mesh[1] = 1;
    else
        mesh[1] = has_replicas ? nearest_shard_count(rank_count, wanted) : rank_count;
    mesh[0] = rank_count / mesh[1];
}

static sw_status find_saved_step(sw_run *run, sw_comm *comm, const char *folder)
{
    sw_series series = {0};
    sw_status status = sw_comm_rank(comm) == 0 ? sw_series_list(folder, &series) : SW_OK;
    int64_t step = series.count ? series.members[0].step : 0;
    sw_series_free(&series);
    SW_TRY(sw_comm_agree(comm, status));
    SW_TRY(sw_comm_broadcast(comm, &step, sizeof step, 0));
    run->saved_step = step;
    return SW_OK;
}

/* A checkpoint's name is no proof, since it may be damaged. */
static sw_status take_checkpoint_if_later(sw_run *run, sw_comm *comm, const char *folder)
{
    sw_checkpoint *newest;
    sw_status status = sw_checkpoint_open_newest(comm, folder, &newest);
    if (status == SW_ERR_INPUT) run->saved_step = 0;
    if (status == SW_ERR_INPUT && run->is_from_backup) {
        sw_comm_warn(comm, sw_last_error());
        return SW_OK;
    }
    if (status == SW_OK) status = find_saved_step(run, comm, folder);
    if (status != SW_OK || run->saved_step <= run->place.step) {
        sw_checkpoint_close(newest);
        return status;
    }
    sw_checkpoint_close(run->resumed);
    run->resumed = newest;
    run->is_from_backup = false;
    return SW_OK;
}

static sw_status open_latest_state(sw_run *run, sw_comm *comm)
{
    int64_t step;
    SW_TRY(sw_backup_open(run->survival->backup, comm, &step, &run->resumed));
    run->is_from_backup = run->resumed != NULL;
    run->place.step = sw_max(step, 0);
    sw_path folder;
    SW_TRY(sw_comm_agree(comm,
                         sw_path_format(&folder, "%s/" SW_OUTPUT_CHECKPOINTS, run->settings->out)));
    SW_TRY(find_saved_step(run, comm, folder.text));
    if (run->saved_step <= run->place.step) return SW_OK;
    return take_checkpoint_if_later(run, comm, folder.text);
}

sw_status sw_recovery_begin(sw_run *run, sw_comm *comm)
{
    sw_settings *settings = run->settings;
    sw_survival *survival = run->survival;
    const sw_reporter *reporter = run->reporter;
    reporter->regrouped(reporter->context);
    const char *loss = sw_comm_last_loss(comm);
    int count = sw_comm_size(comm);
    if (loss[0]) sw_observer_noticef(&reporter->observer, "warning: %s", loss);
    sw_observer_noticef(&reporter->observer, "Regrouped as %d rank%s", count, sw_plural(count));

    /* Newcomers are let in only between steps. */
    survival->history.has_begun |= sw_comm_is_newcomer(comm);
    sw_history all = survival->history;
    SW_TRY(sw_combine(comm, (sw_call){"the recovery", 0}, &all, sizeof all, merge_history));
    survival->history = all;

    fit_mesh(settings, comm);
    settings->has_regrouped = true;
    if (all.has_choices && all.sum_group) settings->sum_group = all.sum_group;
    if (all.has_choices && settings->precision == SW_AUTO) settings->precision = all.precision;
    if (all.has_begun) {
        settings->resume = settings->overwrite = settings->owns_out = true;
        SW_TRY(open_latest_state(run, comm));
    }
    /* Only now, so that there is a state to save if a newcomer has read another --config. */
    return reporter->compare_flags(reporter->context);
}

sw_status sw_recovery_check_room(sw_run *run)
{
    int count = sw_comm_size(run->job.comm);
    sw_status status = SW_OK;
    if (count < run->settings->min_ranks)
        status = SW_FAIL(SW_ERR_PEER, "%d rank%s left, and --min-ranks is %" PRId64, count,
                         count == 1 ? " is" : "s are", run->settings->min_ranks);
    else if (run->summary.lacks_memory)
        status = SW_FAIL(SW_ERR_MEMORY, "the model no longer fits %d rank%s: %s", count,
                         sw_plural(count), run->summary.memory_warning);
    return sw_comm_agree(run->job.comm, status);
}

/* The ranks didn't get to count its tokens together. */
static sw_status log_last_step(sw_run *run)
{
    const sw_history *history = &run->survival->history;
    sw_step_report report = history->last_report;
    report.token_count = 0;
    for (int64_t i = 0; i < sw_feed_microbatch_count(run->job.data, history->last_batch); i++) {
        sw_batch batch = sw_feed_microbatch(run->job.data, history->last_batch, i);
        report.token_count += batch.offsets[batch.sample_count];
    }
    return sw_run_record(run, sw_metrics_of_step(&report));
}

sw_status sw_recovery_log(sw_run *run)
{
    sw_step_report *last = &run->survival->history.last_report;
    int64_t step = run->place.step;
    /* Or after the next loss it would pass for later than the steps that are taken again. */
    if (last->result.step > step) *last = (sw_step_report){0};
    bool is_last = step > 0 && last->result.step == step;
    if (run->journal && is_last && sw_journal_logged_step(run->journal) < step)
        SW_TRY(log_last_step(run));
    if (run->journal)
        SW_TRY(sw_run_record(run, sw_metrics_of_ranks(step, sw_comm_size(run->job.comm))));
    return is_last ? sw_step_check_finite(last) : SW_OK;
}

void sw_recovery_prune(sw_run *run)
{
    int64_t step = run->place.step;
    if (sw_comm_rank(run->job.comm) != 0 || step == 0 || run->saved_step != step) return;
    sw_path path;
    sw_status status = sw_saver_path(run->settings, step, &path);
    if (status == SW_OK) status = sw_series_prune(path.text, (int)run->settings->keep_count);
    if (status != SW_OK)
        sw_observer_noticef(&run->reporter->observer, "warning: an old checkpoint stays: %s",
                            sw_last_error());
}

static sw_status save_backup(sw_run *run, sw_comm *comm, const sw_path *path)
{
    sw_state *extras = NULL;
    sw_status status = sw_state_create(comm, &extras);
    /* Without these the checkpoint still resumes, but can't be exported. */
    if (status == SW_OK && sw_comm_rank(comm) == 0 && run->summary.total_steps)
        status = sw_export_prepare_unloaded(&run->job.source, extras);
    status = sw_comm_agree(comm, status);
    if (status == SW_OK)
        status = sw_backup_save(run->resumed, extras, path->text, (int)run->settings->keep_count);
    sw_state_destroy(extras);
    return status;
}

static sw_status save_what_is_safe(sw_run *run, sw_comm *comm)
{
    sw_path path;
    int64_t step = run->place.step;
    if (run->is_from_backup && step > run->saved_step) {
        SW_TRY(sw_saver_path(run->settings, step, &path));
        SW_TRY(save_backup(run, comm, &path));
        run->saved_step = step;
    }
    if (run->has_claimed_out || !run->summary.total_steps) return SW_OK;
    SW_TRY(sw_run_claim_out(run));
    return sw_run_open_journal(run);
}

sw_status sw_recovery_give_up(sw_run *run, sw_comm *comm, sw_status status)
{
    if (!run->settings->owns_out || status == SW_ERR_NUMERIC) return status;
    char cause[SW_ERROR_CAPACITY];
    snprintf(cause, sizeof cause, "%s", sw_last_error());
    sw_status saved = save_what_is_safe(run, comm);
    if (saved != SW_OK && sw_comm_lost_rank(comm)) return saved;
    if (saved != SW_OK)
        sw_observer_noticef(&run->reporter->observer, "warning: %s", sw_last_error());
    if (run->saved_step <= 0) return SW_FAIL(status, "%s; no step could be saved", cause);
    return SW_FAIL(status, "%s; step %" PRId64 " is saved, and --resume goes on from it", cause,
                   run->saved_step);
}
