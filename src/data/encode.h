/* Tokenizes records on several threads, a bounded batch at a time. Nothing here is collective. */
#ifndef SW_DATA_ENCODE_H
#define SW_DATA_ENCODE_H

#include "data/survey.h"
#include "data/tokenizer.h"

typedef enum sw_record_kind {
    SW_RECORD_TEXT,
    SW_RECORD_PAIR, /* a prompt and its completion, each encoded by itself */
    SW_RECORD_TOKENS
} sw_record_kind;

/* It lasts until the visitor returns. */
typedef struct sw_encoded_record {
    sw_record_kind kind;
    const int32_t *ids;    /* without the tokenizer's prefix and suffix */
    const int32_t *labels; /* NULL unless a tokenized record has them */
    const char *loss_mask; /* as in sw_record */
    size_t count;
    size_t prompt_count;
} sw_encoded_record;

typedef sw_status (*sw_encoded_visitor)(void *context, const sw_encoded_record *record);

/* As sw_records_visit(): `visit` is called in order, on the caller's thread. `tokenizer` may be
 * NULL, and then text is an error. Each record is added to `survey`. */
sw_status sw_records_encode(const sw_data_source *source, const sw_file_list *list,
                            const sw_tokenizer *tokenizer, int thread_count, sw_survey *survey,
                            sw_encoded_visitor visit, void *context);

#endif
