/* Loops that copy and add. */
#ifndef SW_NN_CPU_LOOPS_LINEAR_H
#define SW_NN_CPU_LOOPS_LINEAR_H

#include "nn/cpu/loops.h"
#include "nn/cpu/loops/sums.h"

#define PREFETCH_ROWS 8

/* The hardware doesn't foresee short rows that lie far apart, as a tile's do. */
INLINE void prefetch_row(const sw_matrix *matrix, int64_t row)
{
    if (row >= matrix->rows || matrix->stride == matrix->cols) return;
    row_view view = row_of(matrix, row);
    for (int64_t at = 0; at < view.count * sw_element_bytes(view.dtype); at += SW_CACHE_LINE_BYTES)
        __builtin_prefetch(view.data + at);
}

INLINE void copy_scaled_row(row_view out, row_view in, float scale, row_view bias, bool accumulate)
{
    if (out.dtype == in.dtype && scale == 0 && !bias.data && !accumulate) {
        memcpy(out.data, in.data, (size_t)(out.count * sw_element_bytes(out.dtype)));
        return;
    }
    for (int64_t col = 0; col < out.count; col += LANES) {
        vec x = load(in, col);
        if (scale != 0) x *= scale;
        if (bias.data) x += load(bias, col);
        if (accumulate) x += load(out, col);
        store(out, col, x);
    }
}

INLINE void copy_row(row_view out, row_view in, row_view bias, bool accumulate)
{
    copy_scaled_row(out, in, 0, bias, accumulate);
}

static void copy_rows(const void *arguments, int64_t first, int64_t end)
{
    const sw_copy_args *args = arguments;
    for (int64_t row = first; row < end; row++) {
        prefetch_row(&args->in, row + PREFETCH_ROWS);
        prefetch_row(&args->out, row + PREFETCH_ROWS);
        copy_scaled_row(row_of(&args->out, row), row_of(&args->in, row), args->scale,
                        row_of(&args->bias, 0), args->accumulate);
    }
}

static void gather_rows(const void *arguments, int64_t first, int64_t end)
{
    const sw_lookup_args *args = arguments;
    for (int64_t row = first; row < end; row++)
        copy_row(row_of(&args->rows, row), row_of(&args->table, args->ids ? args->ids[row] : 0),
                 (row_view){0}, args->accumulate);
}

static void mean_samples(const void *arguments, int64_t first, int64_t end)
{
    const sw_mean_rows_args *args = arguments;
    for (int64_t sample = first; sample < end; sample++) {
        int64_t top = args->offsets[sample], bottom = args->offsets[sample + 1];
        float count = (float)(bottom - top);
        row_view mean = row_of(&args->means, sample);
        for (int64_t col = 0; col < mean.count; col += LANES) {
            vec value = args->backward ? load(mean, col) / count : splat(0);
            for (int64_t row = top; row < bottom; row++) {
                row_view view = row_of(&args->rows, row);
                if (args->backward)
                    store(view, col, args->accumulate ? load(view, col) + value : value);
                else
                    value += load(view, col);
            }
            if (!args->backward) store(mean, col, value / count);
        }
    }
}

INLINE sw_matrix strip_of(sw_matrix matrix, int64_t first, int64_t end)
{
    return sw_matrix_block(matrix, 0, first, matrix.rows, end - first);
}

static void scatter_add_columns(const void *arguments, int64_t first, int64_t end)
{
    const sw_lookup_args *args = arguments;
    sw_matrix table = strip_of(args->table, first, end), rows = strip_of(args->rows, first, end);
    for (int64_t row = 0; row < rows.rows; row++) {
        int64_t id = args->ids ? args->ids[row] : 0;
        if (id != args->skipped_id)
            copy_row(row_of(&table, id), row_of(&rows, row), (row_view){0}, true);
    }
}

INLINE void sum_strip(sw_dtype dtype, const sw_column_sum_args *args, int64_t first, int64_t width,
                      bool normalises)
{
    sw_matrix in = sw_matrix_cols(args->in, first, width);
    sw_matrix norm_input = sw_matrix_cols(args->norm_input, first, width);
    vec sums[SW_STRIP_COLS / LANES] = {{0}};
    for (int64_t row = 0; row < in.rows; row++) {
        const float *stats = sw_matrix_rows(args->stats, row, 1).data;
        row_view values = typed_row(&in, dtype, row);
        row_view inputs = normalises ? typed_row(&norm_input, dtype, row) : values;
        values.ahead_bytes *= PREFETCH_ROWS / FETCH_AHEAD_ROWS;
        inputs.ahead_bytes *= PREFETCH_ROWS / FETCH_AHEAD_ROWS;
        for (int64_t col = 0; col < width; col += LANES) {
            vec x = stream(values, col);
            sums[col / LANES] += normalises ? x * ((stream(inputs, col) - stats[0]) * stats[1]) : x;
        }
    }
    sw_matrix out = sw_matrix_cols(args->out, first, width);
    copy_row(row_of(&out, 0), floats((float *)sums, width), (row_view){0}, args->accumulate);
}

static void sum_columns(const void *arguments, int64_t first, int64_t end)
{
    const sw_column_sum_args *args = arguments;
    if (args->stats.data)
        WITH_TYPE(args->in.dtype, sum_strip, args, first, end - first, true);
    else
        WITH_TYPE(args->in.dtype, sum_strip, args, first, end - first, false);
}

static void scale_values(float *values, int64_t count, float factor)
{
    row_view row = floats(values, count);
    FOR_EACH_VECTOR(col, count, store(row, col, load(row, col) * factor));
}

INLINE void dot_rows_as(sw_dtype dtype, const sw_matrix *a, const sw_matrix *b, float *out)
{
    for (int64_t row = 0; row < a->rows; row++) {
        row_view left = typed_row(a, dtype, row),
                 right = as_long_as(left, typed_row(b, dtype, row));
        row_sum sum = {0};
        prefetch_row(a, row + PREFETCH_ROWS);
        FOR_EACH_PART(part, col, left.count,
                      sum.parts[part] = fmadd(load(left, col), load(right, col), sum.parts[part]));
        out[row] = total_of(sum);
    }
}

static void dot_rows(const sw_matrix *a, const sw_matrix *b, float *out)
{
    WITH_TYPE(a->dtype, dot_rows_as, a, b, out);
}

#endif
