/* Fills the masks of a text, or with a causal model continues it. */
#ifndef SW_TRAIN_PREDICT_H
#define SW_TRAIN_PREDICT_H

#include "train/job/job.h"
#include "train/next_token.h"

typedef struct sw_predict_options {
    int64_t candidate_count; /* kept for each predicted token; at least 1 is */
    int64_t max_new_tokens;  /* of a continuation, which also ends at the model's last position */
    sw_drawing drawing;
    /* If not NULL the text is a rendered chat, of which only the answer is given. That ends before
     * this string, unless it is empty. */
    const char *turn_end;
    void (*show)(const char *piece); /* gets the text as it grows; may be NULL */
} sw_predict_options;

typedef struct sw_candidate {
    int32_t id;
    const char *token; /* owned by the job's tokenizer */
    double probability;
} sw_candidate;

typedef struct sw_prediction {
    sw_buffer text;           /* with the token chosen for each place */
    int64_t place_count;      /* masks, or new tokens */
    int64_t candidate_count;  /* for each place */
    sw_candidate *candidates; /* place by place, likeliest first */
} sw_prediction;

/* Release `out` with sw_prediction_free() whatever the outcome. Not collective. */
sw_status sw_predict(sw_job *job, const char *text, const sw_predict_options *options,
                     sw_prediction *out);
void sw_prediction_free(sw_prediction *prediction);

#endif
