/* The folder that a run writes to. Rank 0 alone uses it, and nothing here is collective. */
#ifndef SW_TRAIN_OUTPUT_H
#define SW_TRAIN_OUTPUT_H

#include "base/file.h"
#include "train/settings.h"

#define SW_OUTPUT_METRICS "metrics.jsonl"
#define SW_OUTPUT_MODEL "model"
#define SW_OUTPUT_EMA "model-ema"
#define SW_OUTPUT_REPORT "report.html"
#define SW_OUTPUT_TENSORBOARD "tensorboard"

/* Refuses a folder that holds an earlier run, unless the settings allow that. Changes nothing. */
sw_status sw_output_check(const sw_settings *settings);

/* Makes the folder, and opens an empty file of metrics whose lock keeps other runs out. Earlier
 * models stay until they are replaced. Release `*metrics` with sw_file_close() whatever the
 * outcome. */
sw_status sw_output_claim(const sw_settings *settings, sw_file **metrics);

#endif
