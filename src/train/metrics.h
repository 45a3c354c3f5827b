/* Figures as lines of JSON. A number that isn't finite is written as null. Each function appends
 * to `line`, newline included. */
#ifndef SW_TRAIN_METRICS_H
#define SW_TRAIN_METRICS_H

#include "train/trainer.h"

sw_status sw_metrics_format_step(const sw_step_report *report, sw_buffer *line);
sw_status sw_metrics_format_eval(const sw_eval_report *report, sw_buffer *line);
/* An evaluation outside a run. */
sw_status sw_metrics_format_evaluation(const sw_evaluation *evaluation, sw_buffer *line);

#endif
