/* A classifier's input: one text or two, between the tokenizer's special tokens. */
#ifndef SW_DATA_PAIR_H
#define SW_DATA_PAIR_H

#include "data/tokenizer.h"

/* Without special tokens. The second text's ids follow the first's. */
typedef struct sw_pair {
    const int32_t *ids;
    size_t first_count, second_count;
    bool has_second;
} sw_pair;

/* Replaces `ids`, and lowers the pair's counts to what fits in `seq_len`. */
sw_status sw_pair_frame(const sw_tokenizer *tokenizer, sw_pair *pair, int64_t seq_len, sw_ids *ids,
                        int64_t *second_start);

#endif
