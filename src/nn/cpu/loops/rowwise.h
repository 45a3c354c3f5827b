/* Loops for activations, dropout, norms and rotation. */
#ifndef SW_NN_CPU_LOOPS_ROWWISE_H
#define SW_NN_CPU_LOOPS_ROWWISE_H

#include <math.h>

#include "nn/cpu/loops.h"
#include "nn/cpu/loops/functions.h"
#include "nn/cpu/loops/sums.h"

/* Defines the sw_range_fn `name`, which calls body(type, args, first, end). */
#define TYPED_LOOP(name, body, args_type, typed_member)                                            \
    static void name(const void *arguments, int64_t first, int64_t end)                            \
    {                                                                                              \
        const args_type *args = arguments;                                                         \
        WITH_TYPE(args->typed_member.dtype, body, args, first, end);                               \
    }

INLINE vec activate(sw_activation function, vec x, vec *slope)
{
    if (function == SW_RELU) {
        *slope = choose(x > 0.0F, splat(1), splat(0));
        return choose(x < 0.0F, splat(0), x);
    }
    if (function == SW_TANH) {
        vec value = hyperbolic_tangent(x);
        *slope = 1.0F - value * value;
        return value;
    }
    vec gate, gate_slope;
    if (function == SW_GELU) {
        gate = normal_cdf(x, &gate_slope);
    } else if (function == SW_SILU) {
        gate = sigmoid(x);
        gate_slope = gate * (1.0F - gate);
    } else { /* (1 + tanh(u)) / 2 is sigmoid(2 u) */
        const float linear = 1.5957691216F, cubic = 0.044715F * 1.5957691216F;
        gate = sigmoid(x * fmadd(x * x, splat(cubic), splat(linear)));
        gate_slope = gate * (1.0F - gate) * fmadd(x * x, splat(3 * cubic), splat(linear));
    }
    *slope = fmadd(x, gate_slope, gate);
    return x * gate;
}

INLINE void activate_row(sw_activation function, sw_dtype dtype, const sw_activation_args *args,
                         int64_t row)
{
    row_view in = typed_row(&args->in, dtype, row);
    row_view out = as_long_as(in, optional_row(&args->out, dtype, row));
    row_view gradient = as_long_as(in, optional_row(&args->gradient, dtype, row));
    row_view factors = as_long_as(in, optional_row(&args->factor, dtype, row));
    row_view d_factor = as_long_as(in, optional_row(&args->d_factor, dtype, row));
    FOR_EACH_VECTOR(col, in.count, {
        vec slope, value = activate(function, stream(in, col), &slope);
        vec factor = factors.data ? stream(factors, col) : splat(1);
        if (out.data) emit(out, col, value * factor);
        if (gradient.data) {
            vec d_out = stream(gradient, col);
            store(gradient, col, d_out * factor * slope);
            if (d_factor.data) emit(d_factor, col, d_out * value);
        }
    });
}

/* The functions of large layers each get a loop of their own. */
INLINE void activate_as(sw_dtype dtype, const sw_activation_args *args, int64_t first, int64_t end)
{
    for (int64_t row = first; row < end; row++) {
        switch (args->function) {
        case SW_GELU: activate_row(SW_GELU, dtype, args, row); break;
        case SW_GELU_TANH: activate_row(SW_GELU_TANH, dtype, args, row); break;
        case SW_SILU: activate_row(SW_SILU, dtype, args, row); break;
        default: activate_row(args->function == SW_RELU ? SW_RELU : SW_TANH, dtype, args, row);
        }
    }
}

TYPED_LOOP(activation_rows, activate_as, sw_activation_args, in)

INLINE void drop_row(row_view out, row_view in, row_view residual, const sw_dropout_line *line)
{
    dropout_group group;
    for (int64_t col = 0; col < in.count; col += LANES) {
        vec x = drop(stream(in, col), line, col, &group);
        emit(out, col, residual.data ? x + stream(residual, col) : x);
    }
}

INLINE void drop_as(sw_dtype dtype, const sw_dropout_args *args, int64_t first, int64_t end)
{
    sw_dropout_line line = {0};
    for (int64_t row = first; row < end; row++) {
        sw_dropout_seek(&line, &args->dropout, row, 0, 1);
        drop_row(typed_row(&args->out, dtype, row), typed_row(&args->in, dtype, row),
                 optional_row(&args->residual, dtype, row), &line);
    }
}

TYPED_LOOP(dropout_rows, drop_as, sw_dropout_args, in)

INLINE float mean_of(row_view row)
{
    row_sum sum = {0};
    FOR_EACH_PART(part, col, row.count, sum.parts[part] += stream(row, col));
    return total_of(sum) / (float)row.count;
}

/* A pass of its own, since the mean of squares less the squared mean would cancel. */
INLINE float variance_of(row_view row, float mean)
{
    row_sum squares = {0};
    FOR_EACH_PART(part, col, row.count, {
        vec centred = pad(stream(row, col) - mean, row.count - col, 0);
        squares.parts[part] = fmadd(centred, centred, squares.parts[part]);
    });
    return total_of(squares) / (float)row.count;
}

INLINE void norm_as(sw_dtype dtype, const sw_norm_args *args, int64_t first, int64_t end)
{
    float offset = args->weight_offset;
    sw_dropout_line line = {0};
    for (int64_t row = first; row < end; row++) {
        row_view sum = typed_row(args->sum.data ? &args->sum : &args->in, dtype, row);
        row_view out = as_long_as(sum, typed_row(&args->out, dtype, row));
        row_view weight = as_long_as(sum, typed_row(&args->weight, dtype, 0));
        row_view bias = as_long_as(sum, optional_row(&args->bias, dtype, 0));
        sw_dropout_seek(&line, &args->dropout, row, 0, 1);
        if (args->sum.data)
            drop_row(sum, typed_row(&args->in, dtype, row),
                     optional_row(&args->residual, dtype, row), &line);
        float *stats = sw_matrix_rows(args->stats, row, 1).data;
        float mean = stats[0] = args->rms ? 0 : mean_of(sum);
        float scale = stats[1] = 1 / sqrtf(variance_of(sum, mean) + args->epsilon);
        FOR_EACH_VECTOR(col, sum.count, {
            vec unit = (load(sum, col) - mean) * scale;
            emit(out, col,
                 fmadd(unit, load(weight, col) + offset, bias.data ? load(bias, col) : splat(0)));
        });
    }
}

TYPED_LOOP(norm_rows, norm_as, sw_norm_args, in)

INLINE void norm_backward_as(sw_dtype dtype, const sw_norm_backward_args *args, int64_t first,
                             int64_t end)
{
    float offset = args->weight_offset;
    bool accumulate = args->accumulate;
    sw_dropout_line line = {0};
    dropout_group group;
    for (int64_t row = first; row < end; row++) {
        row_view sum = typed_row(&args->sum, dtype, row);
        row_view weight = as_long_as(sum, typed_row(&args->weight, dtype, 0));
        row_view d_out = as_long_as(sum, typed_row(&args->d_out, dtype, row));
        row_view d_sum = as_long_as(sum, typed_row(&args->d_sum, dtype, row));
        row_view d_in = as_long_as(sum, optional_row(&args->d_in, dtype, row));
        const float *stats = sw_matrix_rows(args->stats, row, 1).data;
        float mean = stats[0], scale = stats[1];
        row_sum shifts = {0}, tilts = {0};
        FOR_EACH_PART(part, col, sum.count, {
            vec d_unit = stream(d_out, col) * (load(weight, col) + offset);
            shifts.parts[part] += d_unit;
            tilts.parts[part] = fmadd(d_unit, (stream(sum, col) - mean) * scale, tilts.parts[part]);
        });
        float shift = args->rms ? 0 : total_of(shifts) / (float)sum.count;
        float tilt = total_of(tilts) / (float)sum.count;
        sw_dropout_seek(&line, &args->dropout, row, 0, 1);
        FOR_EACH_VECTOR(col, sum.count, {
            vec unit = (load(sum, col) - mean) * scale;
            vec gradient =
                (load(d_out, col) * (load(weight, col) + offset) - shift - unit * tilt) * scale;
            if (accumulate) gradient += load(d_sum, col);
            emit(d_sum, col, gradient);
            if (d_in.data) emit(d_in, col, drop(gradient, &line, col, &group));
        });
    }
}

TYPED_LOOP(norm_backward_rows, norm_backward_as, sw_norm_backward_args, sum)

INLINE row_view piece_of(row_view row, int64_t first, int64_t count)
{
    return (row_view){row.data + first * sw_element_bytes(row.dtype), row.dtype, count,
                      row.ahead_bytes};
}

INLINE void rotate_as(sw_dtype dtype, const sw_rotate_args *args, int64_t first, int64_t end)
{
    int64_t half = args->table.cols / 2;
    float sign = args->inverse ? -1 : 1;
    for (int64_t row = first; row < end; row++) {
        row_view values = typed_row(&args->values, dtype, row);
        row_view table = typed_row(&args->table, SW_F32, row);
        row_view cosines = piece_of(table, 0, half), sines = piece_of(table, half, half);
        for (int64_t head = 0; head < values.count; head += args->head_width) {
            row_view xs = piece_of(values, head, half), ys = piece_of(values, head + half, half);
            for (int64_t i = 0; i < half; i += LANES) {
                vec cosine = load(cosines, i), sine = load(sines, i) * sign;
                vec x = stream(xs, i), y = stream(ys, i);
                store(xs, i, fmadd(x, cosine, -y * sine));
                store(ys, i, fmadd(y, cosine, x * sine));
            }
        }
    }
}

TYPED_LOOP(rotate_rows, rotate_as, sw_rotate_args, values)

#endif
