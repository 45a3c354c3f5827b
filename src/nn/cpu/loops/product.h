/* A matrix product on one thread, blocked for the caches (Goto and van de Geijn, "Anatomy of
 * high-performance matrix multiplication", 2008).
 *
 * A block of `b` is packed once and stays in the second cache while the rows of `a` pass it, a
 * group at a time. What is packed next is fetched during the multiplying, so packing seldom waits
 * for memory, and no packed copy of the weights needs to be kept.
 *
 * An element is one chain of multiply-adds in order of depth, which starts from the bias or from
 * the value that it adds to. So no block, patch or vector width changes a bit of it. */
#ifndef SW_NN_CPU_LOOPS_PRODUCT_H
#define SW_NN_CPU_LOOPS_PRODUCT_H

#include "nn/cpu/loops/pack.h"
#include "nn/cpu/loops/patch.h"

/* While this many rows pass a block, the patch loop fetches as many lines as the block has. */
#define FETCH_B_ROWS                                                                               \
    (TURNS_PER_B_LINE * STEPS_PER_TURN * PATCH_COLS * PATCH_ROWS * 4 / SW_CACHE_LINE_BYTES + 64)

/* Processors with narrower vectors tend to have smaller caches. */
#define BLOCK_DEPTH (VECTOR_BYTES == 64 ? SW_BLOCK_DEPTH : SW_BLOCK_DEPTH / 2)

typedef struct product {
    const sw_matmul_args *args;
    sw_patch_memory *memory;
    bool pairs;
    bool keeps_a;   /* packed once for all the columns, which then come before the depth */
    region whole;   /* the product */
    region most;    /* only its counts: those of a full block */
    const float *a; /* the present group */
    patch patch;
} product;

INLINE bool next_block(const product *work, region *at)
{
    return (work->keeps_a && advance(&at->cols, work->most.cols, work->whole.cols)) ||
           advance(&at->depth, work->most.depth, work->whole.depth) ||
           (!work->keeps_a && advance(&at->cols, work->most.cols, work->whole.cols)) ||
           advance(&at->rows, work->most.rows, work->whole.rows);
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
        sw_matrix b = b_of(work->args, &(region){.cols = cols, .depth = at->depth});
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
    if (!has_kept_a(work, at)) return a_of(work->args, at, row, SW_GROUP_ROWS);
    int64_t words = words_in(at->depth.count, work->pairs);
    return sw_matrix_dense(work->memory->kept_a + row * words, SW_F32, 1, SW_GROUP_ROWS * words);
}

static __attribute__((noinline)) void pack_a(product *work, const region *at, int64_t row)
{
    sw_matrix a = a_of(work->args, at, row, SW_GROUP_ROWS);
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
    int64_t rows = work->count * PATCH_ROWS;
    if (transpose_a)
        for (int64_t row = 0; row < rows; row += PATCH_ROWS)
            multiply_patch_as(work, row, vectors, pairs, 1, PATCH_ROWS);
    else
        for (int64_t row = 0; row < rows; row += PATCH_ROWS)
            multiply_patch_as(work, row, vectors, pairs, work->a_stride, 1);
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

INLINE void copy_patch_as(sw_matrix patch_of, float *buffer, bool to_buffer)
{
    for (int64_t row = 0; row < patch_of.rows; row++, buffer += PATCH_COLS)
        for (int64_t col = 0; col < patch_of.cols; col += LANES) {
            row_view view = typed_row(&patch_of, patch_of.dtype, row);
            if (to_buffer)
                put(buffer + col, load(view, col));
            else
                store(view, col, get(buffer + col));
        }
}

/* The commonest patch is spelled out, for all that the compiler then knows of it. */
INLINE void copy_patch(sw_matrix patch_of, float *buffer, bool to_buffer)
{
    sw_matrix common = {patch_of.data, SW_BF16, PATCH_ROWS, PATCH_COLS, patch_of.stride};
    if (patch_of.dtype == SW_BF16 && patch_of.rows == PATCH_ROWS && patch_of.cols == PATCH_COLS)
        copy_patch_as(common, buffer, to_buffer);
    else
        copy_patch_as(patch_of, buffer, to_buffer);
}

/* Patches at an edge, and those of a 16-bit type, come one at a time and go through a buffer. */
INLINE void add_patches(product *work, sw_matrix from, sw_matrix to)
{
    _Alignas(VECTOR_BYTES) float buffer[PATCH_ROWS * PATCH_COLS];
    bool whole = to.rows % PATCH_ROWS == 0 && to.cols % LANES == 0;
    bool read_directly = from.stride == 0 || (whole && from.dtype == SW_F32);
    bool write_directly = whole && to.dtype == SW_F32;
    if (!read_directly && !whole) memset(buffer, 0, sizeof buffer);
    if (!read_directly) copy_patch(from, buffer, true);
    patch *next = &work->patch;
    next->count = sw_ceil_div(to.rows, PATCH_ROWS);
    next->from = read_directly ? from.data : buffer;
    next->from_stride = read_directly ? from.stride : PATCH_COLS;
    next->to = write_directly ? to.data : buffer;
    next->to_stride = write_directly ? to.stride : PATCH_COLS;
    multiply_patch(work, sw_ceil_div(to.cols, LANES));
    if (!write_directly) copy_patch(to, buffer, false);
}

/* to = from + the packed group times the packed block, for the group from `first` on. */
INLINE void multiply_group(product *work, sw_matrix from, sw_matrix to, int64_t first)
{
    patch *next = &work->patch;
    int64_t step = panel_cols(to.cols), end = sw_min(first + SW_GROUP_ROWS, to.rows);
    next->b = work->memory->b;
    for (int64_t col = 0; col < to.cols; col += step, next->b += PATCH_COLS * next->words) {
        int64_t cols = sw_min(step, to.cols - col);
        /* A patch starts by reading its sums, so those of the next panel are fetched now. */
        span down = {col + step < to.cols ? first : end, 0};
        span across = {col + step < to.cols ? col + step : 0, 0};
        down.count = sw_min(SW_GROUP_ROWS, to.rows - down.first);
        across.count = sw_min(step, to.cols - across.first);
        next->result = lookahead_of(part_of(from.stride == 0 ? to : from, false, down, across));
        bool is_direct = from.dtype == SW_F32 && to.dtype == SW_F32 && cols % LANES == 0;
        for (int64_t row = first, rows; row < end; row += rows) {
            rows = sw_min(PATCH_ROWS, end - row);
            if (is_direct && rows == PATCH_ROWS) rows = (end - row) / PATCH_ROWS * PATCH_ROWS;
            next->a = work->a + (row - first) * next->a_stride;
            add_patches(work, sw_matrix_block(from, row, col, rows, cols),
                        sw_matrix_block(to, row, col, rows, cols));
        }
    }
}

/* `next` is NULL for the last block. */
static void multiply_block(product *work, const region *at, const region *next)
{
    const sw_matmul_args *args = work->args;
    int64_t rows = at->rows.count;
    sw_matrix partial = {work->memory->partial, SW_F32, rows, at->cols.count, SW_BLOCK_COLS};
    sums_path sums = path_of(args, at, partial, LANES, work->memory->bias);

    work->patch.words = words_in(at->depth.count, work->pairs);
    pack_b(work, at);
    work->patch.next_b = (lookahead){0};
    for (int64_t row = 0; row < rows; row += SW_GROUP_ROWS) {
        int64_t count = sw_min(SW_GROUP_ROWS, rows - row), left = rows - row;
        pack_a(work, at, row);
        sw_matrix next_a = next ? source_of_a(work, next, 0) : (sw_matrix){0};
        work->patch.next_a =
            lookahead_of(left > count ? source_of_a(work, at, row + count) : next_a);
        /* As late as lets it arrive in time, since it takes room from the present block. */
        if (next && left <= FETCH_B_ROWS && (row == 0 || left + SW_GROUP_ROWS > FETCH_B_ROWS))
            work->patch.next_b = lookahead_of(b_of(args, next));
        multiply_group(work, sums.from, sums.to, row);
    }
}

static void multiply(const sw_matmul_args *args, sw_product_memory *memory)
{
    int64_t depth = args->transpose_a ? args->a.rows : args->a.cols;
    product work = {.args = args,
                    .memory = &memory->patches,
                    .pairs = HAS_BF16_PRODUCTS && args->a.dtype == SW_BF16,
                    .keeps_a = args->transpose_a && args->out.dtype == SW_F32 &&
                               args->out.cols > SW_BLOCK_COLS,
                    .whole = {{0, args->out.rows}, {0, args->out.cols}, {0, depth}}};
    if (args->out.rows == 0 || args->out.cols == 0) return;
    work.most.rows.count = even_part(args->out.rows, SW_BLOCK_ROWS, SW_GROUP_ROWS);
    work.most.cols.count = even_part(args->out.cols, SW_BLOCK_COLS, PATCH_COLS);
    work.most.depth.count = even_part(depth, BLOCK_DEPTH * (work.pairs ? 2 : 1), 32);
    region next = first_block(work.most, work.whole);
    for (bool more = true; more;) {
        region at = next;
        more = next_block(&work, &next);
        multiply_block(&work, &at, more ? &next : NULL);
    }
}

#endif
