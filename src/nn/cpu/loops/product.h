/* A matrix product on one thread, blocked for the caches (Goto and van de Geijn, "Anatomy of
 * high-performance matrix multiplication", 2008).
 *
 * A block of `b` is packed once and stays in the second cache while the rows of `a` pass it, a
 * group at a time. What is packed next is fetched during the multiplying, so packing seldom waits
 * for memory, and no packed copy of the weights needs to be kept. */
#ifndef SW_NN_CPU_LOOPS_PRODUCT_H
#define SW_NN_CPU_LOOPS_PRODUCT_H

#include "nn/cpu/loops/linear.h"
#include "nn/cpu/loops/pack.h"
#include "nn/cpu/loops/patch.h"

/* While this many rows pass a block, the patch loop fetches as many lines as the block has. */
#define FETCH_B_ROWS                                                                               \
    (TURNS_PER_B_LINE * STEPS_PER_TURN * PATCH_COLS * PATCH_ROWS * 4 / SW_CACHE_LINE_BYTES + 64)

/* Processors with narrower vectors tend to have smaller caches. */
#define BLOCK_DEPTH (VECTOR_BYTES == 64 ? SW_BLOCK_DEPTH : SW_BLOCK_DEPTH / 2)

typedef struct span {
    int64_t first, count;
} span;

typedef struct region {
    span rows, cols, depth;
} region;

typedef struct product {
    const sw_matmul_args *args;
    sw_product_memory *memory;
    bool pairs;
    bool keeps_a;   /* packed once for all the columns, which then come before the depth */
    region whole;   /* the product */
    region most;    /* only its counts: those of a full block */
    const float *a; /* the present group */
    patch patch;
} product;

/* The size of the fewest, and about equal, parts of at most `limit`. */
INLINE int64_t even_part(int64_t count, int64_t limit, int64_t multiple)
{
    return sw_round_up(sw_ceil_div(count, sw_max(sw_ceil_div(count, limit), 1)), multiple);
}

/* Moves on to the next part, or gives false and goes back to the first. */
INLINE bool advance(span *part, span most, span whole)
{
    bool more = part->first + part->count < whole.count;
    part->first = more ? part->first + part->count : 0;
    part->count = sw_min(most.count, whole.count - part->first);
    return more;
}

INLINE bool next_block(const product *work, region *at)
{
    return (work->keeps_a && advance(&at->cols, work->most.cols, work->whole.cols)) ||
           advance(&at->depth, work->most.depth, work->whole.depth) ||
           (!work->keeps_a && advance(&at->cols, work->most.cols, work->whole.cols)) ||
           advance(&at->rows, work->most.rows, work->whole.rows);
}

INLINE sw_matrix part_of(sw_matrix matrix, bool swap, span down, span across)
{
    return swap ? sw_matrix_block(matrix, across.first, down.first, across.count, down.count)
                : sw_matrix_block(matrix, down.first, across.first, down.count, across.count);
}

INLINE sw_matrix b_of(const product *work, const region *at)
{
    return part_of(work->args->b, work->args->transpose_b, at->depth, at->cols);
}

/* The group of the block's rows from `row` on. */
INLINE sw_matrix a_of(const product *work, const region *at, int64_t row)
{
    span rows = {at->rows.first + row, sw_min(SW_GROUP_ROWS, at->rows.count - row)};
    return part_of(work->args->a, work->args->transpose_a, rows, at->depth);
}

/* The columns in each panel. A patch of one vector keeps too few sums going, so the usual width of
 * an attention head, four vectors, is halved. */
INLINE int64_t panel_cols(int64_t cols)
{
    return sw_ceil_div(cols, LANES) == PATCH_VECTORS + 1 ? 2 * LANES : PATCH_COLS;
}

static __attribute__((noinline)) void pack_b(const product *work, const region *at)
{
    int64_t count = at->cols.count, words = work->patch.words;
    int64_t step = panel_cols(count) == PATCH_COLS ? count : panel_cols(count);
    float *packed = work->memory->b;
    for (int64_t col = 0; col < count; col += step, packed += words * PATCH_COLS) {
        span cols = {at->cols.first + col, sw_min(step, count - col)};
        sw_matrix b = b_of(work, &(region){.cols = cols, .depth = at->depth});
        if (work->args->transpose_b)
            WITH_WORDS(panels_along, &b, work->pairs, packed, PATCH_COLS);
        else
            WITH_WORDS(panels_across, &b, work->pairs, packed, PATCH_COLS);
    }
}

INLINE bool has_kept_a(const product *work, const region *at)
{
    return work->keeps_a && at->cols.first > 0;
}

/* What pack_a() and the patches will read. */
INLINE sw_matrix source_of_a(const product *work, const region *at, int64_t row)
{
    if (!has_kept_a(work, at)) return a_of(work, at, row);
    int64_t words = words_in(at->depth.count, work->pairs);
    return sw_matrix_dense(work->memory->kept_a + row * words, SW_F32, 1, SW_GROUP_ROWS * words);
}

static __attribute__((noinline)) void pack_a(product *work, const region *at, int64_t row)
{
    sw_matrix a = a_of(work, at, row);
    bool is_words = a.dtype == SW_F32 || (work->pairs && a.cols % 2 == 0 && a.stride % 2 == 0 &&
                                          (uintptr_t)a.data % 4 == 0);
    float *packed =
        work->keeps_a ? work->memory->kept_a + row * work->patch.words : work->memory->a;
    work->a = packed;
    if (work->args->transpose_a) {
        work->patch.a_stride = work->patch.words;
        if (!has_kept_a(work, at)) WITH_WORDS(panels_across, &a, work->pairs, packed, PATCH_ROWS);
    } else if (is_words && a.rows % PATCH_ROWS == 0) { /* it is in the right order already */
        work->a = a.data;
        work->patch.a_stride = a.stride * sw_element_bytes(a.dtype) / 4;
    } else {
        work->patch.a_stride = SW_PACKED_ROW_WORDS;
        WITH_WORDS(copy_along, &a, work->pairs, packed, SW_PACKED_ROW_WORDS);
    }
}

INLINE void multiply_patch_in(patch *work, int vectors, bool pairs, bool transpose_a)
{
    if (transpose_a)
        multiply_patch_as(work, vectors, pairs, 1, PATCH_ROWS);
    else
        multiply_patch_as(work, vectors, pairs, work->a_stride, 1);
}

INLINE void multiply_patch_of(product *work, int vectors)
{
    if (HAS_BF16_PRODUCTS && work->pairs)
        multiply_patch_in(&work->patch, vectors, true, work->args->transpose_a);
    else
        multiply_patch_in(&work->patch, vectors, false, work->args->transpose_a);
}

static __attribute__((noinline)) void multiply_patch(product *work, int64_t vectors)
{
    _Static_assert(PATCH_VECTORS == 3, "each width has a loop of its own");
    if (vectors == 3)
        multiply_patch_of(work, 3);
    else if (vectors == 2)
        multiply_patch_of(work, 2);
    else
        multiply_patch_of(work, 1);
}

INLINE void settle_as(sw_matrix to, const float *buffer, sw_matrix from)
{
    for (int64_t row = 0; row < to.rows; row++)
        for (int64_t col = 0; col < to.cols; col += LANES) {
            vec sum = get(buffer + row * PATCH_COLS + col);
            if (from.data) sum += load(typed_row(&from, from.dtype, row), col);
            store(typed_row(&to, to.dtype, row), col, sum);
        }
}

/* The commonest patch, with all that the compiler can know of it. */
INLINE sw_matrix whole_bf16(sw_matrix patch_of)
{
    return (sw_matrix){patch_of.data, SW_BF16, PATCH_ROWS, PATCH_COLS, patch_of.stride};
}

/* to = buffer + from, where `from` is optional. */
INLINE void settle(sw_matrix to, const float *buffer, sw_matrix from)
{
    bool is_common = to.dtype == SW_BF16 && to.rows == PATCH_ROWS && to.cols == PATCH_COLS;
    if (is_common && !from.data)
        settle_as(whole_bf16(to), buffer, (sw_matrix){0});
    else if (is_common && from.dtype == SW_BF16)
        settle_as(whole_bf16(to), buffer, whole_bf16(from));
    else
        settle_as(to, buffer, from);
}

/* Patches at an edge, and those of a 16-bit type, go through a buffer. */
INLINE void add_patch(product *work, sw_matrix from, sw_matrix to)
{
    static const float zeros[PATCH_COLS];
    _Alignas(VECTOR_BYTES) float buffer[PATCH_ROWS * PATCH_COLS];
    bool whole = to.rows == PATCH_ROWS && to.cols % LANES == 0;
    bool read_directly = from.stride == 0 || (whole && from.dtype == SW_F32);
    bool write_directly = read_directly && whole && to.dtype == SW_F32;
    patch *next = &work->patch;
    next->result = lookahead_of(from.stride == 0 ? to : from);
    next->from = read_directly ? from.data : zeros;
    next->from_stride = read_directly ? from.stride : 0;
    next->to = write_directly ? to.data : buffer;
    next->to_stride = write_directly ? to.stride : PATCH_COLS;
    multiply_patch(work, sw_ceil_div(to.cols, LANES));
    if (read_directly) from.data = NULL;
    if (!write_directly) settle(to, buffer, from);
}

/* to = the packed group times the packed block + from. */
INLINE void multiply_group(product *work, sw_matrix from, sw_matrix to)
{
    patch *next = &work->patch;
    int64_t step = panel_cols(to.cols);
    next->b = work->memory->b;
    for (int64_t col = 0; col < to.cols; col += step, next->b += PATCH_COLS * next->words) {
        int64_t cols = sw_min(step, to.cols - col);
        for (int64_t row = 0; row < to.rows; row += PATCH_ROWS) {
            int64_t rows = sw_min(PATCH_ROWS, to.rows - row);
            next->a = work->a + row * next->a_stride;
            add_patch(work, sw_matrix_block(from, row, col, rows, cols),
                      sw_matrix_block(to, row, col, rows, cols));
        }
    }
}

/* The bias, or zeros, as a matrix that has the one row everywhere. */
INLINE sw_matrix starting_values(const product *work, const region *at)
{
    sw_matrix row = {work->memory->bias, SW_F32, 1, at->cols.count, 0};
    sw_matrix bias = sw_matrix_block(work->args->bias, 0, at->cols.first, 1, at->cols.count);
    memset(row.data, 0, (size_t)sw_round_up(row.cols, LANES) * sizeof(float));
    if (bias.data) copy_rows(&(sw_copy_args){.in = bias, .out = row}, 0, 1);
    return row;
}

/* `next` is NULL for the last block. */
static void multiply_block(product *work, const region *at, const region *next)
{
    const sw_matmul_args *args = work->args;
    sw_matrix out = part_of(args->out, false, at->rows, at->cols), from = out, to = out;
    sw_matrix partial = {work->memory->partial, SW_F32, out.rows, out.cols, SW_BLOCK_COLS};
    if (out.dtype != SW_F32) {
        if (at->depth.first > 0) from = partial;
        if (at->depth.first + at->depth.count < work->whole.depth.count) to = partial;
    }
    if (at->depth.first == 0 && !args->accumulate) from = starting_values(work, at);

    work->patch.words = words_in(at->depth.count, work->pairs);
    pack_b(work, at);
    work->patch.next_b = (lookahead){0};
    for (int64_t row = 0; row < out.rows; row += SW_GROUP_ROWS) {
        int64_t count = sw_min(SW_GROUP_ROWS, out.rows - row), left = out.rows - row;
        pack_a(work, at, row);
        sw_matrix next_a = next ? source_of_a(work, next, 0) : (sw_matrix){0};
        work->patch.next_a =
            lookahead_of(left > count ? source_of_a(work, at, row + count) : next_a);
        /* As late as lets it arrive in time, since it takes room from the present block. */
        if (next && left <= FETCH_B_ROWS && (row == 0 || left + SW_GROUP_ROWS > FETCH_B_ROWS))
            work->patch.next_b = lookahead_of(b_of(work, next));
        multiply_group(work, sw_matrix_rows(from, row, count), sw_matrix_rows(to, row, count));
    }
}

static void multiply(const sw_matmul_args *args, sw_product_memory *memory)
{
    int64_t depth = args->transpose_a ? args->a.rows : args->a.cols;
    product work = {.args = args,
                    .memory = memory,
                    .pairs = HAS_BF16_PRODUCTS && args->a.dtype == SW_BF16,
                    .keeps_a = args->transpose_a && args->out.dtype == SW_F32 &&
                               args->out.cols > SW_BLOCK_COLS,
                    .whole = {{0, args->out.rows}, {0, args->out.cols}, {0, depth}}};
    if (args->out.rows == 0 || args->out.cols == 0) return;
    work.most.rows.count = even_part(args->out.rows, SW_BLOCK_ROWS, SW_GROUP_ROWS);
    work.most.cols.count = even_part(args->out.cols, SW_BLOCK_COLS, PATCH_COLS);
    work.most.depth.count = even_part(depth, BLOCK_DEPTH * (work.pairs ? 2 : 1), 32);
    region next = {{0, sw_min(work.most.rows.count, args->out.rows)},
                   {0, sw_min(work.most.cols.count, args->out.cols)},
                   {0, sw_min(work.most.depth.count, depth)}};
    for (bool more = true; more;) {
        region at = next;
        more = next_block(&work, &next);
        multiply_block(&work, &at, more ? &next : NULL);
    }
}

#endif
