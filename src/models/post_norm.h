/* The backbone of BERT and its kin: learned positions, and blocks that normalise their sums. */
#ifndef SW_MODELS_POST_NORM_H
#define SW_MODELS_POST_NORM_H

#include "models/family.h"

/* Of modules. */
typedef struct sw_post_norm_names {
    const char *words, *positions, *token_types, *embedding_norm, *blocks;
    /* Within a block. */
    const char *qkv[3], *attention_output, *attention_norm, *intermediate, *output, *output_norm;
} sw_post_norm_names;

typedef struct sw_post_norm_form {
    sw_post_norm_names names;
    int64_t width, inner, block_count;
    int64_t position_count; /* rows of their table */
    sw_attention attention;
    sw_activation activation;
    double epsilon;
    double hidden_dropout, attention_result_dropout;
} sw_post_norm_form;

/* The functions of an sw_family. The first takes the other sizes from the builder's facts. */
void *sw_post_norm_build(sw_builder *builder, const sw_post_norm_form *form);
sw_tensor sw_post_norm_forward(sw_tape *tape, const void *network, const sw_inputs *inputs);

const sw_post_norm_form *sw_post_norm_form_of(const void *network);

#endif
