/* The kernel table: all that a device must do for the ops. Pointers in arguments are device memory.
 *
 * Kernels compute in fp32 or better and round once, when they store. Their results depend on the
 * arguments' shapes and values alone. Where `accumulate` is false, outputs may hold garbage. */
#ifndef SW_NN_KERNELS_H
#define SW_NN_KERNELS_H

#include "base/error.h"
#include "nn/dropout.h"
#include "nn/matrix.h"

#define SW_MAX_HEAD_WIDTH 256

/* out (+)= in + bias, converting between any types. */
typedef struct sw_copy_args {
    sw_matrix in, out;
    sw_matrix bias; /* optional; one row */
    bool accumulate;
    float scale; /* of `in`; 0 for none. With one, `out` may be `in`. */
} sw_copy_args;

/* out = a b + bias, or out += a b. A transposed operand is described as it is stored. */
typedef struct sw_matmul_args {
    sw_matrix a, b; /* of one type */
    bool transpose_a, transpose_b;
    sw_matrix bias; /* optional, and not with `accumulate`; one row */
    sw_matrix out;  /* of any type */
    bool accumulate;
} sw_matmul_args;

/* Where a sum over rows goes. */
typedef struct sw_sum_target {
    sw_matrix row; /* fp32 */
    bool accumulate;
} sw_sum_target;

typedef enum sw_fusion {
    SW_NO_FUSION,     /* only within a backend */
    SW_THEN_GELU,     /* gelu_input = a b + bias; out = f(gelu_input), with f of SW_GELU_TANH */
    SW_GELU_GRADIENT, /* out = a b * f'(gelu_input) */
    SW_SUM_A,         /* in a' b to fp32, also sum (+)= the sum of the rows of a */
    SW_SUM_B          /* or of b */
} sw_fusion;

/* A product with the pass beside it. With GELU all is of one type, `out` is overwritten, and the
 * product may be rounded on the way. */
typedef struct sw_fused_matmul_args {
    sw_matmul_args product;
    sw_fusion fusion;
    sw_matrix gelu_input;
    sw_sum_target sum;
} sw_fused_matmul_args;

/* out (+)= the sum of the rows of `in`. With `stats`, each element is first multiplied by that of
 * `norm_input`, normalised: this is the gradient of a norm's weight. */
typedef struct sw_column_sum_args {
    sw_matrix in, out;
    sw_matrix norm_input, stats; /* optional */
    bool accumulate;
} sw_column_sum_args;

/* Row i of `rows` goes with row ids[i] of `table`, or with row 0 if `ids` is NULL.
 * gather: rows (+)= table. scatter_add: table += rows, in their order, except at `skipped_id`. */
typedef struct sw_lookup_args {
    sw_matrix table, rows;
    const int32_t *ids;
    bool accumulate;
    int64_t skipped_id;
} sw_lookup_args;

/* Row i of `means` is the mean of rows [offsets[i], offsets[i + 1]) of `rows`, of which there is at
 * least one. Backward goes the other way: each of those rows (+)= row i over their number. */
typedef struct sw_mean_rows_args {
    sw_matrix rows, means;
    const int32_t *offsets;
    bool backward;
    bool accumulate; /* only backward */
} sw_mean_rows_args;

typedef enum sw_activation {
    SW_RELU,
    SW_GELU,      /* with erf */
    SW_GELU_TANH, /* GPT-2's approximation of it */
    SW_SILU,
    SW_TANH
} sw_activation;

/* out = f(in) * factor. Backward, `gradient` comes as that of `out` and is turned into that of
 * `in`, and d_factor gets that of `factor`. All are of one type, and all but `in` are optional. */
typedef struct sw_activation_args {
    sw_activation function;
    sw_matrix in, out, gradient;
    sw_matrix factor, d_factor;
} sw_activation_args;

/* out = dropout(in) + residual; `out` may be either. Without the residual, it is its own backward.
 */
typedef struct sw_dropout_args {
    sw_matrix in, out;
    sw_dropout dropout;
    sw_matrix residual;
} sw_dropout_args;

/* sum = dropout(in) + residual; out = normalised(sum) * weight + bias, from `sum` as rounded. */
typedef struct sw_norm_args {
    sw_matrix in, residual; /* the residual is optional */
    sw_dropout dropout;
    sw_matrix weight, bias; /* the bias is optional */
    float weight_offset;    /* is added to the weight */
    float epsilon;
    bool rms;      /* takes the mean to be 0 */
    sw_matrix sum; /* left out to normalise `in` itself */
    sw_matrix out;
    sw_matrix stats; /* fp32, two a row: the mean and the inverse of the deviation */
} sw_norm_args;

/* d_sum (+)= the gradient of the sum; d_in = dropout(d_sum). Either result may replace d_out. */
typedef struct sw_norm_backward_args {
    sw_matrix d_out, sum, stats, weight;
    float weight_offset;
    bool rms;
    sw_matrix d_sum; /* optional */
    bool accumulate;
    sw_dropout dropout;
    sw_matrix d_in;                 /* optional, and only with d_sum */
    sw_sum_target d_weight, d_bias; /* optional */
} sw_norm_backward_args;

/* Row r of `table` (fp32) gets the cosines of positions[r] * frequencies, and then the sines. */
typedef struct sw_rotary_table_args {
    const int32_t *positions;
    const float *frequencies;
    sw_matrix table;
} sw_rotary_table_args;

/* In each head of `values`, turns elements i and i + half the width of `table` by angle i of the
 * row's line there, in place (Su et al., "RoFormer", 2021). The inverse is its backward. */
typedef struct sw_rotate_args {
    sw_matrix values, table;
    int64_t head_width; /* what is beyond the width of the table stays */
    bool inverse;
} sw_rotate_args;

/* out = dropout(softmax(scale q k')) v, for each head within each sample. */
typedef struct sw_attention_args {
    sw_matrix q, k, v;  /* a row is a token's heads, side by side */
    int64_t head_count; /* of q. Where k and v have fewer, neighbouring heads of q share them. */
    float scale;
    bool causal;        /* a token sees none after it */
    int64_t window;     /* unless 0, a token sees only those that are fewer places away */
    int64_t past_count; /* earlier tokens at the top of k and v; only forward, with one sample */
    int64_t sample_count;
    int64_t max_length;     /* no sample has more rows */
    const int32_t *offsets; /* sample i is rows [offsets[i], offsets[i + 1]) of q */
    sw_dropout dropout;
    sw_matrix out;
    sw_matrix log_sums; /* fp32, one a row and head: the log of softmax's denominator */
} sw_attention_args;

typedef struct sw_attention_backward_args {
    sw_attention_args forward;
    sw_matrix d_out, d_q, d_k, d_v;
    sw_matrix workspace; /* fp32, shaped like q, for scratch; it may be d_q itself */
} sw_attention_backward_args;

/* One row of a loss's `scores`. */
typedef struct sw_row_score {
    float loss;
    float prediction; /* the index of the first largest logit, or the predicted value */
} sw_row_score;

/* Scores each row, and sets d_logits = factor * (softmax(logits) - one_hot(label)). */
typedef struct sw_cross_entropy_args {
    sw_matrix logits; /* undefined afterwards */
    const int32_t *labels;
    sw_matrix scores;   /* fp32, two a row */
    sw_matrix d_logits; /* optional; each row may start where that of the logits does */
    float factor;
} sw_cross_entropy_args;

/* Scores each row, and sets d_predictions = factor * 2 (prediction - target). */
typedef struct sw_squared_error_args {
    sw_matrix predictions; /* one a row */
    const float *targets;
    sw_matrix scores;        /* fp32, two a row */
    sw_matrix d_predictions; /* optional; each may start where its prediction does */
    float factor;
} sw_squared_error_args;

/* Calls take effect in order, and may do so as late as `finish`. Host memory must last as long. */
typedef struct sw_kernels {
    sw_status (*allocate)(void *state, int64_t size_bytes, void **memory);
    void (*release)(void *state, void *memory, int64_t size_bytes);
    sw_status (*upload)(void *state, void *memory, const void *host, int64_t size_bytes);
    sw_status (*download)(void *state, void *host, const void *memory, int64_t size_bytes);
    sw_status (*finish)(void *state);
    void (*destroy)(void *state);

    sw_status (*zero)(void *state, const sw_matrix *matrix);
    sw_status (*copy)(void *state, const sw_copy_args *args);
    sw_status (*matmul)(void *state, const sw_matmul_args *args);
    sw_status (*fused_matmul)(void *state, const sw_fused_matmul_args *args);
    /* In bytes with scales, as nn/int8.h says. NULL on a GPU. */
    sw_status (*int8_matmul)(void *state, const sw_matmul_args *args);
    sw_status (*column_sum)(void *state, const sw_column_sum_args *args);
    sw_status (*gather)(void *state, const sw_lookup_args *args);
    sw_status (*scatter_add)(void *state, const sw_lookup_args *args);
    sw_status (*mean_rows)(void *state, const sw_mean_rows_args *args);
    sw_status (*activation)(void *state, const sw_activation_args *args);
    sw_status (*dropout)(void *state, const sw_dropout_args *args);
    sw_status (*norm)(void *state, const sw_norm_args *args);
    sw_status (*norm_backward)(void *state, const sw_norm_backward_args *args);
    sw_status (*rotary_table)(void *state, const sw_rotary_table_args *args);
    sw_status (*rotate)(void *state, const sw_rotate_args *args);
    sw_status (*attention)(void *state, const sw_attention_args *args);
    sw_status (*attention_backward)(void *state, const sw_attention_backward_args *args);
    sw_status (*cross_entropy)(void *state, const sw_cross_entropy_args *args);
    sw_status (*squared_error)(void *state, const sw_squared_error_args *args);
} sw_kernels;

/* A table and the state that its kernels take. One thread at a time may use it. */
typedef struct sw_backend {
    sw_kernels kernels;
    void *state;
    bool is_scarce;        /* its memory takes room even if it is never touched */
    bool has_tensor_cores; /* which truncate as they add up a product of 16-bit operands */
} sw_backend;

/* Plain C loops on one thread, which define what each kernel computes. It holds no state. */
sw_backend sw_backend_reference(void);

/* Accepts a zeroed backend. */
static inline void sw_backend_destroy(sw_backend *backend)
{
    if (backend->state) backend->kernels.destroy(backend->state);
    backend->state = NULL;
}

#endif
