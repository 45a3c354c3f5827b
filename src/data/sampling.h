/* The order of samples, and their masks. Both are pure functions of seed, epoch and position, so
 * all ranks agree without talking and a resume replays nothing. None of them allocates. */
#ifndef SW_DATA_SAMPLING_H
#define SW_DATA_SAMPLING_H

#include "data/dataset.h"

/* The sample at `position` in an epoch's permutation of [0, sample_count). */
int64_t sw_shuffle_at(uint64_t seed, int64_t epoch, int64_t sample_count, int64_t position);

/* The epoch to give in evaluation. Its masks don't depend on the seed either, so that the losses
 * of different runs compare. */
#define SW_EVAL_EPOCH (-1)

/* Masked-language modelling (Devlin et al., "BERT", 2019): 15% of the tokens are labelled, and of
 * those 80% become the mask, 10% a random token, and 10% stay. */
typedef struct sw_masking {
    uint64_t seed;
    int32_t mask_id;
    int32_t vocab_size;         /* random tokens are below it */
    const int32_t *special_ids; /* never labelled; borrowed */
    size_t special_count;
} sw_masking;

/* Borrows from the tokenizer. Its mask_id is SW_NO_TOKEN if that has no mask token, and then only
 * samples with labels may be used. */
sw_masking sw_masking_for(const sw_tokenizer *tokenizer, uint64_t seed);

/* How many labels sw_masking_apply() will give. */
int64_t sw_masking_count(const sw_masking *masking, int64_t epoch, const sw_sample *sample);

/* Writes sample->length inputs and labels (SW_NO_LABEL for none), and returns the number of labels.
 * A sample that has labels is copied as it is. */
int64_t sw_masking_apply(const sw_masking *masking, int64_t epoch, const sw_sample *sample,
                         int32_t *ids, int32_t *labels);

/* Causal language modelling: a row's label is the next token, or the next label if the sample has
 * labels. The last row has none. These work as the two above. */
int64_t sw_next_token_count(const sw_sample *sample);
int64_t sw_next_token_apply(const sw_sample *sample, int32_t *ids, int32_t *labels);

#endif
