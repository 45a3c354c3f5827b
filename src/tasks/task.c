#include "tasks/kinds.h"

const char *const sw_task_names[] = {"causal-lm", "masked-lm", "classification",
                                     "token-classification", NULL};

const sw_task *sw_task_of(const sw_arch_facts *facts)
{
    switch (facts->head) {
    case SW_HEAD_NEXT_TOKEN: return &sw_task_causal_lm;
    case SW_HEAD_MASKED_TOKEN: return &sw_task_masked_lm;
    case SW_HEAD_TOKEN: return &sw_task_token_classification;
    default: break;
    }
    if (facts->feature_count > 0) return &sw_task_image_classification;
    return facts->class_count == 1 ? &sw_task_regression : &sw_task_text_classification;
}
