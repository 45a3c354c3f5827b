#include "train/reports/journal.h"

#include <stdio.h>

#include "base/clock.h"
#include "base/host_memory.h"
#include "base/json.h"
#include "base/memory.h"
#include "train/reports/metrics.h"
#include "train/reports/report.h"
#include "train/reports/tensorboard.h"
#include "train/saving/output.h"

struct sw_journal {
    sw_file *metrics;
    const sw_observer *observer;
    sw_file *events; /* NULL once a write has failed */
    sw_report report;
    sw_path report_path;
    bool has_entries, report_fails;
    double refresh_at_s;
    int64_t memory_bytes;
    int64_t logged_step, evaluated_step;
    sw_buffer line;
};

static void write_report(sw_journal *journal)
{
    bool fails = sw_report_write(&journal->report, journal->report_path.text) != SW_OK;
    if (fails && !journal->report_fails)
        sw_observer_noticef(journal->observer, "warning: the report is out of date: %s",
                            sw_last_error());
    journal->report_fails = fails;
}

static void give_up_events(sw_journal *journal)
{
    sw_observer_noticef(journal->observer, "warning: no more TensorBoard events: %s",
                        sw_last_error());
    sw_file_close(journal->events);
    journal->events = NULL;
}

static void pass_on(sw_journal *journal, const json_t *entry)
{
    sw_scalars scalars = sw_metrics_scalars(entry);
    sw_report_add(&journal->report, &scalars);
    if (journal->events && sw_tensorboard_add(journal->events, &scalars) != SW_OK)
        give_up_events(journal);
    journal->has_entries = true;
    if (sw_metrics_is(entry, "step")) journal->logged_step = scalars.step;
    if (sw_metrics_is(entry, "eval")) journal->evaluated_step = scalars.step;
}

static sw_status replay(sw_journal *journal)
{
    const char *path = sw_file_path(journal->metrics);
    FILE *file = fopen(path, "re");
    if (!file) return SW_FAIL_ERRNO(SW_ERR_SYSTEM, "%s", path);
    for (json_t *entry; (entry = json_loadf(file, JSON_DISABLE_EOF_CHECK, NULL));) {
        pass_on(journal, entry);
        json_decref(entry);
    }
    fclose(file);
    return SW_OK;
}

sw_status sw_journal_open(sw_file *metrics, const char *folder, const sw_summary *summary,
                          const sw_observer *observer, sw_journal **out)
{
    sw_journal *journal = *out = sw_calloc(1, sizeof *journal);
    if (!journal) return SW_ERR_MEMORY;
    journal->metrics = metrics;
    journal->evaluated_step = -1;
    journal->observer = observer;
    journal->report.name = folder;
    journal->report.summary = summary;

    sw_path events;
    SW_TRY(sw_path_format(&journal->report_path, "%s/" SW_OUTPUT_REPORT, folder));
    SW_TRY(sw_path_format(&events, "%s/" SW_OUTPUT_TENSORBOARD, folder));
    if (sw_tensorboard_open(events.text, &journal->events) != SW_OK) give_up_events(journal);
    return replay(journal);
}

static sw_status append(sw_journal *journal, json_t *entry)
{
    if (json_object_set_new(entry, "time", json_real(sw_unix_time_s())) != 0 ||
        json_object_set_new(entry, "memory_bytes", json_integer(journal->memory_bytes)) != 0)
        return SW_FAIL(SW_ERR_MEMORY, "out of memory");
    journal->line.size = 0;
    SW_TRY(sw_metrics_format(entry, &journal->line));
    return sw_file_append(journal->metrics, journal->line.data, journal->line.size);
}

sw_status sw_journal_add(sw_journal *journal, json_t *entry)
{
    /* The first step sets the peak, so a figure from before it is not kept for long. */
    bool refreshes = sw_now_s() >= journal->refresh_at_s || journal->report.step == 0;
    if (refreshes) journal->memory_bytes = sw_process_memory_bytes();
    sw_status status = append(journal, entry);
    if (status == SW_OK) pass_on(journal, entry);
    json_decref(entry);
    if (status == SW_OK && refreshes) {
        write_report(journal);
        journal->refresh_at_s = sw_now_s() + SW_REPORT_REFRESH_S;
    }
    return status;
}

int64_t sw_journal_logged_step(const sw_journal *journal)
{
    return journal->logged_step;
}

void sw_journal_hand_over(sw_journal *journal)
{
    if (journal) journal->has_entries = false;
}

int64_t sw_journal_evaluated_step(const sw_journal *journal)
{
    return journal->evaluated_step;
}

void sw_journal_close(sw_journal *journal, sw_status outcome)
{
    if (!journal) return;
    char message[SW_ERROR_CAPACITY];
    snprintf(message, sizeof message, "%s", sw_last_error());
    journal->report.has_ended = true;
    journal->report.failure = outcome == SW_OK ? NULL : message;
    if (journal->has_entries) write_report(journal);
    sw_file_close(journal->events);
    sw_buffer_free(&journal->line);
    sw_free(journal);
    sw_set_error(outcome, message);
}
