/* Loops for the softmax in attention and in cross-entropy. */
#ifndef SW_NN_CPU_LOOPS_SOFTMAX_H
#define SW_NN_CPU_LOOPS_SOFTMAX_H

#include <math.h>

#include "base/maths.h"
#include "base/numbers.h"
#include "nn/cpu/loops.h"
#include "nn/cpu/loops/functions.h"
#include "nn/cpu/loops/sums.h"

INLINE float largest_in(row_view row)
{
    row_maximum top = maximum_from(-INFINITY);
    FOR_EACH_PART(part, col, row.count,
                  raise_to(&top, part, pad(load(row, col), row.count - col, -INFINITY)));
    return maximum_of(top);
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

/* A tile of keys is one of dropout's groups. Returns the threshold. */
INLINE uint32_t draw_tile(const sw_score_row *row, dropout_group *group)
{
    if (row->line->threshold) draw_group(row->line, row->first_key / SW_DROPOUT_GROUP, group);
    return row->line->threshold;
}

/* A tile's rows have room for whole vectors, which spares the loops a tail. */
static float softmax_step(const sw_score_row *row, sw_running_softmax *softmax)
{
    float *products = row->products, scale = row->scale;
    int64_t count = row->visible_count;
    sw_dtype dtype = weight_type(row);
    row_maximum top = maximum_from(-INFINITY);
    row_sum sum = {0};
    FOR_EACH_PART(part, col, count,
                  raise_to(&top, part, pad(get(products + col), count - col, -INFINITY)));
    float largest = maximum_of(top) * scale;
    if (softmax->largest > largest) largest = softmax->largest;
    dropout_group group;
    uint32_t threshold = draw_tile(row, &group);
    FOR_EACH_PART(part, col, count, {
        vec score = get(products + col) * scale;
        vec weight = exponential(pad(score - largest, count - col, -INFINITY));
        sum.parts[part] += weight;
        put_weights(products, col, dtype, drop_in_group(weight, &group, col, threshold, 1));
    });
    clear_hidden(row, products, dtype);
    float correction = exponential(splat(softmax->largest - largest))[0];
    *softmax = (sw_running_softmax){largest, softmax->sum * correction + total_of(sum)};
    return correction;
}

static void softmax_backward(const sw_score_row *row, float log_sum, float out_dot,
                             float *gradients)
{
    float *products = row->products, scale = row->scale;
    int64_t count = row->visible_count;
    sw_dtype dtype = weight_type(row);
    dropout_group group;
    uint32_t threshold = draw_tile(row, &group);
    float kept_scale = row->line->scale;
    FOR_EACH_VECTOR(col, count, {
        vec weight =
            exponential(pad(get(products + col) * scale - log_sum, count - col, -INFINITY));
        vec kept = drop_in_group(weight, &group, col, threshold, kept_scale);
        put_weights(products, col, dtype, kept);
        vec gradient = (kept * get(gradients + col) - weight * out_dot) * scale;
        put_weights(gradients, col, dtype, pad(gradient, count - col, 0));
    });
    clear_hidden(row, products, dtype);
    clear_hidden(row, gradients, dtype);
}

/* Each lane's column, negated, so that the first column is the largest. */
INLINE vec negated_columns(int64_t col)
{
    static const float lanes[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    return -(get(lanes) + (float)col);
}

INLINE void store_errors(sw_dtype dtype, const sw_cross_entropy_args *args, int64_t row,
                         float inverse_sum)
{
    row_view powers = typed_row(&args->logits, SW_F32, row);
    row_view d_logits = as_long_as(powers, typed_row(&args->d_logits, dtype, row));
    int64_t label = args->labels[row];
    float factor = args->factor;
    FOR_EACH_VECTOR(col, powers.count, {
        vec error = load(powers, col) * inverse_sum;
        if (label >= col && label < col + LANES)
            error -= pad(splat(1), label - col + 1, 0) - pad(splat(1), label - col, 0);
        store(d_logits, col, error * factor);
    });
}

static void cross_entropy_rows(const void *arguments, int64_t first, int64_t end)
{
    const sw_cross_entropy_args *args = arguments;
    for (int64_t row = first; row < end; row++) {
        row_view logits = typed_row(&args->logits, SW_F32, row);
        const float *values = (const float *)logits.data;
        float *score = sw_matrix_rows(args->scores, row, 1).data;
        float largest = largest_in(logits), shortfall = largest - values[args->labels[row]];
        const float *next = row + 1 < end ? values + args->logits.stride : values;
        row_sum sums = {0};
        vec best = negated_columns(logits.count - 1);
        FOR_EACH_PART(part, col, logits.count, {
            if (part == 0) __builtin_prefetch(next + col, 0, 2);
            vec shifted = pad(load(logits, col) - largest, logits.count - col, -INFINITY);
            vec power = exponential(shifted);
            best = larger(best, choose(shifted == 0.0F, negated_columns(col), best));
            sums.parts[part] += power;
            store(logits, col, power);
        });
        float sum = total_of(sums);
        score[0] = (float)sw_log(sum) + shortfall;
        score[1] = -largest_of(best);
        if (args->d_logits.data) WITH_TYPE(args->d_logits.dtype, store_errors, args, row, 1 / sum);
    }
}

#endif
