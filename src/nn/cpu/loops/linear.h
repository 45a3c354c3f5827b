/* Loops that copy and add. */
#ifndef SW_NN_CPU_LOOPS_LINEAR_H
#define SW_NN_CPU_LOOPS_LINEAR_H

#include "nn/cpu/loops.h"
#include "nn/cpu/loops/vector.h"

#define PREFETCH_ROWS 8

/* The hardware doesn't foresee short rows that lie far apart, as a tile's do. */
INLINE void prefetch_row(const sw_matrix *matrix, int64_t row)
{
    if (row >= matrix->rows || matrix->stride == matrix->cols) return;
    row_view view = row_of(matrix, row);
    for (int64_t at = 0; at < view.count * sw_element_bytes(view.dtype); at += CACHE_LINE_BYTES)
        __builtin_prefetch(view.data + at);
}

INLINE void copy_row(row_view out, row_view in, row_view bias, bool accumulate)
{
    if (out.dtype == in.dtype && !bias.data && !accumulate) {
        memcpy(out.data, in.data, (size_t)(out.count * sw_element_bytes(out.dtype)));
        return;
    }
    for (int64_t col = 0; col < out.count; col += LANES) {
        vec x = load(in, col);
        if (bias.data) x += load(bias, col);
        if (accumulate) x += load(out, col);
        store(out, col, x);
    }
}

INLINE void convert_as(const sw_matrix *out, sw_dtype out_type, const sw_matrix *in,
                       sw_dtype in_type)
{
    int64_t rows = out->rows;
    for (int64_t row = 0; row < rows; row++) {
        row_view from = typed_row(in, in_type, row), to = typed_row(out, out_type, row);
        for (int64_t col = 0; col < to.count; col += LANES) store(to, col, load(from, col));
    }
}

/* For small blocks that are in the cache. */
static void convert_rows(const sw_matrix *out, const sw_matrix *in)
{
    if (in->dtype == SW_F32 && out->dtype == SW_BF16)
        convert_as(out, SW_BF16, in, SW_F32);
    else
        convert_as(out, out->dtype, in, in->dtype);
}

static void copy_rows(const void *arguments, int64_t first, int64_t end)
{
    const sw_copy_args *args = arguments;
    for (int64_t row = first; row < end; row++) {
        prefetch_row(&args->in, row + PREFETCH_ROWS);
        prefetch_row(&args->out, row + PREFETCH_ROWS);
        copy_row(row_of(&args->out, row), row_of(&args->in, row), row_of(&args->bias, 0),
                 args->accumulate);
    }
}

static void gather_rows(const void *arguments, int64_t first, int64_t end)
{
    const sw_lookup_args *args = arguments;
    for (int64_t row = first; row < end; row++)
        copy_row(row_of(&args->rows, row), row_of(&args->table, args->ids ? args->ids[row] : 0),
                 (row_view){0}, args->accumulate);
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

static void sum_columns(const void *arguments, int64_t first, int64_t end)
{
    const sw_column_sum_args *args = arguments;
    sw_matrix in = strip_of(args->in, first, end), out = strip_of(args->out, first, end);
    sw_matrix norm_input = strip_of(args->norm_input, first, end);
    vec sums[SW_STRIP_COLS / LANES] = {{0}};
    for (int64_t row = 0; row < in.rows; row++) {
        const float *stats = sw_matrix_rows(args->stats, row, 1).data;
        row_view values = row_of(&in, row), inputs = row_of(&norm_input, row);
        prefetch_row(&in, row + PREFETCH_ROWS);
        if (stats) prefetch_row(&norm_input, row + PREFETCH_ROWS);
        for (int64_t col = 0; col < in.cols; col += LANES) {
            vec x = load(values, col);
            sums[col / LANES] += stats ? x * ((load(inputs, col) - stats[0]) * stats[1]) : x;
        }
    }
    copy_row(row_of(&out, 0), floats((float *)sums, in.cols), (row_view){0}, args->accumulate);
}

static void scale_values(float *values, int64_t count, float factor)
{
    row_view row = floats(values, count);
    for (int64_t col = 0; col < count; col += LANES) store(row, col, load(row, col) * factor);
}

static void dot_rows(const sw_matrix *a, const sw_matrix *b, float *out)
{
    for (int64_t row = 0; row < a->rows; row++) {
        row_view left = row_of(a, row), right = row_of(b, row);
        vec sum = {0};
        prefetch_row(a, row + PREFETCH_ROWS);
        for (int64_t col = 0; col < left.count; col += LANES)
            sum = fmadd(load(left, col), load(right, col), sum);
        out[row] = sum_of(sum);
    }
}

#endif
