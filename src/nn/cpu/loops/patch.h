/* The innermost loop of a product: a patch of the result that stays in registers. */
#ifndef SW_NN_CPU_LOOPS_PATCH_H
#define SW_NN_CPU_LOOPS_PATCH_H

#include "nn/cpu/loops/blocks.h"

enum {
    PATCH_ROWS = VECTOR_REGISTERS / 4,
    PATCH_VECTORS = 3,
    PATCH_COLS = PATCH_VECTORS * LANES,
    STEPS_PER_TURN = 4, /* each turn fetches a line */
    TURNS_PER_B_LINE = 4
};

/* to = from + a b, a term at a time. Strides count words. */
typedef struct patch {
    const float *a;
    int64_t a_stride; /* from row to row; packed panels of a transposed `a` need none */
    const float *b;   /* a panel */
    int64_t words;
    int64_t count; /* of patches, one below the other */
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
        /* With AVX2 the hardware keeps up by itself, and asking takes the place of a load. */
        if (VECTOR_BYTES != 32 && j * VECTOR_BYTES % SW_CACHE_LINE_BYTES == 0)
            __builtin_prefetch(b + j * LANES + 8 * PATCH_COLS);
    }
    UNROLLED_FOR (int i = 0; i < PATCH_ROWS; i++) {
        vec down = pairs ? broadcast(a + i * a_row_stride) : splat(a[i * a_row_stride]);
        UNROLLED_FOR (int j = 0; j < vectors; j++)
            sums[i][j] = pairs ? add_pair_products(down, across[j], sums[i][j])
                               : fmadd(down, across[j], sums[i][j]);
    }
}

INLINE void multiply_patch_as(patch *work, int64_t row, int vectors, bool pairs,
                              int64_t a_row_stride, int64_t a_depth_stride)
{
    vec sums[PATCH_ROWS][PATCH_VECTORS];
    const float *from = work->from + row * work->from_stride;
    UNROLLED_FOR (int i = 0; i < PATCH_ROWS; i++, from += work->from_stride)
        UNROLLED_FOR (int j = 0; j < vectors; j++) sums[i][j] = get(from + j * LANES);
    const float *a = work->a + row * work->a_stride, *b = work->b;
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
    float *to = work->to + row * work->to_stride;
    int64_t to_stride = work->to_stride;
    UNROLLED_FOR (int i = 0; i < PATCH_ROWS; i++, to += to_stride)
        UNROLLED_FOR (int j = 0; j < vectors; j++) put(to + j * LANES, sums[i][j]);
}

#endif
