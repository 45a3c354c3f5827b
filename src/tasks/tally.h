/* Counts how well predictions match labels. A tally is one block of bytes, and merging tallies
 * gives the same figures in any order and grouping. Nothing here is collective. */
#ifndef SW_TASKS_TALLY_H
#define SW_TASKS_TALLY_H

#include "data/dataset.h"
#include "models/runner.h"

typedef struct sw_tally sw_tally;

/* Each is NaN where it doesn't apply. */
typedef struct sw_scores {
    double accuracy;
    /* Over whole entities if the labels of tokens are tags such as O, B-PER and I-PER, as seqeval
     * counts them; else the mean over the classes that occur or are predicted. */
    double f1;
    double pearson; /* of a regression's predictions and targets */
} sw_scores;

/* `labels` is NULL where they have no names. Release `*out` with sw_free(); it is NULL on failure.
 */
sw_status sw_tally_create(const sw_arch_facts *facts, const sw_label_set *labels, sw_tally **out);
size_t sw_tally_bytes(const sw_tally *tally);

/* A name among tags such as B-PER that keeps them from being counted as entities, or NULL. */
const char *sw_tally_odd_tag(const sw_label_set *labels);

/* With the labels that it was made for, and the runner's result for the batch. */
void sw_tally_add(sw_tally *tally, const sw_label_set *labels, const sw_batch *batch,
                  const sw_batch_result *result);
/* Fits sw_combine(). */
void sw_tally_merge(void *into, const void *from, size_t size_bytes);

sw_scores sw_tally_scores(const sw_tally *tally);

#endif
