/* Loops for activations, dropout and norms. */
#ifndef SW_NN_CPU_LOOPS_ROWWISE_H
#define SW_NN_CPU_LOOPS_ROWWISE_H

#include <math.h>

#include "nn/cpu/loops.h"
#include "nn/cpu/loops/functions.h"

INLINE vec activate(sw_activation function, vec x, vec *slope)
{
    if (function == SW_RELU) {
        *slope = choose(x > 0.0F, splat(1), splat(0));
        return choose(x < 0.0F, splat(0), x);
    }
    vec density, cdf = normal_cdf(x, &density);
    *slope = fmadd(x, density, cdf);
    return x * cdf;
}

static void activation_rows(const void *arguments, int64_t first, int64_t end)
{
    const sw_activation_args *args = arguments;
    for (int64_t row = first; row < end; row++) {
        row_view in = row_of(&args->in, row), out = row_of(&args->out, row);
        row_view gradient = row_of(&args->gradient, row);
        for (int64_t col = 0; col < in.count; col += LANES) {
            vec slope, value = activate(args->function, load(in, col), &slope);
            if (out.data) store(out, col, value);
            if (gradient.data) store(gradient, col, load(gradient, col) * slope);
        }
    }
}

static void dropout_rows(const void *arguments, int64_t first, int64_t end)
{
    const sw_dropout_args *args = arguments;
    dropout_group group;
    for (int64_t row = first; row < end; row++) {
        row_view in = row_of(&args->in, row), out = row_of(&args->out, row);
        sw_dropout_line line = sw_dropout_line_at(&args->dropout, row, 0, 1);
        for (int64_t col = 0; col < in.count; col += LANES)
            store(out, col, drop(load(in, col), &line, col, &group));
    }
}

/* In two passes, since the mean of squares less the squared mean would cancel. */
INLINE void measure_row(row_view row, float epsilon, float stats[2])
{
    vec total = {0}, squares = {0};
    for (int64_t col = 0; col < row.count; col += LANES) total += load(row, col);
    float mean = sum_of(total) / (float)row.count;
    for (int64_t col = 0; col < row.count; col += LANES) {
        vec centred = pad(load(row, col) - mean, row.count - col, 0);
        squares = fmadd(centred, centred, squares);
    }
    stats[0] = mean;
    stats[1] = 1 / sqrtf(sum_of(squares) / (float)row.count + epsilon);
}

static void norm_rows(const void *arguments, int64_t first, int64_t end)
{
    const sw_norm_args *args = arguments;
    row_view weight = row_of(&args->weight, 0), bias = row_of(&args->bias, 0);
    dropout_group group;
    for (int64_t row = first; row < end; row++) {
        row_view in = row_of(&args->in, row), residual = row_of(&args->residual, row);
        row_view sum = row_of(&args->sum, row), out = row_of(&args->out, row);
        sw_dropout_line line = sw_dropout_line_at(&args->dropout, row, 0, 1);
        for (int64_t col = 0; col < in.count; col += LANES) {
            vec x = drop(load(in, col), &line, col, &group);
            store(sum, col, residual.data ? x + load(residual, col) : x);
        }
        float *stats = sw_matrix_rows(args->stats, row, 1).data;
        measure_row(sum, args->epsilon, stats);
        for (int64_t col = 0; col < in.count; col += LANES) {
            vec unit = (load(sum, col) - stats[0]) * stats[1];
            store(out, col, fmadd(unit, load(weight, col), load(bias, col)));
        }
    }
}

static void norm_backward_rows(const void *arguments, int64_t first, int64_t end)
{
    const sw_norm_backward_args *args = arguments;
    row_view weight = row_of(&args->weight, 0);
    dropout_group group;
    for (int64_t row = first; row < end; row++) {
        row_view d_out = row_of(&args->d_out, row), sum = row_of(&args->sum, row);
        row_view d_in = row_of(&args->d_in, row), d_residual = row_of(&args->d_residual, row);
        const float *stats = sw_matrix_rows(args->stats, row, 1).data;
        float mean = stats[0], scale = stats[1];
        vec shifts = {0}, tilts = {0};
        for (int64_t col = 0; col < sum.count; col += LANES) {
            vec d_unit = load(d_out, col) * load(weight, col);
            shifts += d_unit;
            tilts = fmadd(d_unit, (load(sum, col) - mean) * scale, tilts);
        }
        float shift = sum_of(shifts) / (float)sum.count, tilt = sum_of(tilts) / (float)sum.count;
        sw_dropout_line line = sw_dropout_line_at(&args->dropout, row, 0, 1);
        for (int64_t col = 0; col < sum.count; col += LANES) {
            vec unit = (load(sum, col) - mean) * scale;
            vec d_sum = (load(d_out, col) * load(weight, col) - shift - unit * tilt) * scale;
            if (d_residual.data) store(d_residual, col, d_sum);
            store(d_in, col, drop(d_sum, &line, col, &group));
        }
    }
}

#endif
