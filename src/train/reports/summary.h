/* What a run is about to do, for people. It is made before the weights are allocated, so that a
 * run that won't fit can say so first. Nothing here is collective. */
#ifndef SW_TRAIN_REPORTS_SUMMARY_H
#define SW_TRAIN_REPORTS_SUMMARY_H

#include "train/job/job.h"

#define SW_SUMMARY_MAX_LINES 20

typedef struct sw_summary_line {
    const char *title;
    char text[SW_ERROR_CAPACITY];
} sw_summary_line;

typedef struct sw_summary {
    sw_summary_line lines[SW_SUMMARY_MAX_LINES];
    int line_count;
    int64_t total_steps;
    const char *unit; /* what the speed counts: "tokens" or "samples" */
    sw_dtype dtype;
    const char *precision;
    char memory_warning[SW_ERROR_CAPACITY]; /* empty if the run fits this host */
    bool lacks_memory;                      /* even without room for copies of the state */
    int64_t state_bytes;                    /* of a rank: what a checkpoint or a copy takes */
} sw_summary;

/* The job must have read its inputs. */
sw_status sw_summarize(const sw_job *job, const sw_settings *settings, int64_t total_steps,
                       sw_summary *out);

/* Adds a line. `title` must be a static string. */
void sw_summary_add(sw_summary *summary, const char *title, const char *format, ...)
    SW_PRINTF(3, 4);

#endif
