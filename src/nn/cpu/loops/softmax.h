/* Loops for the softmax in attention and in cross-entropy. */
#ifndef SW_NN_CPU_LOOPS_SOFTMAX_H
#define SW_NN_CPU_LOOPS_SOFTMAX_H

#include <math.h>

#include "nn/cpu/loops.h"
#include "nn/cpu/loops/functions.h"

INLINE float largest_in(row_view row)
{
    vec largest = splat(-INFINITY);
    for (int64_t col = 0; col < row.count; col += LANES)
        largest = larger(largest, pad(load(row, col), row.count - col, -INFINITY));
    return largest_of(largest);
}

static float softmax_step(const sw_score_row *row, sw_running_softmax *softmax)
{
    row_view products = floats(row->products, row->key_count);
    float largest = largest_in(products) * row->scale;
    if (softmax->largest > largest) largest = softmax->largest;
    dropout_group group;
    vec sum = {0};
    for (int64_t col = 0; col < products.count; col += LANES) {
        vec score = load(products, col) * row->scale;
        vec weight = exponential(pad(score - largest, products.count - col, -INFINITY));
        sum += weight;
        store(products, col, drop(weight, row->line, row->first_key + col, &group));
    }
    float correction = exponential(splat(softmax->largest - largest))[0];
    *softmax = (sw_running_softmax){largest, softmax->sum * correction + sum_of(sum)};
    return correction;
}

static void softmax_backward(const sw_score_row *row, float log_sum, float out_dot,
                             float *gradients)
{
    row_view products = floats(row->products, row->key_count);
    row_view gradient = floats(gradients, row->key_count);
    dropout_group group;
    for (int64_t col = 0; col < products.count; col += LANES) {
        vec weight = exponential(load(products, col) * row->scale - log_sum);
        vec kept = drop(weight, row->line, row->first_key + col, &group);
        store(products, col, kept);
        store(gradient, col, (kept * load(gradient, col) - weight * out_dot) * row->scale);
    }
}

static bool is_first_largest(const float *values, int64_t index, float largest)
{
    if (values[index] != largest) return false;
    for (int64_t i = 0; i < index; i++)
        if (values[i] == largest) return false;
    return true;
}

static void cross_entropy_rows(const void *arguments, int64_t first, int64_t end)
{
    const sw_cross_entropy_args *args = arguments;
    for (int64_t row = first; row < end; row++) {
        float *values = sw_matrix_rows(args->logits, row, 1).data;
        row_view logits = floats(values, args->logits.cols);
        int64_t label = args->labels[row];
        float largest = largest_in(logits);
        vec sums = {0};
        for (int64_t col = 0; col < logits.count; col += LANES)
            sums += exponential(pad(load(logits, col) - largest, logits.count - col, -INFINITY));
        float sum = sum_of(sums), inverse = 1 / sum;
        float *score = sw_matrix_rows(args->scores, row, 1).data;
        score[0] = logf(sum) + (largest - values[label]);
        score[1] = is_first_largest(values, label, largest) ? 1 : 0;

        row_view d_logits = row_of(&args->d_logits, row);
        for (int64_t col = 0; d_logits.data && col < logits.count; col += LANES) {
            vec error = exponential(load(logits, col) - largest) * inverse;
            if (label >= col && label < col + LANES) error[label - col] -= 1;
            store(d_logits, col, error * args->factor);
        }
    }
}

#endif
