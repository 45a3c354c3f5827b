/* metrics.jsonl as a run that goes back to an earlier step finds it. */
#ifndef SW_TRAIN_REPORTS_METRICS_FILE_H
#define SW_TRAIN_REPORTS_METRICS_FILE_H

#include "base/file.h"

/* Cuts at the first line that is incomplete or of a later step. If it `keeps_changes` of ranks,
 * those after the cut become changes at `step`. Not collective. */
sw_status sw_metrics_file_rewind(sw_file *metrics, int64_t step, bool keeps_changes);

#endif
