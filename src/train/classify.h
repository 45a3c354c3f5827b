/* Asks a classifier about one text. */
#ifndef SW_TRAIN_CLASSIFY_H
#define SW_TRAIN_CLASSIFY_H

#include "train/job/job.h"

/* Start from {0}. */
typedef struct sw_classification {
    int64_t place_count; /* the text's words for a classifier of tokens, and else 1 */
    sw_ids spans;        /* of each word: its start and end in the text, in bytes */
    /* For each place, the probability of each of the source's labels, or a regression's value. */
    float *scores;
} sw_classification;

/* For a job whose source has labels. `second` is the other text of a pair, or NULL, which it must
 * be for a classifier of tokens. Release `out` with sw_classification_free() whatever the outcome.
 * Not collective. */
sw_status sw_classify(sw_job *job, const char *text, const char *second,
                      const sw_observer *observer, sw_classification *out);
void sw_classification_free(sw_classification *classification);

#endif
