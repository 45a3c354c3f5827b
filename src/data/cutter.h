/* Cuts encoded records into samples of at most seq_len tokens, as sw_token_rules describes. */
#ifndef SW_DATA_CUTTER_H
#define SW_DATA_CUTTER_H

#include "data/encode.h"
#include "data/label_check.h"
#include "data/token_store.h"

/* Set the first three members. */
typedef struct sw_cutter {
    const sw_token_rules *rules;
    sw_token_store *store;
    bool labels_prompts; /* as well as their completions */
    sw_ids packed;       /* the start of the next sample of packed text */
    sw_ids ids, labels;
    sw_label_check label_check; /* of the labels that records brought */
} sw_cutter;

/* An sw_encoded_visitor, whose context is the cutter. */
sw_status sw_cutter_add(void *context, const sw_encoded_record *record);
sw_status sw_cutter_finish(sw_cutter *cutter);
void sw_cutter_free(sw_cutter *cutter);

sw_status sw_check_vocabulary(const sw_token_rules *rules, const int32_t *ids, size_t count,
                              bool is_labels);
sw_status sw_check_tokenized_length(const sw_token_rules *rules, size_t count);

#endif
