/* A run's recipe: all that decides its result, as a JSON object whose keys are what messages call
 * each item. Nothing here is collective. */
#ifndef SW_TRAIN_RECIPE_H
#define SW_TRAIN_RECIPE_H

#include "train/job.h"

/* The items that a resume treats in a way of their own. */
#define SW_RECIPE_DATA "--data"
#define SW_RECIPE_STEPS "--steps"
#define SW_RECIPE_WARMUP "--warmup-steps"
#define SW_RECIPE_MICROBATCH "--micro-batch-size"

/* The job must have read its inputs. Release `*out` with json_decref() whatever the outcome. */
sw_status sw_recipe_create(const sw_job *job, const sw_settings *settings, int64_t total_steps,
                           json_t **out);

/* Appends "KEY was A and is now B" to a list that semicolons separate. NULL is an absent value. */
sw_status sw_note_difference(sw_buffer *list, const char *key, const json_t *was, const json_t *is);

/* Notes each key in which two config.json differ, apart from those that say where they came from.
 */
sw_status sw_note_config_differences(sw_buffer *list, const json_t *was, const json_t *is);

#endif
