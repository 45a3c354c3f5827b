/* The product of one row and a matrix, as in continuing a text. Each element of `b` is used once,
 * so it is read where it lies and not packed. */
#ifndef SW_NN_CPU_LOOPS_ONE_ROW_H
#define SW_NN_CPU_LOOPS_ONE_ROW_H

#include "base/numbers.h"
#include "nn/cpu/loops/linear.h"

/* Each lane takes a row of `b`, so that its terms are added in the order of any other product. */
INLINE void chain_with_rows(const sw_matmul_args *args, int64_t first, int64_t end, float *sums)
{
    const float *a = args->a.data;
    for (int64_t top = first; top < end; top += LANES, sums += LANES) {
        row_view rows[LANES];
        for (int i = 0; i < LANES; i++) {
            rows[i] = typed_row(&args->b, SW_F32, sw_min(top + i, end - 1));
            rows[i].ahead_bytes *= LANES / FETCH_AHEAD_ROWS;
        }
        vec sum = get(sums), square[LANES];
        int64_t at = 0;
        for (; at + LANES <= args->a.cols; at += LANES) {
            UNROLLED_FOR (int i = 0; i < LANES; i++) {
                fetch_ahead(rows[i], at);
                square[i] = get((const float *)rows[i].data + at);
            }
            transpose(square);
            UNROLLED_FOR (int i = 0; i < LANES; i++) sum = fmadd(splat(a[at + i]), square[i], sum);
        }
        for (; at < args->a.cols; at++) {
            float column[LANES];
            for (int i = 0; i < LANES; i++) column[i] = ((const float *)rows[i].data)[at];
            sum = fmadd(splat(a[at]), get(column), sum);
        }
        put(sums, sum);
    }
}

/* Faster, for the 16-bit types, in an order of its own. */
INLINE void dot_with_rows(sw_dtype dtype, const sw_matmul_args *args, int64_t first, int64_t end,
                          float *sums)
{
    row_view a = typed_row(&args->a, dtype, 0);
    for (int64_t index = first; index < end; index++) {
        row_view b = as_long_as(a, typed_row(&args->b, dtype, index));
        row_sum sum = {0};
        FOR_EACH_PART(part, at, a.count,
                      sum.parts[part] = fmadd(load(a, at), stream(b, at), sum.parts[part]));
        sums[index - first] += total_of(sum);
    }
}

INLINE void mix_rows(sw_dtype dtype, const sw_matmul_args *args, int64_t first, int64_t end,
                     float *sums)
{
    row_view a = typed_row(&args->a, dtype, 0);
    sw_matrix strip = strip_of(args->b, first, end);
    float factors[LANES];
    for (int64_t at = 0; at < a.count; at++) {
        if (at % LANES == 0) put(factors, load(a, at));
        row_view b = typed_row(&strip, dtype, at);
        b.ahead_bytes *= PREFETCH_ROWS / FETCH_AHEAD_ROWS;
        vec factor = splat(factors[at % LANES]);
        for (int64_t col = 0; col < b.count; col += LANES)
            put(sums + col, fmadd(factor, stream(b, col), get(sums + col)));
    }
}

static void multiply_one_row(const void *arguments, int64_t first, int64_t end)
{
    const sw_matmul_args *args = arguments;
    _Alignas(VECTOR_BYTES) float sums[SW_STRIP_COLS] = {0};
    sw_matrix out = strip_of(args->out, first, end);
    sw_matrix from = args->accumulate ? out : strip_of(args->bias, first, end);
    sw_matrix row = sw_matrix_dense(sums, SW_F32, 1, end - first);
    if (from.data) copy_rows(&(sw_copy_args){.in = from, .out = row}, 0, 1);
    if (!args->transpose_b)
        WITH_TYPE(args->b.dtype, mix_rows, args, first, end, sums);
    else if (args->b.dtype == SW_F32)
        chain_with_rows(args, first, end, sums);
    else if (args->b.dtype == SW_BF16)
        dot_with_rows(SW_BF16, args, first, end, sums);
    else
        dot_with_rows(SW_F16, args, first, end, sums);
    copy_rows(&(sw_copy_args){.in = row, .out = out}, 0, 1);
}

#endif
