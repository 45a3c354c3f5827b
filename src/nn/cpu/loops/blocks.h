/* Going through a product's operands a block at a time, and fetching the next one meanwhile. */
#ifndef SW_NN_CPU_LOOPS_BLOCKS_H
#define SW_NN_CPU_LOOPS_BLOCKS_H

#include "base/numbers.h"
#include "nn/cpu/loops/linear.h"

typedef struct span {
    int64_t first, count;
} span;

typedef struct region {
    span rows, cols, depth;
} region;

/* The size of the fewest, and about equal, parts of at most `limit`. */
INLINE int64_t even_part(int64_t count, int64_t limit, int64_t multiple)
{
    return sw_round_up(sw_ceil_div(count, sw_max(sw_ceil_div(count, limit), 1)), multiple);
}

/* Only the counts of `most` matter: they are those of a full block. */
INLINE region first_block(region most, region whole)
{
    return (region){{0, sw_min(most.rows.count, whole.rows.count)},
                    {0, sw_min(most.cols.count, whole.cols.count)},
                    {0, sw_min(most.depth.count, whole.depth.count)}};
}

/* Moves on to the next part, or gives false and goes back to the first. */
INLINE bool advance(span *part, span most, span whole)
{
    bool more = part->first + part->count < whole.count;
    part->first = more ? part->first + part->count : 0;
    part->count = sw_min(most.count, whole.count - part->first);
    return more;
}

INLINE sw_matrix part_of(sw_matrix matrix, bool swap, span down, span across)
{
    return swap ? sw_matrix_block(matrix, across.first, down.first, across.count, down.count)
                : sw_matrix_block(matrix, down.first, across.first, down.count, across.count);
}

INLINE sw_matrix b_of(const sw_matmul_args *args, const region *at)
{
    return part_of(args->b, args->transpose_b, at->depth, at->cols);
}

/* At most `count` of the block's rows, from `row` on. */
INLINE sw_matrix a_of(const sw_matmul_args *args, const region *at, int64_t row, int64_t count)
{
    span rows = {at->rows.first + row, sw_min(count, at->rows.count - row)};
    return part_of(args->a, args->transpose_a, rows, at->depth);
}

/* The bias, or zeros, as a matrix that has the one row everywhere. It is padded to a `multiple`. */
INLINE sw_matrix starting_row(sw_matrix bias, span cols, int64_t multiple, float *memory)
{
    sw_matrix row = {memory, SW_F32, 1, cols.count, 0};
    bias = sw_matrix_block(bias, 0, cols.first, 1, cols.count);
    memset(memory, 0, (size_t)sw_round_up(cols.count, multiple) * sizeof(float));
    if (bias.data) copy_rows(&(sw_copy_args){.in = bias, .out = row}, 0, 1);
    return row;
}

/* Where a block's sums start and end. */
typedef struct sums_path {
    sw_matrix from, to;
} sums_path;

/* Between blocks of depth, the sums of a 16-bit result wait in `partial`. */
INLINE sums_path path_of(const sw_matmul_args *args, const region *at, sw_matrix partial,
                         int64_t bias_multiple, float *bias_memory)
{
    int64_t depth = args->transpose_a ? args->a.rows : args->a.cols;
    sw_matrix out = part_of(args->out, false, at->rows, at->cols);
    sums_path path = {out, out};
    if (out.dtype != SW_F32) {
        if (at->depth.first > 0) path.from = partial;
        if (at->depth.first + at->depth.count < depth) path.to = partial;
    }
    if (at->depth.first == 0 && !args->accumulate)
        path.from = starting_row(args->bias, at->cols, bias_multiple, bias_memory);
    return path;
}

/* Memory that is needed soon. The innermost loop asks for a line of it now and then, so that it
 * arrives while the multipliers are busy. Asking for all at once would stall just as reading it
 * would. */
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

#endif
