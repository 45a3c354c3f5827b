/* Tells whether the labels that tokenized records bring are those of a language model. One record
 * can't show that, so it looks at all of them. */
#ifndef SW_DATA_LABEL_CHECK_H
#define SW_DATA_LABEL_CHECK_H

#include "data/dataset.h"

/* Start from {0}. */
typedef struct sw_label_check {
    int64_t count;
    int64_t own_count, masked_count; /* where the id is the label, or is the mask token */
    int64_t inner_count, next_count; /* not at a record's end; and where the next id is the label */
    int32_t max_label, max_id;
} sw_label_check;

void sw_label_check_add(sw_label_check *check, const sw_token_rules *rules, const int32_t *ids,
                        const int32_t *labels, size_t length);
/* Refuses what is plainly something else, and warns the source's observer of what is useless. */
sw_status sw_label_check_finish(const sw_label_check *check, const sw_token_rules *rules,
                                const sw_data_source *source);

#endif
