/* A task is what a model is trained to do. It chooses the head, turns samples into the inputs and
 * labels that set the loss, and scores the results. Nothing here is collective. */
#ifndef SW_TASKS_TASK_H
#define SW_TASKS_TASK_H

#include "data/sampling.h"
#include "tasks/tally.h"

/* As --task spells them, in the order of sw_head_kind. The list ends with NULL. */
extern const char *const sw_task_names[];

/* A dataset, with what its task needs to make inputs of it. */
typedef struct sw_examples {
    sw_dataset *dataset;
    sw_masking masking;
} sw_examples;

/* The arrays of an sw_batch while they are filled. */
typedef struct sw_batch_draft {
    int64_t sample_count;
    int32_t *offsets, *token_ids, *second_starts, *labels;
    float *features, *values;
} sw_batch_draft;

typedef struct sw_task {
    sw_head_kind head;
    bool has_named_labels; /* which the config keeps, and a new head takes from the data */
    bool has_values;       /* in place of classes */
    int labelled_percent;  /* of tokens, to plan with; 0 for one label a sample */

    /* Reads the files. `rules` lacks its kind. Release the dataset whatever the outcome. */
    sw_status (*load)(sw_examples *examples, const sw_data_source *files, sw_token_rules rules,
                      const sw_arch_facts *facts, uint64_t seed);
    /* How many labels `append` will give. */
    int64_t (*count_labels)(const sw_examples *examples, int64_t epoch, int64_t index);
    /* Writes the next sample of `draft`, and gives the number of its rows. */
    int32_t (*append)(const sw_examples *examples, int64_t epoch, int64_t index,
                      const sw_batch_draft *draft);
} sw_task;

/* The task of a model with these facts. */
const sw_task *sw_task_of(const sw_arch_facts *facts);

#endif
