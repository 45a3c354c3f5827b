/* Draws the next token of a text. Nothing here is collective. */
#ifndef SW_TRAIN_NEXT_TOKEN_H
#define SW_TRAIN_NEXT_TOKEN_H

#include "base/error.h"

/* The filters apply in this order, and mean what they do in transformers. */
typedef struct sw_drawing {
    double temperature; /* 0 takes the likeliest token, without drawing */
    int64_t top_k;      /* 0 for all; tokens as likely as the last one stay too */
    double top_p;       /* 0 for all */
    uint64_t seed;
} sw_drawing;

/* For a temperature above 0. The token depends on these arguments alone; `place` counts the tokens
 * that were drawn before. */
sw_status sw_next_token_draw(const sw_drawing *drawing, int64_t place, const float *logits,
                             int64_t count, int32_t *id);

#endif
