/* A run's record in --out: metrics.jsonl, and the TensorBoard events and report.html that follow
 * from it. Rank 0 alone keeps it, and nothing here is collective. */
#ifndef SW_TRAIN_REPORTS_JOURNAL_H
#define SW_TRAIN_REPORTS_JOURNAL_H

#include <jansson.h>

#include "train/reports/summary.h"

typedef struct sw_journal sw_journal;

/* Goes on from the lines that `metrics` holds, and makes the other two files anew from them.
 * Borrows its arguments, which must outlive the journal. Release `*out` with sw_journal_close()
 * whatever the outcome. */
sw_status sw_journal_open(sw_file *metrics, const char *folder, const sw_summary *summary,
                          const sw_observer *observer, sw_journal **out);

/* Records an entry from metrics.h with the time and the memory in use, and releases it. Only a
 * failure to write metrics.jsonl is an error: the other two files are not worth ending a run. */
sw_status sw_journal_add(sw_journal *journal, json_t *entry);

/* The last step that it holds, or 0. */
int64_t sw_journal_logged_step(const sw_journal *journal);

/* Says that the run goes on under another journal, so that closing this one writes nothing. Accepts
 * NULL. */
void sw_journal_hand_over(sw_journal *journal);

/* The step of the last evaluation that it holds, or -1. */
int64_t sw_journal_evaluated_step(const sw_journal *journal);

/* Brings the report up to date with how the run ended. Keeps sw_last_error(). Accepts NULL. */
void sw_journal_close(sw_journal *journal, sw_status outcome);

#endif
