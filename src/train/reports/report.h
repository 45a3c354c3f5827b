/* report.html: one page with no scripts and no links to anything. Nothing here is collective. */
#ifndef SW_TRAIN_REPORTS_REPORT_H
#define SW_TRAIN_REPORTS_REPORT_H

#include "train/reports/plot.h"
#include "train/reports/scalars.h"
#include "train/reports/summary.h"

/* How often the page of a running job is written, and reloads itself. */
#define SW_REPORT_REFRESH_S 10

/* Start from zeros, a name and a summary. Borrows what it points at. */
typedef struct sw_report {
    const char *name;
    const sw_summary *summary;
    bool has_ended;
    const char *failure; /* or NULL */
    int64_t step;
    sw_curve curves[SW_SCALAR_COUNT];
} sw_report;

void sw_report_add(sw_report *report, const sw_scalars *scalars);

/* Replaces the file atomically, so that a browser never sees half of it. */
sw_status sw_report_write(const sw_report *report, const char *path);

#endif
