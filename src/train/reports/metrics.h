/* Figures as JSON objects, in which a number that isn't finite is null. */
#ifndef SW_TRAIN_REPORTS_METRICS_H
#define SW_TRAIN_REPORTS_METRICS_H

#include "train/reports/scalars.h"
#include "train/trainer.h"

/* Release these with json_decref(). They are NULL if memory ran out. */
json_t *sw_metrics_of_step(const sw_step_report *report);
json_t *sw_metrics_of_eval(const sw_eval_report *report);
json_t *sw_metrics_of_ranks(int64_t step, int rank_count);         /* a change after that step */
json_t *sw_metrics_of_evaluation(const sw_evaluation *evaluation); /* outside a run */

/* Appends one line. A NULL entry is SW_ERR_MEMORY. */
sw_status sw_metrics_format(const json_t *entry, sw_buffer *line);

/* Whether the entry is of this kind. Accepts NULL. */
bool sw_metrics_is(const json_t *entry, const char *event);

sw_scalars sw_metrics_scalars(const json_t *entry);

#endif
