/* Samples with random access. A dataset never changes, so threads may share one. It owns all that
 * its functions return. Nothing here is collective. */
#ifndef SW_DATA_DATASET_H
#define SW_DATA_DATASET_H

#include "data/records.h"
#include "data/tokenizer.h"

typedef struct sw_dataset sw_dataset;

typedef struct sw_dataset_info {
    int64_t sample_count; /* at least 1 */
    uint64_t digest;      /* of the samples in order, whatever files and forms they came in */
    /* Tokens */
    int64_t record_count;
    int64_t split_count;      /* text records that were longer than a sample */
    int64_t cut_count;        /* other records that were, and lost tokens */
    int64_t cut_off_count;    /* chats that lost all of their labels so, and were left out */
    int64_t empty_count;      /* records that gave no token to learn from, and were left out */
    int64_t unlabelled_count; /* samples without labels of their own */
    int64_t chat_count;       /* records that went through the template */
    int64_t token_count;
    int64_t max_length;
    sw_column_names used_columns, passed_columns;
    /* Images */
    int64_t feature_count;
    int64_t class_count; /* the highest class, plus one */
} sw_dataset_info;

/* A classifier's classes, in the order of its outputs. A regression has one, called "LABEL_0". */
typedef struct sw_label_set {
    const char *const *names;
    int64_t count;
    bool is_regression;
} sw_label_set;

/* Needed only while loading. A tokenized record is always one sample, and refused if too long. */
typedef struct sw_token_rules {
    const sw_tokenizer *tokenizer; /* NULL if all records are tokenized */
    int64_t seq_len;
    int64_t vocab_size; /* the model's: ids and labels must be below it */
    sw_sample_kind kind;
    /* Those that the model or its training data has already, or NULL to find them in the data. A
     * label matches by name, or a whole number by its index where the names aren't numbers. */
    const sw_label_set *labels;
    const char *model_folder; /* for its chat template; may be NULL */
    int32_t end_id;           /* or SW_NO_TOKEN */
    int thread_count;         /* the samples don't depend on it */
    const char *cache_folder; /* NULL for the user's */
    /* May be NULL. If it is empty, it gets where the data was found. Another process of this host
     * that passes those bytes with the same source and rules needn't look through the files. */
    sw_buffer *whereabouts;
} sw_token_rules;

typedef struct sw_sample {
    int64_t index;
    int64_t length;
    const int32_t *ids;
    /* One for each id, not shifted, with SW_NO_LABEL where no loss is taken. NULL for a labelled
     * text, and for a language model's sample whose record had none. */
    const int32_t *labels;
    int64_t second_start; /* where token type 1 starts, or `length` */
    int32_t label;        /* a labelled text's class, */
    float value;          /* or for a regression its target */
} sw_sample;

/* Reads files of records, or maps their tokens from the cache. Either way the observer is told of
 * all that was split, cut, left out or passed over. Several processes may call it at once. Release
 * `*out` with sw_dataset_destroy(); it is NULL on failure. */
sw_status sw_dataset_load_tokens(const sw_data_source *source, const sw_token_rules *rules,
                                 sw_dataset **out);
/* Reads IDX files. A file of images takes its classes from the next path if that is a file of
 * labels, or else from the file beside it with "labels-idx1" for "images-idx3" in its name. `*out`
 * is as above. */
sw_status sw_dataset_load_images(const sw_data_source *source, sw_dataset **out);
/* Accepts NULL. */
void sw_dataset_destroy(sw_dataset *dataset);

const sw_dataset_info *sw_dataset_get_info(const sw_dataset *dataset);

/* The labels in use, or NULL if the samples are of a kind that has no classes. Names that were
 * found in the data are sorted, and numbers by their values. */
const sw_label_set *sw_dataset_labels(const sw_dataset *dataset);

/* A sample of a dataset of tokens. */
sw_sample sw_dataset_sample(const sw_dataset *dataset, int64_t index);
/* Says that the sample has been read, so that resident memory doesn't grow to the size of the cache
 * over an epoch. It stays valid. */
void sw_dataset_release(const sw_dataset *dataset, const sw_sample *sample);
/* Writes the feature_count values of an image, scaled to [0, 1], and returns its class. */
int32_t sw_dataset_image(const sw_dataset *dataset, int64_t index, float *features);

/* Replaces `ids` with the sample that a labelled text, or with `second` a pair, would be: between
 * its special tokens, and cut to `seq_len` as by transformers' truncation=True. */
sw_status sw_pair_encode(const sw_tokenizer *tokenizer, const char *first, const char *second,
                         int64_t seq_len, sw_ids *ids, int64_t *second_start);

#endif
