/* Tokenizes records on several threads, a bounded batch at a time. Nothing here is collective. */
#ifndef SW_DATA_ENCODE_H
#define SW_DATA_ENCODE_H

#include "data/chat_template.h"
#include "data/survey.h"
#include "data/tokenizer.h"

typedef enum sw_record_kind {
    SW_RECORD_TEXT,
    SW_RECORD_PAIR, /* a prompt and its completion, each encoded by itself */
    SW_RECORD_TOKENS,
    SW_RECORD_CHAT,     /* with all of its special tokens, and with labels */
    SW_RECORD_LABELLED, /* a classifier's text, or its two, each encoded by itself */
    SW_RECORD_WORDS, /* `labels` has each word's index at its first token, and else SW_NO_LABEL */
    SW_RECORD_SCHEMA /* no record, but `raw`, which names classes; only for a classifier */
} sw_record_kind;

/* It lasts until the visitor returns. */
typedef struct sw_encoded_record {
    sw_record_kind kind;
    const int32_t *ids;    /* without the tokenizer's prefix and suffix */
    const int32_t *labels; /* or NULL */
    const char *loss_mask; /* as in sw_record */
    int stream_id_bits;    /* likewise */
    size_t count;
    size_t first_count; /* of a prompt, or of a classifier's first text */
    bool has_second;
    const char *label_text; /* as in sw_record */
    size_t label_text_size;
    const sw_raw_record *raw; /* for its place */
} sw_encoded_record;

typedef sw_status (*sw_encoded_visitor)(void *context, const sw_encoded_record *record);

/* As sw_records_visit(): `visit` is called in order, on the caller's thread. `tokenizer` may be
 * NULL, and then text is an error, and `chat_template` too if the source is not for a causal model.
 * Each record is added to `survey`. */
sw_status sw_records_encode(const sw_data_source *source, const sw_file_list *list,
                            const sw_tokenizer *tokenizer, sw_chat_template *chat_template,
                            int thread_count, sw_survey *survey, sw_encoded_visitor visit,
                            void *context);

#endif
