/* The innermost loop of a product: a patch of the result that stays in registers. */
#ifndef SW_NN_CPU_LOOPS_PATCH_H
#define SW_NN_CPU_LOOPS_PATCH_H

#include "nn/cpu/loops/vector.h"

enum {
    PATCH_ROWS = VECTOR_REGISTERS / 4,
    PATCH_VECTORS = 3,
    PATCH_COLS = PATCH_VECTORS * LANES,
    STEPS_PER_TURN = 4, /* each turn fetches a line */
    TURNS_PER_B_LINE = 4
};

/* Memory that is needed soon. The patch loop asks for a line of it now and then, so that it arrives
 * while the multipliers are busy. Asking for all at once would stall just as reading it would. */
typedef struct lookahead {
    uintptr_t next, row, row_end;
    int64_t stride_bytes, rows_left;
} lookahead;

INLINE lookahead lookahead_of(sw_matrix matrix)
{
    uintptr_t start = (uintptr_t)matrix.data;
    int64_t element_bytes = sw_element_bytes(matrix.dtype);
    return (lookahead){start, start, start + (uintptr_t)(matrix.cols * element_bytes),
                       matrix.stride * element_bytes, matrix.data ? matrix.rows : 0};
}

INLINE void fetch_line(lookahead *ahead)
{
    if (ahead->rows_left <= 0) return;
    __builtin_prefetch((const void *)ahead->next, 0, 2);
    ahead->next = (ahead->next | (SW_CACHE_LINE_BYTES - 1)) + 1;
    if (ahead->next < ahead->row_end) return;
    ahead->next = ahead->row += (uintptr_t)ahead->stride_bytes;
    ahead->row_end += (uintptr_t)ahead->stride_bytes;
    ahead->rows_left--;
}

/* to = a b + from. Strides count words. */
typedef struct patch {
    const float *a;
    int64_t a_stride; /* from row to row; packed panels of a transposed `a` need none */
    const float *b;   /* a panel */
    int64_t words;
    const float *from;
    float *to;
    int64_t from_stride, to_stride;
    lookahead result, next_a, next_b;
} patch;

INLINE void multiply_step(vec sums[PATCH_ROWS][PATCH_VECTORS], const float *a, int64_t a_row_stride,
                          const float *b, int vectors, bool pairs)
{
    vec across[PATCH_VECTORS];
    UNROLLED_FOR (int j = 0; j < vectors; j++) {
        across[j] = get(b + j * LANES);
        if (j * VECTOR_BYTES % SW_CACHE_LINE_BYTES == 0)
            __builtin_prefetch(b + j * LANES + 8 * PATCH_COLS);
    }
    UNROLLED_FOR (int i = 0; i < PATCH_ROWS; i++) {
        vec down = pairs ? broadcast(a + i * a_row_stride) : splat(a[i * a_row_stride]);
        UNROLLED_FOR (int j = 0; j < vectors; j++)
            sums[i][j] = pairs ? add_pair_products(down, across[j], sums[i][j])
                               : fmadd(down, across[j], sums[i][j]);
    }
}

INLINE void multiply_patch_as(patch *work, int vectors, bool pairs, int64_t a_row_stride,
                              int64_t a_depth_stride)
{
    vec sums[PATCH_ROWS][PATCH_VECTORS];
    UNROLLED_FOR (int i = 0; i < PATCH_ROWS; i++)
        UNROLLED_FOR (int j = 0; j < vectors; j++) sums[i][j] = splat(0);
    const float *a = work->a, *b = work->b;
    int64_t left = work->words;
#pragma GCC unroll 1
    for (unsigned turn = 0; left >= STEPS_PER_TURN; left -= STEPS_PER_TURN, turn++) {
        bool for_result = turn % 2 == 0 && work->result.rows_left > 0;
        fetch_line(turn % TURNS_PER_B_LINE == 1 ? &work->next_b
                   : for_result                 ? &work->result
                                                : &work->next_a);
        UNROLLED_FOR (int step = 0; step < STEPS_PER_TURN;
                      step++, a += a_depth_stride, b += PATCH_COLS)
            multiply_step(sums, a, a_row_stride, b, vectors, pairs);
    }
#pragma GCC unroll 1
    for (; left > 0; left--, a += a_depth_stride, b += PATCH_COLS)
        multiply_step(sums, a, a_row_stride, b, vectors, pairs);
    const float *from = work->from;
    float *to = work->to;
    int64_t from_stride = work->from_stride, to_stride = work->to_stride;
    UNROLLED_FOR (int i = 0; i < PATCH_ROWS; i++, from += from_stride, to += to_stride)
        UNROLLED_FOR (int j = 0; j < vectors; j++)
            put(to + j * LANES, sums[i][j] + get(from + j * LANES));
}

#endif
