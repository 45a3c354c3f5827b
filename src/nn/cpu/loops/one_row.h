/* The product of one row and a matrix, as in continuing a text. Each element of `b` is used once,
 * so it is read where it lies and not packed. */
#ifndef SW_NN_CPU_LOOPS_ONE_ROW_H
#define SW_NN_CPU_LOOPS_ONE_ROW_H

#include "nn/cpu/loops/linear.h"

INLINE void dot_with_rows(sw_dtype dtype, const sw_matmul_args *args, int64_t first, int64_t end,
                          float *sums)
{
    row_view a = typed_row(&args->a, dtype, 0);
    for (int64_t index = first; index < end; index++) {
        row_view b = typed_row(&args->b, dtype, index);
        vec even = {0}, odd = {0};
        int64_t at = 0;
        for (; at + LANES < a.count; at += 2 * LANES) {
            even = fmadd(load(a, at), stream(b, at), even);
            odd = fmadd(load(a, at + LANES), stream(b, at + LANES), odd);
        }
        if (at < a.count) even = fmadd(load(a, at), stream(b, at), even);
        sums[index - first] = sum_of(even + odd);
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
    if (args->transpose_b)
        WITH_TYPE(args->b.dtype, dot_with_rows, args, first, end, sums);
    else
        WITH_TYPE(args->b.dtype, mix_rows, args, first, end, sums);
    sw_copy_args copy = {.in = sw_matrix_dense(sums, SW_F32, 1, end - first),
                         .out = strip_of(args->out, first, end),
                         .bias = strip_of(args->bias, first, end),
                         .accumulate = args->accumulate};
    copy_rows(&copy, 0, 1);
}

#endif
