/* Fills the masks of a text. */
#ifndef SW_TRAIN_PREDICT_H
#define SW_TRAIN_PREDICT_H

#include "train/job.h"

typedef struct sw_candidate {
    const char *token; /* owned by the job's tokenizer */
    double probability;
} sw_candidate;

typedef struct sw_prediction {
    sw_buffer text; /* with the likeliest token for each mask */
    int64_t mask_count;
    int64_t candidate_count;  /* for each mask */
    sw_candidate *candidates; /* mask by mask, likeliest first */
} sw_prediction;

/* Keeps up to `candidate_count` candidates a mask, at least 1. Release `out` with
 * sw_prediction_free() whatever the outcome. Not collective. */
sw_status sw_predict(sw_job *job, const char *text, int64_t candidate_count, sw_prediction *out);
void sw_prediction_free(sw_prediction *prediction);

#endif
