/* A run's recipe: all that decides its result, as a JSON object that its checkpoints keep. Nothing
 * here is collective.
 *
 * Note on keys. They are stored, so they never change. A key that only one of two recipes has is a
 * difference. So a new item raises SW_RECIPE_VERSION, and sw_recipe_read() gives older recipes the
 * value that their runs had, as a rule null. */
#ifndef SW_TRAIN_SAVING_RECIPE_H
#define SW_TRAIN_SAVING_RECIPE_H

#include "train/job/job.h"

/* The members of state.json. One that has no version is of version 1. */
#define SW_RECIPE_MEMBER "recipe"
#define SW_RECIPE_VERSION_MEMBER "recipe_version"
#define SW_RECIPE_VERSION 4

/* The items that a resume treats in a way of their own. */
#define SW_RECIPE_DATA "data"
#define SW_RECIPE_STEPS "steps"
#define SW_RECIPE_WARMUP "warmup_steps"
#define SW_RECIPE_WARMUP_RATIO "warmup_ratio"
#define SW_RECIPE_MICROBATCH "micro_batch_size"

/* The job must have read its inputs. Release `*out` with json_decref() whatever the outcome. */
sw_status sw_recipe_create(const sw_job *job, const sw_settings *settings, int64_t total_steps,
                           json_t **out);

/* The recipe of a state.json of any version, with today's keys. Release `*out` as above. */
sw_status sw_recipe_read(const json_t *state, json_t **out);

/* Has the recipe of a state.json answer to the keys of every version, for `inspect --json`. */
sw_status sw_recipe_add_aliases(json_t *state);

/* What messages call an item: as a rule, its flag. An unknown key stands for itself. */
const char *sw_recipe_title(const char *key);

/* Appends "TITLE was A and is now B" to a list that semicolons separate. NULL is an absent value.
 */
sw_status sw_note_difference(sw_buffer *list, const char *title, const json_t *was,
                             const json_t *is);

/* Whether a key of config.json only says where the file came from. */
bool sw_config_key_is_provenance(const char *key);

/* Notes each other key in which two config.json differ. */
sw_status sw_note_config_differences(sw_buffer *list, const json_t *was, const json_t *is);

#endif
