#include "train/saving/output.h"

#include <fcntl.h>
#include <inttypes.h>
#include <libgen.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/numbers.h"
#include "checkpoint/series.h"
#include "train/reports/metrics_file.h"

/* A run that was just killed keeps its lock until the kernel has freed its memory. */
#define LOCK_PATIENCE_S 2.0
/* A rank 0 that was lost may be alive but out of reach, and the others wait meanwhile. */
#define LOST_HOLDER_PATIENCE_S 0.5
#define RETRY_S 0.02

const char *const sw_output_models[] = {
    SW_OUTPUT_MODEL,        SW_OUTPUT_EMA, SW_OUTPUT_BEST, SW_OUTPUT_ADAPTER, SW_OUTPUT_ADAPTER_EMA,
    SW_OUTPUT_ADAPTER_BEST, NULL};

/* Leaves the old holder with a file that has no name. */
static sw_status take_over(const char *path, sw_file **metrics)
{
    sw_buffer lines = {0};
    sw_file_close(*metrics);
    *metrics = NULL;
    sw_status status = sw_file_read_all(path, SIZE_MAX / 2, &lines);
    if (status == SW_OK) status = sw_file_replace(path, lines.data, lines.size);
    sw_buffer_free(&lines);
    SW_TRY(status);
    return sw_file_open_writable(path, metrics);
}

static sw_status lock(const sw_settings *settings, const sw_observer *observer, sw_file **metrics)
{
    sw_path path;
    SW_TRY(sw_path_format(&path, "%s/" SW_OUTPUT_METRICS, settings->out));
    if (sw_dir_create(settings->out) != SW_OK || sw_file_open_writable(path.text, metrics) != SW_OK)
        return SW_FAIL_WITHIN(SW_ERR_INPUT, "--out");
    double end_s = sw_now_s() + (settings->resume || settings->has_regrouped ? LOCK_PATIENCE_S : 0);
    double take_at_s = settings->owns_out ? sw_now_s() + LOST_HOLDER_PATIENCE_S : 0;
    for (bool is_locked = false;; sw_sleep_s(RETRY_S)) {
        if (sw_file_try_lock(*metrics, &is_locked) != SW_OK) {
            sw_observer_noticef(observer, "warning: nothing keeps other runs out of --out: %s",
                                sw_last_error());
            return SW_OK;
        }
        if (is_locked) break;
        if (take_at_s && sw_now_s() >= take_at_s) {
            SW_TRY(take_over(path.text, metrics));
            take_at_s = 0;
        } else if (!take_at_s && sw_now_s() >= end_s) {
            return SW_FAIL(SW_ERR_INPUT, "--out %s is in use by another run", settings->out);
        }
    }
    /* The last holder may have written since the file was opened. */
    return sw_file_refresh_size(*metrics);
}

static sw_status has_checkpoints(const char *out, bool *found)
{
    sw_path folder;
    sw_series series;
    SW_TRY(sw_path_format(&folder, "%s/" SW_OUTPUT_CHECKPOINTS, out));
    sw_status status = sw_series_list(folder.text, &series);
    *found = series.count > 0 || series.has_damaged;
    sw_series_free(&series);
    return status;
}

/* Whether a resume that starts at the beginning has nothing to lose in a folder of the best. */
static bool spares_best(const sw_settings *settings, const char *folder)
{
    return sw_output_holds_input(settings, folder) ||
           (settings->keep_best && sw_dir_has(folder, SW_BEST_FILE));
}

static sw_status refuse_earlier_run(const sw_settings *settings, bool may_resume)
{
    const char *out = settings->out;
    bool can_resume = false;
    SW_TRY(has_checkpoints(out, &can_resume));
    if (settings->overwrite || (can_resume && may_resume)) return SW_OK;
    if (can_resume)
        return SW_FAIL(SW_ERR_INPUT,
                       "--out %s holds an earlier run (" SW_OUTPUT_CHECKPOINTS
                       "); pass --resume to go on with it, or --overwrite to replace it",
                       out);

    static const char *const entries[] = {
        SW_OUTPUT_MODEL, SW_OUTPUT_EMA,          SW_OUTPUT_ADAPTER, SW_OUTPUT_ADAPTER_EMA,
        SW_OUTPUT_BEST,  SW_OUTPUT_ADAPTER_BEST, SW_OUTPUT_METRICS, SW_OUTPUT_REPORT};
    /* A run that died before its first checkpoint leaves the last two, and perhaps its best. */
    for (size_t i = 0; i < SW_COUNT_OF(entries) - (may_resume ? 2 : 0); i++) {
        sw_path path;
        struct stat info;
        SW_TRY(sw_path_format(&path, "%s/%s", out, entries[i]));
        if (may_resume && strstr(entries[i], "-best") && spares_best(settings, path.text)) continue;
        /* A run that never finished a step leaves an empty file, which is no loss. */
        if (lstat(path.text, &info) == 0 && !(S_ISREG(info.st_mode) && info.st_size == 0))
            return SW_FAIL(SW_ERR_INPUT,
                           "--out %s holds an earlier run (%s) with no checkpoint; choose another "
                           "folder, or pass --overwrite",
                           out, entries[i]);
    }
    return SW_OK;
}

/* Found now, it spares the wait for a download and for tokenizing. */
static sw_status check_writable(const char *out)
{
    sw_path copy;
    SW_TRY(sw_path_format(&copy, "%s", out));
    char *nearest = copy.text;
    while (!sw_path_exists(nearest) && strcmp(nearest, ".") != 0) nearest = dirname(nearest);
    if (!sw_path_is_dir(nearest))
        return SW_FAIL(SW_ERR_INPUT, "--out %s: %s is not a folder", out, nearest);
    if (faccessat(AT_FDCWD, nearest, W_OK | X_OK, AT_EACCESS) != 0)
        return SW_FAIL_ERRNO(SW_ERR_INPUT, "--out %s: cannot write in %s", out, nearest);
    return SW_OK;
}

static sw_status check(const sw_settings *settings, const sw_observer *observer, sw_file **metrics)
{
    const char *out = settings->out;
    SW_TRY(check_writable(out));
    if (sw_dir_has(out, SW_OUTPUT_METRICS) ||
        (settings->resume && sw_dir_has(out, SW_OUTPUT_CHECKPOINTS)))
        SW_TRY(lock(settings, observer, metrics));
    return refuse_earlier_run(settings, settings->resume);
}

sw_status sw_output_check(sw_comm *comm, const sw_settings *settings, const sw_observer *observer,
                          sw_file **metrics)
{
    return sw_comm_agree(comm,
                         sw_comm_rank(comm) == 0 ? check(settings, observer, metrics) : SW_OK);
}

static sw_status lock_new(const sw_settings *settings, const sw_observer *observer,
                          sw_file **metrics)
{
    if (*metrics) return SW_OK;
    SW_TRY(lock(settings, observer, metrics));
    /* Another run may have come and gone during set-up. */
    return refuse_earlier_run(settings, settings->resume && sw_file_size(*metrics) == 0);
}

static sw_status make_probe(const char *path)
{
    sw_file *file;
    sw_status status = sw_file_open_writable(path, &file);
    sw_file_close(file);
    return status;
}

static sw_status find_probe(const char *path, const char *out)
{
    if (sw_path_appears(path)) return SW_OK;
    char host[256] = "";
    gethostname(host, sizeof host - 1);
    return SW_FAIL(SW_ERR_INPUT,
                   "--out %s on host %s is not the folder that rank 0 sees; checkpoints and "
                   "--min-ranks need one that all ranks share",
                   out, host);
}

static sw_status check_shared(sw_comm *comm, const sw_settings *settings, bool *is_shared)
{
    const char *out = settings->out;
    bool leads = sw_comm_rank(comm) == 0;
    int64_t nonce = (int64_t)(sw_unix_time_s() * 1e6);
    SW_TRY(sw_comm_broadcast(comm, &nonce, sizeof nonce, 0));
    sw_path path;
    sw_status status = sw_path_format(&path, "%s/.shared-%" PRId64, out, nonce);
    SW_TRY(sw_comm_agree(comm, status == SW_OK && leads ? make_probe(path.text) : status));
    status = find_probe(path.text, out);
    if (status == SW_OK && settings->no_checkpoints) status = check_writable(out);
    status = sw_comm_agree(comm, status);
    if (leads) unlink(path.text);
    *is_shared = status == SW_OK;
    /* Rank 0 can write the model alone. */
    bool must_share = !settings->no_checkpoints || settings->min_ranks;
    return status == SW_ERR_INPUT && !must_share ? SW_OK : status;
}

bool sw_output_holds_input(const sw_settings *settings, const char *folder)
{
    const char *template = settings->reading.chat_template;
    bool holds = sw_path_lies_within(settings->model, folder) ||
                 (template && sw_path_lies_within(template, folder));
    for (size_t i = 0; i < settings->data.count; i++)
        holds |= sw_path_lies_within(settings->data.items[i], folder);
    for (size_t i = 0; i < settings->eval_data.count; i++)
        holds |= sw_path_lies_within(settings->eval_data.items[i], folder);
    return holds;
}

/* One that this run starts from stays until it is replaced, since a resume reads it again. */
static sw_status forget_model(const sw_settings *settings, const char *name)
{
    sw_path folder, leaving;
    SW_TRY(sw_path_format(&folder, "%s/%s", settings->out, name));
    SW_TRY(sw_path_format(&leaving, "%s" SW_REPLACED_SUFFIX, folder.text));
    if (!sw_path_exists(folder.text) || sw_output_holds_input(settings, folder.text)) return SW_OK;
    /* By way of another name, so that a kill leaves no half of it. */
    SW_TRY(sw_path_remove(leaving.text));
    SW_TRY(sw_path_rename(folder.text, leaving.text));
    return sw_path_remove(leaving.text);
}

static sw_status forget_earlier_run(const sw_settings *settings)
{
    sw_path checkpoints, report;
    SW_TRY(sw_path_format(&checkpoints, "%s/" SW_OUTPUT_CHECKPOINTS, settings->out));
    SW_TRY(sw_path_format(&report, "%s/" SW_OUTPUT_REPORT, settings->out));
    for (const char *const *name = sw_output_models; *name; name++)
        SW_TRY(forget_model(settings, *name));
    unlink(report.text); /* the journal warns if it can't be replaced */
    return sw_series_clear(checkpoints.text);
}

static sw_status forget_after(const sw_settings *settings, int64_t step, sw_file *metrics)
{
    if (step > 0 || settings->owns_out)
        return sw_metrics_file_rewind(metrics, step, settings->owns_out);
    SW_TRY(forget_earlier_run(settings));
    return sw_file_truncate(metrics, 0);
}

sw_status sw_output_claim(sw_comm *comm, const sw_settings *settings, const sw_observer *observer,
                          int64_t step, sw_file **metrics, bool *is_shared)
{
    bool leads = sw_comm_rank(comm) == 0;
    SW_TRY(sw_comm_agree(comm, leads ? lock_new(settings, observer, metrics) : SW_OK));
    *is_shared = false;
    if (sw_comm_size(comm) > 1) SW_TRY(check_shared(comm, settings, is_shared));
    return sw_comm_agree(comm, leads ? forget_after(settings, step, *metrics) : SW_OK);
}

void sw_output_warn_of_old_model(const char *out, const sw_observer *observer)
{
    if (sw_dir_has(out, SW_OUTPUT_MODEL))
        sw_observer_noticef(observer,
                            "warning: %s/" SW_OUTPUT_MODEL
                            " is older than this checkpoint, and is replaced when the run ends",
                            out);
}
