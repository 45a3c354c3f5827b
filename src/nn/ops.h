/* The differentiable operations that models are made of. Pointers are device memory, from
 * sw_tape_upload(), unless they say "host". Failures are kept by the tape. */
#ifndef SW_NN_OPS_H
#define SW_NN_OPS_H

#include "nn/tape.h"

/* Adds scale dropout(x) a' b' to a layer's result. A zeroed one stands for none. */
typedef struct sw_low_rank {
    sw_weight a; /* rank x inputs */
    sw_weight b; /* outputs x rank */
    float scale; /* not 0 */
    double dropout;
} sw_low_rank;

/* y = x weight' + bias. The bias is optional. */
typedef struct sw_linear {
    sw_weight weight; /* outputs x inputs */
    sw_weight bias;
    bool inputs_first;   /* the weight is inputs x outputs instead, as GPT-2 stores it */
    sw_low_rank adapter; /* optional, and not in the layer that ends a forward function */
} sw_linear;

static inline int64_t sw_linear_inputs(sw_linear layer)
{
    return layer.inputs_first ? layer.weight.rows : layer.weight.cols;
}

static inline int64_t sw_linear_outputs(sw_linear layer)
{
    return layer.inputs_first ? layer.weight.cols : layer.weight.rows;
}

typedef struct sw_norm {
    sw_weight weight, bias; /* the bias is optional */
    float epsilon;
    bool rms;            /* subtracts no mean (Zhang and Sennrich, 2019) */
    float weight_offset; /* is added to the weight */
} sw_norm;

/* Some rows of a tensor. */
typedef struct sw_rows {
    int64_t count;
    const int32_t *indices;
    const sw_origin *origins; /* of the chosen rows */
} sw_rows;

/* How rows are packed into samples. */
typedef struct sw_samples {
    int64_t count, max_length;
    const int32_t *offsets; /* count + 1 */
} sw_samples;

typedef struct sw_heads {
    int64_t count;
    int64_t key_count; /* of keys and of values; it divides `count` */
    int64_t width;     /* at most SW_MAX_HEAD_WIDTH */
} sw_heads;

typedef struct sw_rotary {
    int64_t width; /* of the front part of a head that is turned; even */
    float frequencies[SW_MAX_HEAD_WIDTH / 2];
    float factor; /* by which that part is also scaled */
} sw_rotary;

/* The earlier tokens of one sample, in memory that outlasts the program. */
typedef struct sw_kv_cache {
    sw_matrix rows; /* a token's keys and then its values; with room for the new tokens */
    int64_t count;
} sw_kv_cache;

typedef struct sw_attention {
    sw_heads heads;
    float scale;
    bool causal;
    int64_t window; /* unless 0, a token sees only those that are fewer places away */
    double dropout;
    sw_samples samples;
    sw_matrix rotary_table; /* optional */
    sw_kv_cache cache;      /* optional, and not in training; the new tokens are appended to it */
} sw_attention;

#define SW_MAX_LINEARS 3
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
    float factor; /* of the sum, unless it is 0 */
} sw_embedding;

/* Host values as a constant of the program's type. */
sw_tensor sw_op_input(sw_tape *tape, const float *host, int64_t rows, int64_t cols);

/* The sum of the lookups. */
sw_tensor sw_op_embed(sw_tape *tape, const sw_embedding *embedding);

sw_tensor sw_op_select_rows(sw_tape *tape, sw_tensor x, sw_rows rows);

/* One row a sample: the mean of its rows. No sample is empty. `origins` are those of the result. */
sw_tensor sw_op_mean_rows(sw_tape *tape, sw_tensor x, sw_samples samples, const sw_origin *origins);

sw_tensor sw_op_linear(sw_tape *tape, sw_tensor x, sw_linear layer);

/* The results of up to SW_MAX_LINEARS layers, side by side. `layers` is host memory. */
sw_tensor sw_op_linears(sw_tape *tape, sw_tensor x, const sw_linear *layers, int count);

sw_tensor sw_op_activation(sw_tape *tape, sw_tensor x, sw_activation function);

/* linear(function(x)), saving only x for backward. */
sw_tensor sw_op_activated_linear(sw_tape *tape, sw_tensor x, sw_activation function,
                                 sw_linear layer);

/* linear(function(the left half of x) * the right half), saving only x (Shazeer, "GLU variants
 * improve Transformer", 2020). */
sw_tensor sw_op_gated_linear(sw_tape *tape, sw_tensor x, sw_activation function, sw_linear layer);

/* contract(function(expand(x))). */
sw_tensor sw_op_feed_forward(sw_tape *tape, sw_tensor x, sw_linear expand, sw_activation function,
                             sw_linear contract);

sw_tensor sw_op_dropout(sw_tape *tape, sw_tensor x, double probability);

/* Dropout of the right half alone, which is that of the product in sw_op_gated_linear(). */
sw_tensor sw_op_gate_dropout(sw_tape *tape, sw_tensor x, double probability);

/* dropout(x) + residual. */
sw_tensor sw_op_residual(sw_tape *tape, sw_tensor x, double dropout, sw_tensor residual);

sw_tensor sw_op_norm(sw_tape *tape, sw_tensor x, sw_norm norm);

/* norm(dropout(x) + residual). */
sw_tensor sw_op_residual_norm(sw_tape *tape, sw_tensor x, double dropout, sw_tensor residual,
                              sw_norm norm);

/* Makes `*residual` dropout(x) + *residual, and gives its norm. */
sw_tensor sw_op_add_and_norm(sw_tape *tape, sw_tensor x, double dropout, sw_tensor *residual,
                             sw_norm norm);

/* Normalises each head of the queries and of the keys, which lie as for sw_op_attention(). The two
 * norms have no bias. */
sw_tensor sw_op_head_norms(sw_tape *tape, sw_tensor qkv, sw_heads heads, sw_norm of_queries,
                           sw_norm of_keys);

/* The angles by which attention turns each row's heads. `rotary` is host memory. */
sw_matrix sw_op_rotary_table(sw_tape *tape, const int32_t *positions, int64_t row_count,
                             const sw_rotary *rotary);

/* Each token attends within its own sample. `qkv` has queries, keys and values side by side. A
 * rotary table changes it in place, so nothing else may use it. */
sw_tensor sw_op_attention(sw_tape *tape, sw_tensor qkv, const sw_attention *attention);

/* The ways to end a forward function. All compute linear(x) a chunk of rows at a time, in
 * fp32 except for a loss on a GPU, and their host results are there when the program has run. */

/* The most rows of a chunk on a GPU. Fewer would leave it waiting for the gradient's memory. */
#define SW_GPU_HEAD_ROWS 4096

/* Scores each row against its label. Backward starts from `factor` times the sum of the losses. */
void sw_op_cross_entropy(sw_tape *tape, sw_tensor x, sw_linear layer, const int32_t *labels,
                         float factor, sw_row_score *host_scores);

/* The same for a layer with one output, whose loss is the square of its distance to the target. */
void sw_op_squared_error(sw_tape *tape, sw_tensor x, sw_linear layer, const float *targets,
                         float factor, sw_row_score *host_scores);

void sw_op_logits(sw_tape *tape, sw_tensor x, sw_linear layer, float *host_logits);

#endif
