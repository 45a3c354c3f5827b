/* Loops for the softmax in attention and in cross-entropy. */
#ifndef SW_NN_CPU_LOOPS_SOFTMAX_H
#define SW_NN_CPU_LOOPS_SOFTMAX_H

#include <math.h>

#include "base/numbers.h"
#include "nn/cpu/loops.h"
#include "nn/cpu/loops/functions.h"

INLINE float largest_in(row_view row)
{
    vec largest = splat(-INFINITY);
    for (int64_t col = 0; col < row.count; col += LANES)
        largest = larger(largest, pad(load(row, col), row.count - col, -INFINITY));
    return largest_of(largest);
}

INLINE void put_weights(float *row, int64_t col, sw_dtype dtype, vec x)
{
    store_whole((char *)row + col * sw_element_bytes(dtype), dtype, x);
}

/* Clears what the loop over the visible keys has left. */
INLINE void clear_hidden(const sw_score_row *row, float *values, sw_dtype dtype)
{
    for (int64_t col = sw_round_up(row->visible_count, LANES); col < row->key_count; col += LANES)
        put_weights(values, col, dtype, splat(0));
}

INLINE sw_dtype weight_type(const sw_score_row *row)
{
    return HAS_BF16_PRODUCTS && row->weight_dtype == SW_BF16 ? SW_BF16 : SW_F32;
}

/* A tile's rows have room for whole vectors, which spares the loops a tail. */
static float softmax_step(const sw_score_row *row, sw_running_softmax *softmax)
{
    float *products = row->products, scale = row->scale;
    int64_t count = row->visible_count;
    sw_dtype dtype = weight_type(row);
    vec top = splat(-INFINITY), sum = {0};
    for (int64_t col = 0; col < count; col += LANES)
        top = larger(top, pad(get(products + col), count - col, -INFINITY));
    float largest = largest_of(top) * scale;
    if (softmax->largest > largest) largest = softmax->largest;
    dropout_group group;
    for (int64_t col = 0; col < count; col += LANES) {
        vec score = get(products + col) * scale;
        vec weight = exponential(pad(score - largest, count - col, -INFINITY));
        sum += weight;
        put_weights(products, col, dtype,
                    drop_by(weight, row->line, row->first_key + col, &group, 1));
    }
    clear_hidden(row, products, dtype);
    float correction = exponential(splat(softmax->largest - largest))[0];
    *softmax = (sw_running_softmax){largest, softmax->sum * correction + sum_of(sum)};
    return correction;
}

static void softmax_backward(const sw_score_row *row, float log_sum, float out_dot,
                             float *gradients)
{
    float *products = row->products, scale = row->scale;
    int64_t count = row->visible_count;
    sw_dtype dtype = weight_type(row);
    dropout_group group;
    for (int64_t col = 0; col < count; col += LANES) {
        vec weight =
            exponential(pad(get(products + col) * scale - log_sum, count - col, -INFINITY));
        vec kept = drop(weight, row->line, row->first_key + col, &group);
        put_weights(products, col, dtype, kept);
        put_weights(gradients, col, dtype,
                    (kept * get(gradients + col) - weight * out_dot) * scale);
    }
    clear_hidden(row, products, dtype);
    clear_hidden(row, gradients, dtype);
}

static bool is_first_largest(const float *values, int64_t index, float largest)
{
    if (values[index] != largest) return false;
    for (int64_t i = 0; i < index; i++)
        if (values[i] == largest) return false;
    return true;
}

INLINE void store_errors(sw_dtype dtype, const sw_cross_entropy_args *args, int64_t row,
                         float inverse_sum)
{
    row_view powers = typed_row(&args->logits, SW_F32, row);
    row_view d_logits = typed_row(&args->d_logits, dtype, row);
    int64_t label = args->labels[row];
    float factor = args->factor;
    for (int64_t col = 0; col < powers.count; col += LANES) {
        vec error = load(powers, col) * inverse_sum;
        if (label >= col && label < col + LANES)
            error -= pad(splat(1), label - col + 1, 0) - pad(splat(1), label - col, 0);
        store(d_logits, col, error * factor);
    }
}

static void cross_entropy_rows(const void *arguments, int64_t first, int64_t end)
{
    const sw_cross_entropy_args *args = arguments;
    for (int64_t row = first; row < end; row++) {
        row_view logits = typed_row(&args->logits, SW_F32, row);
        const float *values = (const float *)logits.data;
        float *score = sw_matrix_rows(args->scores, row, 1).data;
        float largest = largest_in(logits), shortfall = largest - values[args->labels[row]];
        score[1] = is_first_largest(values, args->labels[row], largest) ? 1 : 0;
        vec sums = {0};
        for (int64_t col = 0; col < logits.count; col += LANES) {
            if (row + 1 < end) __builtin_prefetch(values + args->logits.stride + col, 0, 2);
            vec power =
                exponential(pad(load(logits, col) - largest, logits.count - col, -INFINITY));
            sums += power;
            store(logits, col, power);
        }
        float sum = sum_of(sums);
        score[0] = logf(sum) + shortfall;
        if (args->d_logits.data) WITH_TYPE(args->d_logits.dtype, store_errors, args, row, 1 / sum);
    }
}

#endif
