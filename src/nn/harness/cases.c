/* How each kernel is called, and at which sizes. They straddle vectors, tiles and blocks. */
#include <math.h>

#include "base/numbers.h"
#include "nn/harness/harness.h"

#define MAX_ROWS 1024
#define NONE ((sw_matrix){0})

static sw_matrix input(sw_rig *test, const char *name, int64_t rows, int64_t cols)
{
    return sw_rig_matrix(test, name, SW_RIG_INPUT, test->dtype, rows, cols);
}

static sw_matrix output(sw_rig *test, const char *name, int64_t rows, int64_t cols)
{
    return sw_rig_matrix(test, name, SW_RIG_OUTPUT, test->dtype, rows, cols);
}

/* An output that follows the options ACCUMULATE and FP32_OUT. */
static sw_matrix result(sw_rig *test, const char *name, int64_t rows, int64_t cols,
                        unsigned options)
{
    return sw_rig_matrix(test, name, options & ACCUMULATE ? SW_RIG_BOTH : SW_RIG_OUTPUT,
                         options & FP32_OUT ? SW_F32 : test->dtype, rows, cols);
}

/* Below `limit`, with repeats. */
static const int32_t *numbers(sw_rig *test, const char *name, int64_t count, int64_t limit)
{
    int32_t values[MAX_ROWS];
    for (int64_t i = 0; i < count; i++) values[i] = (int32_t)((i * i * 7919 + limit - 1) % limit);
    return sw_rig_array(test, name, values, count * (int64_t)sizeof *values);
}

static sw_dropout dropout_of(sw_rig *test, int64_t rows, unsigned options)
{
    if (!(options & DROPOUT)) return (sw_dropout){0};
    sw_origin origins[MAX_ROWS];
    for (int64_t row = 0; row < rows; row++)
        origins[row] = (sw_origin){(INT64_C(1) << 33) + row / 11, row % 11 * 3};
    return (sw_dropout){
        .threshold = SW_DROPOUT_LEVELS / 4,
        .seed = 0x123456789,
        .site = 5,
        .step = 7,
        .origins = sw_rig_array(test, "origins", origins, rows * (int64_t)sizeof *origins)};
}

static void zero(sw_rig *test, const sw_kernel_case *sizes, unsigned options)
{
    sw_matrix matrix = result(test, "matrix", sizes->rows, sizes->cols, options);
    SW_RIG_LAUNCH(test, zero, &matrix);
}

static void copy(sw_rig *test, const sw_kernel_case *sizes, unsigned options)
{
    sw_copy_args args = {.accumulate = options & ACCUMULATE, .scale = options & SCALED ? 0.7F : 0};
    sw_dtype in_type = options & BACKWARD ? SW_F32 : test->dtype;
    args.in = sw_rig_matrix(test, "in", SW_RIG_INPUT, in_type, sizes->rows, sizes->cols);
    if (options & BIAS) args.bias = input(test, "bias", 1, sizes->cols);
    args.out = result(test, "out", sizes->rows, sizes->cols, options);
    SW_RIG_LAUNCH(test, copy, &args);
}

static sw_matmul_args product_operands(sw_rig *test, const sw_kernel_case *sizes, unsigned options)
{
    int64_t rows = sizes->rows, cols = sizes->cols, depth = test->product_depth = sizes->depth;
    sw_matmul_args args = {.transpose_a = options & TRANSPOSE_A,
                           .transpose_b = options & TRANSPOSE_B,
                           .accumulate = options & ACCUMULATE};
    args.a = args.transpose_a ? input(test, "a", depth, rows) : input(test, "a", rows, depth);
    args.b = args.transpose_b ? input(test, "b", cols, depth) : input(test, "b", depth, cols);
    if (options & BIAS && !args.accumulate) args.bias = input(test, "bias", 1, cols);
    args.out = result(test, "out", rows, cols, options);
    return args;
}

static void matmul(sw_rig *test, const sw_kernel_case *sizes, unsigned options)
{
    sw_matmul_args args = product_operands(test, sizes, options);
    SW_RIG_LAUNCH(test, matmul, &args);
}

static void int8_matmul(sw_rig *test, const sw_kernel_case *sizes, unsigned options)
{
    sw_matmul_args args = product_operands(test, sizes, options);
    SW_RIG_LAUNCH(test, int8_matmul, &args);
}

/* Nearly parallel lines, whose integer sums come close to their limit. */
static void int8_square(sw_rig *test, const sw_kernel_case *sizes, unsigned options)
{
    sw_matmul_args args = {.transpose_b = true};
    args.a = args.b =
        sw_rig_spread(test, "a", SW_RIG_INPUT, test->dtype, sizes->rows, sizes->depth, 1, 0.1F);
    args.out = result(test, "out", sizes->rows, sizes->rows, options);
    SW_RIG_LAUNCH(test, int8_matmul, &args);
}

static void matmul_with_gelu(sw_rig *test, const sw_kernel_case *sizes, unsigned options)
{
    bool backward = options & BACKWARD;
    sw_fused_matmul_args args = {
        product_operands(test, sizes, backward ? options & ~BIAS : options),
        .fusion = backward ? SW_GELU_GRADIENT : SW_THEN_GELU};
    args.gelu_input = (backward ? input : output)(test, "gelu_input", sizes->rows, sizes->cols);
    SW_RIG_LAUNCH(test, fused_matmul, &args);
}

static sw_sum_target sum_target(sw_rig *test, const char *name, int64_t cols, unsigned options)
{
    return (sw_sum_target){result(test, name, 1, cols, options | FP32_OUT), options & ACCUMULATE};
}

/* TRANSPOSE_B stands for a layer whose weight has its inputs first. */
static void weight_gradients(sw_rig *test, const sw_kernel_case *sizes, unsigned options)
{
    bool of_b = options & TRANSPOSE_B;
    sw_fused_matmul_args args = {
        product_operands(test, sizes, (options & ACCUMULATE) | TRANSPOSE_A | FP32_OUT),
        .fusion = of_b ? SW_SUM_B : SW_SUM_A};
    args.sum = sum_target(test, "sum", of_b ? sizes->cols : sizes->rows, options);
    SW_RIG_LAUNCH(test, fused_matmul, &args);
}

static sw_matrix some_stats(sw_rig *test, int64_t rows)
{
    int64_t padding = test->padding;
    test->padding = 0;
    sw_matrix stats = sw_rig_spread(test, "stats", SW_RIG_INPUT, SW_F32, rows, 2, 1, 0.2F);
    test->padding = padding;
    return stats;
}

static void column_sum(sw_rig *test, const sw_kernel_case *sizes, unsigned options)
{
    sw_column_sum_args args = {.accumulate = options & ACCUMULATE};
    args.in = input(test, "in", sizes->rows, sizes->cols);
    if (options & GATED) {
        args.norm_input = input(test, "norm_input", sizes->rows, sizes->cols);
        args.stats = some_stats(test, sizes->rows);
    }
    args.out = result(test, "out", 1, sizes->cols, options | FP32_OUT);
    SW_RIG_LAUNCH(test, column_sum, &args);
}

static void gather(sw_rig *test, const sw_kernel_case *sizes, unsigned options)
{
    sw_lookup_args args = {.accumulate = options & ACCUMULATE};
    args.table = input(test, "table", sizes->depth, sizes->cols);
    args.rows = result(test, "rows", sizes->rows, sizes->cols, options);
    if (!(options & NO_IDS)) args.ids = numbers(test, "ids", sizes->rows, sizes->depth);
    SW_RIG_LAUNCH(test, gather, &args);
}

static void scatter_add(sw_rig *test, const sw_kernel_case *sizes, unsigned options)
{
    sw_lookup_args args = {.skipped_id = sizes->depth - 1};
    args.rows = input(test, "rows", sizes->rows, sizes->cols);
    args.table = result(test, "table", sizes->depth, sizes->cols, options | ACCUMULATE);
    if (!(options & NO_IDS)) args.ids = numbers(test, "ids", sizes->rows, sizes->depth);
    SW_RIG_LAUNCH(test, scatter_add, &args);
}

/* Samples of 1, `rows` and 3 rows. */
static void mean_rows(sw_rig *test, const sw_kernel_case *sizes, unsigned options)
{
    int32_t length = (int32_t)sizes->rows, offsets[] = {0, 1, 1 + length, 4 + length};
    sw_mean_rows_args args = {.backward = options & BACKWARD};
    args.accumulate = args.backward && options & ACCUMULATE;
    if (args.backward) {
        args.means = input(test, "means", 3, sizes->cols);
        args.rows = result(test, "rows", 4 + length, sizes->cols, options);
    } else {
        args.rows = input(test, "rows", 4 + length, sizes->cols);
        args.means = output(test, "means", 3, sizes->cols);
    }
    args.offsets = sw_rig_array(test, "offsets", offsets, sizeof offsets);
    SW_RIG_LAUNCH(test, mean_rows, &args);
}

/* `depth` is the function. */
static void activation(sw_rig *test, const sw_kernel_case *sizes, unsigned options)
{
    int64_t rows = sizes->rows, cols = sizes->cols;
    sw_activation_args args = {.function = (sw_activation)sizes->depth};
    args.in = sw_rig_spread(test, "in", SW_RIG_INPUT, test->dtype, rows, cols, 0,
                            options & LARGE_VALUES ? 200 : 2);
    if (options & GATED) args.factor = input(test, "factor", rows, cols);
    if (options & BACKWARD) args.gradient = result(test, "gradient", rows, cols, ACCUMULATE);
    if (options & BACKWARD && options & GATED) args.d_factor = output(test, "d_factor", rows, cols);
    if (!(options & BACKWARD && options & IN_PLACE)) args.out = output(test, "out", rows, cols);
    SW_RIG_LAUNCH(test, activation, &args);
}

static void dropout(sw_rig *test, const sw_kernel_case *sizes, unsigned options)
{
    int64_t rows = sizes->rows, cols = sizes->cols;
    sw_dropout_args args = {0};
    args.in = sw_rig_matrix(test, "in", options & IN_PLACE ? SW_RIG_BOTH : SW_RIG_INPUT,
                            test->dtype, rows, cols);
    args.out = options & IN_PLACE ? args.in : output(test, "out", rows, cols);
    if (options & RESIDUAL) args.residual = input(test, "residual", rows, cols);
    args.dropout = dropout_of(test, rows, options);
    SW_RIG_LAUNCH(test, dropout, &args);
}

static void norm(sw_rig *test, const sw_kernel_case *sizes, unsigned options)
{
    int64_t rows = sizes->rows, cols = sizes->cols;
    sw_norm_args args = {
        .weight_offset = options & OFFSET ? 1 : 0, .epsilon = 1e-2F, .rms = options & RMS};
    /* A mean far from 0 shows up a variance that is taken in one pass. */
    args.in = sw_rig_spread(test, "in", SW_RIG_INPUT, test->dtype, rows, cols,
                            options & LARGE_VALUES ? 16 : 1, 1);
    args.weight = input(test, "weight", 1, cols);
    if (options & BIAS) args.bias = input(test, "bias", 1, cols);
    if (options & RESIDUAL) {
        args.residual = input(test, "residual", rows, cols);
        args.sum = output(test, "sum", rows, cols);
        args.dropout = dropout_of(test, rows, options);
    }
    args.out = output(test, "out", rows, cols);
    test->padding = 0;
    args.stats = result(test, "stats", rows, 2, FP32_OUT);
    SW_RIG_LAUNCH(test, norm, &args);
}

static void norm_backward(sw_rig *test, const sw_kernel_case *sizes, unsigned options)
{
    int64_t rows = sizes->rows, cols = sizes->cols;
    bool in_place = options & IN_PLACE;
    sw_norm_backward_args args = {.weight_offset = options & OFFSET ? 1 : 0,
                                  .rms = options & RMS,
                                  .accumulate = options & ACCUMULATE && !in_place};
    args.d_out = sw_rig_matrix(test, "d_out", in_place ? SW_RIG_BOTH : SW_RIG_INPUT, test->dtype,
                               rows, cols);
    args.sum = input(test, "sum", rows, cols);
    args.stats = some_stats(test, rows);
    args.weight = input(test, "weight", 1, cols);
    args.d_sum = in_place ? args.d_out : result(test, "d_sum", rows, cols, options);
    if (options & RESIDUAL) {
        args.d_in = output(test, "d_in", rows, cols);
        args.dropout = dropout_of(test, rows, options);
    }
    if (options & VECTORS) args.d_weight = sum_target(test, "d_weight", cols, options);
    if (options & VECTORS && !args.rms) args.d_bias = sum_target(test, "d_bias", cols, options);
    SW_RIG_LAUNCH(test, norm_backward, &args);
}

static void rotary_table(sw_rig *test, const sw_kernel_case *sizes, unsigned options)
{
    float frequencies[SW_MAX_HEAD_WIDTH / 2];
    int64_t half = sizes->cols / 2;
    for (int64_t i = 0; i < half; i++) frequencies[i] = powf(1e4F, -(float)i / (float)half);
    sw_rotary_table_args args = {0};
    args.positions = numbers(test, "positions", sizes->rows, 100000);
    args.frequencies =
        sw_rig_array(test, "frequencies", frequencies, half * (int64_t)sizeof(float));
    args.table = result(test, "table", sizes->rows, sizes->cols, options | FP32_OUT);
    SW_RIG_LAUNCH(test, rotary_table, &args);
}

/* `depth` is the width of a head. */
static void rotate(sw_rig *test, const sw_kernel_case *sizes, unsigned options)
{
    sw_rotate_args args = {.head_width = sizes->depth, .inverse = options & BACKWARD};
    int64_t turned = options & PARTIAL ? sizes->depth - 4 : sizes->depth;
    args.values = result(test, "values", sizes->rows, sizes->cols, ACCUMULATE);
    args.table = sw_rig_matrix(test, "table", SW_RIG_INPUT, SW_F32, sizes->rows, turned);
    SW_RIG_LAUNCH(test, rotate, &args);
}

#define HEAD_COUNT 4

static sw_attention_args attention_operands(sw_rig *test, int64_t rows, int64_t past_count,
                                            int64_t width, unsigned options)
{
    int64_t key_cols = (options & GROUPED ? HEAD_COUNT / 2 : HEAD_COUNT) * width;
    sw_attention_args args = {.head_count = HEAD_COUNT,
                              .scale = (options & LARGE_VALUES ? 4.0F : 1.0F) / sqrtf((float)width),
                              .causal = options & CAUSAL,
                              .past_count = past_count};
    args.q = input(test, "q", rows, HEAD_COUNT * width);
    args.k = input(test, "k", past_count + rows, key_cols);
    args.v = input(test, "v", past_count + rows, key_cols);
    args.out = output(test, "out", rows, HEAD_COUNT * width);
    args.log_sums = result(test, "log_sums", rows, HEAD_COUNT, FP32_OUT);
    args.dropout = dropout_of(test, rows, options);
    return args;
}

/* Samples of 1, 0, `rows` and 6 tokens, in heads that are `cols` wide; forward, then backward. */
static void attention(sw_rig *test, const sw_kernel_case *sizes, unsigned options)
{
    int32_t length = (int32_t)sizes->rows, offsets[] = {0, 1, 1, 1 + length, 7 + length};
    sw_attention_args args = attention_operands(test, 7 + length, 0, sizes->cols, options);
    args.window = sizes->window;
    args.sample_count = SW_COUNT_OF(offsets) - 1;
    args.max_length = sw_max(length, 6);
    args.offsets = sw_rig_array(test, "offsets", offsets, sizeof offsets);
    SW_RIG_LAUNCH(test, attention, &args);

    int64_t rows = args.q.rows;
    sw_attention_backward_args back = {.forward = args};
    back.d_out = input(test, "d_out", rows, args.q.cols);
    back.d_q = output(test, "d_q", rows, args.q.cols);
    back.d_k = output(test, "d_k", rows, args.k.cols);
    back.d_v = output(test, "d_v", rows, args.v.cols);
    back.workspace =
        test->dtype == SW_F32 && options & PADDED
            ? back.d_q
            : sw_rig_matrix(test, "workspace", SW_RIG_SCRATCH, SW_F32, rows, args.q.cols);
    SW_RIG_LAUNCH(test, attention_backward, &back);
}

/* `rows` new tokens after `depth` earlier ones. */
static void attention_with_cache(sw_rig *test, const sw_kernel_case *sizes, unsigned options)
{
    int32_t offsets[] = {0, (int32_t)sizes->rows};
    sw_attention_args args =
        attention_operands(test, sizes->rows, sizes->depth, sizes->cols, options | CAUSAL);
    args.window = sizes->window;
    args.sample_count = 1;
    args.max_length = sizes->rows;
    args.offsets = sw_rig_array(test, "offsets", offsets, sizeof offsets);
    SW_RIG_LAUNCH(test, attention, &args);
}

static void cross_entropy(sw_rig *test, const sw_kernel_case *sizes, unsigned options)
{
    int64_t rows = sizes->rows, cols = sizes->cols;
    sw_cross_entropy_args args = {.factor = 3};
    args.logits =
        sw_rig_spread(test, "logits", SW_RIG_CONSUMED, options & NARROW ? test->dtype : SW_F32,
                      rows, cols, 0, options & LARGE_VALUES ? 100 : 2);
    args.labels = numbers(test, "labels", rows, cols);
    sw_copy_args result_of = {.out =
                                  options & BACKWARD ? output(test, "d_logits", rows, cols) : NONE};
    args.d_logits = result_of.out;
    if (options & BACKWARD && options & IN_PLACE) {
        args.d_logits = sw_matrix_overlay(args.logits, test->dtype);
        result_of.in = args.d_logits;
    }
    test->padding = 0;
    /* Apart, or the size of an index would set the tolerance of the losses. */
    args.scores = sw_rig_matrix(test, "scores", SW_RIG_SCRATCH, SW_F32, rows, 2);
    sw_copy_args losses = {.in = sw_matrix_cols(args.scores, 0, 1)};
    sw_copy_args predictions = {.in = sw_matrix_cols(args.scores, 1, 1)};
    losses.out = result(test, "losses", rows, 1, FP32_OUT);
    predictions.out = result(test, "predictions", rows, 1, FP32_OUT);
    SW_RIG_LAUNCH(test, cross_entropy, &args);
    SW_RIG_LAUNCH(test, copy, &losses);
    SW_RIG_LAUNCH(test, copy, &predictions);
    if (result_of.in.data) SW_RIG_LAUNCH(test, copy, &result_of);
}

static void squared_error(sw_rig *test, const sw_kernel_case *sizes, unsigned options)
{
    sw_squared_error_args args = {.factor = 3};
    args.predictions = sw_rig_matrix(test, "predictions", SW_RIG_INPUT,
                                     options & NARROW ? test->dtype : SW_F32, sizes->rows, 1);
    if (options & BACKWARD) args.d_predictions = output(test, "d_predictions", sizes->rows, 1);
    test->padding = 0;
    args.targets = sw_rig_matrix(test, "targets", SW_RIG_INPUT, SW_F32, 1, sizes->rows).data;
    args.scores = result(test, "scores", sizes->rows, 2, FP32_OUT);
    SW_RIG_LAUNCH(test, squared_error, &args);
}

#define TRANSPOSES (TRANSPOSE_A | TRANSPOSE_B)
#define PRODUCTS (TRANSPOSES | ACCUMULATE | FP32_OUT)
#define ACTIVATIONS (BACKWARD | GATED | IN_PLACE | LARGE_VALUES)
#define NORMS (RMS | RESIDUAL | DROPOUT)

const sw_kernel_case sw_kernel_cases[] = {
    {"zero", zero, 5, 37, .varied = PADDED | FP32_OUT},
    {"copy", copy, 9, 37, .varied = PADDED | POISONED | ACCUMULATE | BIAS | FP32_OUT | BACKWARD},
    {"copy, scaled", copy, 9, 37, .varied = ACCUMULATE | FP32_OUT | BACKWARD, .always = SCALED},
    {"copy, many rows", copy, 300, 257, .always = ACCUMULATE},

    {"matmul, one element", matmul, 1, 1, 1, .varied = PRODUCTS, .always = BIAS},
    {"matmul, no depth", matmul, 5, 7, 0, .varied = ACCUMULATE | BIAS, .always = TRANSPOSE_A},
    {"matmul, small and odd", matmul, 13, 53, 19, .varied = PRODUCTS | PADDED | BIAS},
    {"matmul, NaN", matmul, 13, 53, 19, .varied = TRANSPOSES, .always = POISONED},
    {"matmul, whole patches", matmul, 64, 192, 64, .varied = PRODUCTS, .always = BIAS},
    {"matmul, one row", matmul, 1, 421, 803, .varied = TRANSPOSE_B | PADDED | FP32_OUT,
     .always = BIAS},
    {"matmul, one short row", matmul, 1, 21, 45, .varied = PRODUCTS | POISONED, .always = BIAS},
    {"matmul, few rows", matmul, 3, 70, 130, .varied = PRODUCTS, .always = BIAS},
    {"matmul, deep", matmul, 35, 50, 1603, .varied = PRODUCTS, .always = BIAS | PADDED},
    {"matmul, very deep", matmul, 64, 64, 8192, .always = TRANSPOSE_A | FP32_OUT},
    {"matmul, wide", matmul, 41, 850, 150, .varied = TRANSPOSES, .always = BIAS},
    {"matmul, tall", matmul, 1100, 67, 70, .varied = TRANSPOSES, .always = ACCUMULATE},
    {"matmul, tall and deep", matmul, 1064, 20, 810, .varied = TRANSPOSE_A, .always = TRANSPOSE_B},
    {"int8, no depth", int8_matmul, 5, 7, 0, .varied = ACCUMULATE | BIAS, .always = TRANSPOSE_A,
     .is_int8 = true},
    {"int8, small and odd", int8_matmul, 19, 37, 131, .varied = PRODUCTS, .always = PADDED | BIAS,
     .is_int8 = true},
    {"int8, the largest sums", int8_square, 17, 17, 128, .always = FP32_OUT, .is_int8 = true},
    {"int8, NaN", int8_matmul, 35, 7, 130, .varied = TRANSPOSES, .always = POISONED,
     .is_int8 = true},
    {"int8, deep and wide", int8_matmul, 7, 790, 1100, .always = TRANSPOSE_B | BIAS,
     .is_int8 = true},
    {"int8, tall", int8_matmul, 1100, 67, 70, .always = TRANSPOSE_A | ACCUMULATE | FP32_OUT,
     .is_int8 = true},
    {"matmul with GELU", matmul_with_gelu, 13, 40, 64,
     .varied = BACKWARD | BIAS | TRANSPOSE_B | PADDED | POISONED, .rounds_twice = true},
    {"matmul with a bias's gradient", weight_gradients, 24, 40, 128,
     .varied = TRANSPOSE_B | ACCUMULATE | PADDED | POISONED},
    {"matmul with a bias's gradient, deep", weight_gradients, 16, 24, 1100,
     .varied = TRANSPOSE_B | ACCUMULATE},

    {"column sum", column_sum, 23, 37, .varied = PADDED | POISONED | ACCUMULATE | GATED},
    {"column sum, large", column_sum, 300, 600, .varied = GATED},
    {"gather", gather, 23, 37, 11, .varied = PADDED | ACCUMULATE | NO_IDS},
    {"gather, large", gather, 200, 400, 50, .varied = PADDED},
    {"scatter", scatter_add, 23, 37, 11, .varied = PADDED | POISONED | NO_IDS, .always = FP32_OUT},
    {"scatter, 16 bits", scatter_add, 5, 37, 101, .varied = PADDED},
    {"scatter, large", scatter_add, 200, 600, 50, .always = FP32_OUT},
    {"mean of rows", mean_rows, 23, 37, .varied = PADDED | POISONED | BACKWARD | ACCUMULATE},

    {"relu", activation, 7, 53, SW_RELU, .varied = ACTIVATIONS, .always = PADDED},
    {"gelu", activation, 7, 53, SW_GELU, .varied = ACTIVATIONS | POISONED, .always = PADDED},
    {"gelu with tanh", activation, 7, 53, SW_GELU_TANH, .varied = ACTIVATIONS | POISONED,
     .always = PADDED},
    {"silu", activation, 7, 53, SW_SILU, .varied = ACTIVATIONS | POISONED, .always = PADDED},
    {"tanh", activation, 7, 53, SW_TANH, .varied = ACTIVATIONS | POISONED, .always = PADDED},
    {"activation, large", activation, 130, 512, SW_GELU, .varied = GATED, .always = BACKWARD},
    {"dropout", dropout, 23, 299, .varied = PADDED | DROPOUT | RESIDUAL | IN_PLACE},
    {"dropout, large", dropout, 100, 768, .always = DROPOUT | RESIDUAL},

    {"norm", norm, 13, 149, .varied = NORMS | BIAS | POISONED, .always = PADDED,
     .rounds_twice = true},
    {"norm, far from 0", norm, 13, 149, .always = LARGE_VALUES},
    {"norm, with an offset", norm, 5, 37, .varied = RMS, .always = OFFSET},
    {"norm, narrow", norm, 3, 1, .varied = RMS},
    {"norm, large", norm, 100, 768, .always = RESIDUAL | DROPOUT | BIAS, .rounds_twice = true},
    {"norm backward", norm_backward, 13, 149, .varied = NORMS | ACCUMULATE | IN_PLACE | VECTORS,
     .always = PADDED},
    {"norm backward, with an offset", norm_backward, 5, 37, .varied = RMS,
     .always = OFFSET | VECTORS},
    {"norm backward, NaN", norm_backward, 13, 149, .varied = RMS, .always = POISONED | VECTORS},
    {"norm backward, large", norm_backward, 100, 768, .varied = RMS,
     .always = RESIDUAL | DROPOUT | VECTORS},

    {"rotary table", rotary_table, 50, 14, .varied = PADDED},
    {"rotate", rotate, 9, 42, 14, .varied = PADDED | BACKWARD | POISONED | PARTIAL},
    {"rotate, large", rotate, 100, 768, 64, .varied = BACKWARD},

    {"attention, short", attention, 19, 7,
     .varied = CAUSAL | GROUPED | DROPOUT | PADDED | LARGE_VALUES, .rounds_twice = true},
    {"attention, NaN", attention, 19, 7, .varied = CAUSAL, .always = POISONED},
    {"attention, a whole tile", attention, 128, 16, .varied = CAUSAL, .always = DROPOUT,
     .rounds_twice = true},
    {"attention, several tiles", attention, 261, 6, .varied = CAUSAL,
     .always = GROUPED | DROPOUT | PADDED, .rounds_twice = true},
    {"attention, usual heads", attention, 40, 64, .varied = CAUSAL, .always = GROUPED,
     .rounds_twice = true},
    {"attention, widest heads", attention, 10, SW_MAX_HEAD_WIDTH, .varied = CAUSAL,
     .rounds_twice = true},
    {"attention, one more token", attention_with_cache, 1, 24, 300, .varied = GROUPED | PADDED,
     .rounds_twice = true},
    {"attention, many more tokens", attention_with_cache, 140, 10, 77, .varied = GROUPED,
     .rounds_twice = true},
    {"window, short", attention, 9, 7, .varied = CAUSAL, .always = DROPOUT, .window = 2,
     .rounds_twice = true},
    {"window, several tiles", attention, 300, 6, .varied = CAUSAL, .always = GROUPED | DROPOUT,
     .window = 37, .rounds_twice = true},
    {"window, one more token", attention_with_cache, 1, 24, 300, .window = 20,
     .rounds_twice = true},
    {"window, many more tokens", attention_with_cache, 140, 10, 177, .always = GROUPED,
     .window = 131, .rounds_twice = true},

    {"cross-entropy", cross_entropy, 21, 53,
     .varied = PADDED | BACKWARD | IN_PLACE | LARGE_VALUES | POISONED | NARROW},
    {"cross-entropy, two classes", cross_entropy, 21, 2, .always = BACKWARD},
    {"cross-entropy, a vocabulary", cross_entropy, 17, 10007, .always = BACKWARD | IN_PLACE},
    {"squared error", squared_error, 21, .varied = PADDED | BACKWARD | POISONED | NARROW},
};

const int sw_kernel_case_count = SW_COUNT_OF(sw_kernel_cases);
