/* The folder that a run writes to. Rank 0 holds its file of metrics, whose lock keeps other runs
 * out and ends with the process; `*metrics` stays NULL on the other ranks. Release it with
 * sw_file_close() whatever the outcome. */
#ifndef SW_TRAIN_SAVING_OUTPUT_H
#define SW_TRAIN_SAVING_OUTPUT_H

#include "base/file.h"
#include "train/settings.h"

#define SW_OUTPUT_METRICS "metrics.jsonl"
#define SW_OUTPUT_MODEL "model"
#define SW_OUTPUT_EMA "model-ema"
#define SW_OUTPUT_BEST "model-best"
#define SW_OUTPUT_ADAPTER "adapter"
#define SW_OUTPUT_ADAPTER_EMA "adapter-ema"
#define SW_OUTPUT_ADAPTER_BEST "adapter-best"
#define SW_OUTPUT_REPORT "report.html"
#define SW_OUTPUT_TENSORBOARD "tensorboard"
#define SW_OUTPUT_CHECKPOINTS "checkpoints"
#define SW_BEST_FILE "best.json" /* in the best model and adapter */

/* The folders that hold a model or an adapter, up to a NULL. */
extern const char *const sw_output_models[];

/* Locks a folder that has been used, and refuses its earlier run unless the settings allow it.
 * Makes no folder. Collective. */
sw_status sw_output_check(sw_comm *comm, const sw_settings *settings, const sw_observer *observer,
                          sw_file **metrics);

/* Makes and locks the folder if need be, and finds whether there are other ranks and all share it,
 * as checkpoints need. Then it forgets what came after the `step` that the run goes on from, or
 * with 0 all of an earlier run, except a model that this one starts from. Collective. */
sw_status sw_output_claim(sw_comm *comm, const sw_settings *settings, const sw_observer *observer,
                          int64_t step, sw_file **metrics, bool *is_shared);

/* Whether the model or data that the run starts from lies in `folder`. Not collective. */
bool sw_output_holds_input(const sw_settings *settings, const char *folder);

/* For a run that stops before its end. Not collective. */
void sw_output_warn_of_old_model(const char *out, const sw_observer *observer);

#endif
