/* Samples of tokens in one run of bytes, which is also the format of the cache's files:
 *
 *     tokens    int32: each sample's ids, and then its labels if it has any; for a classifier
 *               then where its second text starts, its label, and its value as a float
 *     index     uint64: 0, and for each sample twice the place where it ends, plus 1 for labels
 *     classes   a classifier's names, each ending with a zero byte
 *     notices   what reading the files had to say, each ending with a zero byte
 *     trailer   counts and a checksum
 *
 * Opening one reads the last three alone. */
#ifndef SW_DATA_TOKEN_STORE_H
#define SW_DATA_TOKEN_STORE_H

#include "data/dataset.h"
#include "data/spool.h"

/* Changes with the format, and with any rule that turns the same files into other samples. */
#define SW_TOKEN_STORE_VERSION 4

/* Start from {0}. */
typedef struct sw_token_store {
    sw_spool bytes;
    sw_dataset_info info;
    /* While it is written */
    sw_spool pending_index;
    sw_buffer pending_classes, pending_notices;
    /* Once it is open */
    const int32_t *tokens;
    const uint64_t *index;
    const char *notices;
    size_t notices_size;
    sw_label_set labels;
    const char **class_names;
} sw_token_store;

/* Counts the sample in `info`. `labels` may be NULL. */
sw_status sw_token_store_add(sw_token_store *store, const int32_t *ids, const int32_t *labels,
                             size_t length);
/* A store has either such samples, and classes, or those above. */
sw_status sw_token_store_add_labelled(sw_token_store *store, const sw_sample *sample);
sw_status sw_token_store_name_classes(sw_token_store *store, const sw_buffer *names,
                                      bool is_regression);
/* Ends the writing, and opens it. */
sw_status sw_token_store_finish(sw_token_store *store);
/* Opens the file in `bytes`. One that is cut off or isn't a store is SW_ERR_INPUT. */
sw_status sw_token_store_open(sw_token_store *store);
/* Leaves it as {0}. */
void sw_token_store_free(sw_token_store *store);

sw_sample sw_token_store_sample(const sw_token_store *store, int64_t index);
void sw_token_store_release(const sw_token_store *store, const sw_sample *sample);

#endif
