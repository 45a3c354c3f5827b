/* A tokenized record: "input_ids", and the arrays that transformers and TRL put beside it. */
#ifndef SW_DATA_READERS_JSON_TOKENS_H
#define SW_DATA_READERS_JSON_TOKENS_H

#include "data/readers/json_object.h"
#include "data/records.h"

/* Start from {0}. */
typedef struct sw_json_tokens {
    sw_ids ids, labels, scratch;
} sw_json_tokens;

/* Marks the members that it uses. `out` points into `tokens`. A classifier's labels are left to the
 * caller. */
sw_status sw_json_tokens_read(sw_json_tokens *tokens, sw_json_object *object,
                              bool is_for_classifier, sw_record *out);
void sw_json_tokens_free(sw_json_tokens *tokens);

#endif
