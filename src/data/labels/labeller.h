/* Makes a classifier's samples of encoded records. They wait in a spool until the last label has
 * settled what the classes are. */
#ifndef SW_DATA_LABELS_LABELLER_H
#define SW_DATA_LABELS_LABELLER_H

#include "data/encode.h"
#include "data/labels/reader.h"
#include "data/token_store.h"

/* Start from {0}. */
typedef struct sw_labeller {
    const sw_token_rules *rules;
    sw_token_store *store;
    sw_label_reader labels;
    sw_spool waiting;
    sw_ids ids, tags, word_tags;
    int64_t longer_count; /* records of more than one word */
} sw_labeller;

/* Borrows its arguments. */
sw_status sw_labeller_start(sw_labeller *labeller, const sw_data_source *source,
                            const sw_token_rules *rules, sw_token_store *store);
/* An sw_encoded_visitor, whose context is the labeller. */
sw_status sw_labeller_add(void *context, const sw_encoded_record *record);
/* Adds the samples and their label set to the store. */
sw_status sw_labeller_finish(sw_labeller *labeller);
void sw_labeller_free(sw_labeller *labeller);

#endif
