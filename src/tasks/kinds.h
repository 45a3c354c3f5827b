#ifndef SW_TASKS_KINDS_H
#define SW_TASKS_KINDS_H

#include "tasks/task.h"

extern const sw_task sw_task_causal_lm, sw_task_masked_lm;
extern const sw_task sw_task_text_classification, sw_task_regression, sw_task_token_classification;
extern const sw_task sw_task_image_classification;

static inline int32_t sw_draft_next_row(const sw_batch_draft *draft)
{
    return draft->offsets[draft->sample_count];
}

/* Ends the use of a sample whose tokens are in the draft, and gives their number. */
static inline int32_t sw_draft_finish_sample(const sw_batch_draft *draft,
                                             const sw_examples *examples, const sw_sample *sample)
{
    draft->second_starts[draft->sample_count] = (int32_t)sample->second_start;
    sw_dataset_release(examples->dataset, sample);
    return (int32_t)sample->length;
}

#endif
