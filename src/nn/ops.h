/* The differentiable operations that models are made of. Pointers are device memory, from
 * sw_tape_upload(), unless they say "host". Failures are kept by the tape. */
#ifndef SW_NN_OPS_H
#define SW_NN_OPS_H

#include "nn/tape.h"

/* y = x weight' + bias. */
typedef struct sw_linear {
    sw_weight weight; /* outputs x inputs */
    sw_weight bias;
} sw_linear;

typedef struct sw_norm {
    sw_weight weight, bias;
    float epsilon;
} sw_norm;

/* Some rows of a tensor. */
typedef struct sw_rows {
    int64_t count;
    const int32_t *indices;
    const sw_origin *origins; /* of the chosen rows */
} sw_rows;

/* How rows are packed into samples. */
typedef struct sw_samples {
    int64_t count;
    const int32_t *offsets; /* count + 1 */
} sw_samples;

#define SW_MAX_LOOKUPS 3

typedef struct sw_lookup {
    sw_weight table;
    const int32_t *ids; /* one a row; NULL for all 0 */
    int64_t pad_id;     /* its row gets no gradient from this lookup; -1 for none */
} sw_lookup;

typedef struct sw_embedding {
    int64_t row_count;
    const sw_origin *origins;
    int lookup_count;
    sw_lookup lookups[SW_MAX_LOOKUPS];
} sw_embedding;

/* Host values as a constant of the program's type. */
sw_tensor sw_op_input(sw_tape *tape, const float *host, int64_t rows, int64_t cols);

/* The sum of the lookups. */
sw_tensor sw_op_embed(sw_tape *tape, const sw_embedding *embedding);

sw_tensor sw_op_select_rows(sw_tape *tape, sw_tensor x, sw_rows rows);

sw_tensor sw_op_linear(sw_tape *tape, sw_tensor x, sw_linear layer);

sw_tensor sw_op_activation(sw_tape *tape, sw_tensor x, sw_activation function);

/* linear(function(x)), saving only x for backward. */
sw_tensor sw_op_activated_linear(sw_tape *tape, sw_tensor x, sw_activation function,
                                 sw_linear layer);

sw_tensor sw_op_dropout(sw_tape *tape, sw_tensor x, double probability);

sw_tensor sw_op_norm(sw_tape *tape, sw_tensor x, sw_norm norm);

/* norm(dropout(x) + residual). */
sw_tensor sw_op_residual_norm(sw_tape *tape, sw_tensor x, double dropout, sw_tensor residual,
                              sw_norm norm);

/* Each token attends to all of its own sample. Heads are at most SW_MAX_HEAD_WIDTH wide. */
sw_tensor sw_op_attention(sw_tape *tape, sw_tensor q, sw_tensor k, sw_tensor v, sw_samples samples,
                          int64_t head_count, double dropout);

/* The two ways to end a forward function. Both compute linear(x) in fp32, a chunk of rows at a
 * time, and their host results are there when the program has run. */

/* Scores each row against its label. Backward starts from `factor` times the sum of the losses. */
void sw_op_cross_entropy(sw_tape *tape, sw_tensor x, sw_linear layer, const int32_t *labels,
                         float factor, sw_row_score *host_scores);

void sw_op_logits(sw_tape *tape, sw_tensor x, sw_linear layer, float *host_logits);

#endif
