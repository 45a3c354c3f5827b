/* A bf16 product on AMX's tile registers. A tile is a square of words, each a pair of values that
 * are neighbours along the depth, and one instruction multiplies two tiles into a third of sums.
 *
 * The blocks are as in product.h, but larger, since tiles multiply many times as fast as memory
 * delivers. Depth is cut at whole tiles and padded with zeros, so no cut changes a bit. */
#ifndef SW_NN_CPU_LOOPS_TILES_H
#define SW_NN_CPU_LOOPS_TILES_H

#include "nn/cpu/loops/product.h"

/* The tests define SW_EMULATED_TILES as a header that spells these in plain C. GCC's intrinsics
 * don't tell it that they touch memory. */
#ifdef SW_EMULATED_TILES
#include SW_EMULATED_TILES
#else
/* NOLINTBEGIN(bugprone-macro-parentheses): it must stay a bare string */
#define TILE_MEMORY(instruction, data, stride)                                                     \
    __asm__ volatile(instruction : : "r"(data), "r"((int64_t)(stride)*4) : "memory")
/* NOLINTEND(bugprone-macro-parentheses) */
#define TILE_LOAD(tile, data, stride) TILE_MEMORY("tileloadd (%0,%1), %%tmm" #tile, data, stride)
/* For what is not read again while it would be in the first cache. */
#define TILE_STREAM(tile, data, stride)                                                            \
    TILE_MEMORY("tileloaddt1 (%0,%1), %%tmm" #tile, data, stride)
#define TILE_STORE(tile, data, stride)                                                             \
    TILE_MEMORY("tilestored %%tmm" #tile ", (%0,%1)", data, stride)
#define TILE_MULTIPLY(sums, a, b)                                                                  \
    __asm__ volatile("tdpbf16ps %%tmm" #b ", %%tmm" #a ", %%tmm" #sums : :)

INLINE void claim_tiles(void)
{
    static const struct {
        uint8_t palette, unused[15];
        uint16_t row_bytes[16];
        uint8_t rows[16];
    } shapes = {1, {0}, {64, 64, 64, 64, 64, 64, 64, 64}, {16, 16, 16, 16, 16, 16, 16, 16}};
    __asm__ volatile("ldtilecfg %0" : : "m"(shapes));
}

INLINE void release_tiles(void)
{
    __asm__ volatile("tilerelease");
}
#endif

/* A strip is the rows of `a`, or the columns of `b`, of a patch of two by two tiles. It is packed
 * as pairs of tiles, in order of depth. */
enum {
    TILE_WORDS = LANES * LANES,
    TILE_DEPTH = 2 * LANES,
    STRIP = 2 * LANES,
    STEP_WORDS = 2 * TILE_WORDS,
    MOST_LINES_A_STEP = 4, /* more would hold up the tiles' own loads */
    FETCH_B_WITHIN_ROWS = 512
};

/* The tile from `side` and `word` on, as it lies in the block: with zeros where that has ended. */
INLINE void read_tile(const sw_matrix *block, bool depth_is_rows, int64_t side, int64_t word,
                      vec square[LANES])
{
    int64_t top = depth_is_rows ? 2 * word : side, left = depth_is_rows ? side : 2 * word;
    int64_t rows = depth_is_rows ? TILE_DEPTH : LANES, cols = depth_is_rows ? LANES : TILE_DEPTH;
    if (top + rows <= block->rows && left + cols <= block->cols) {
        sw_matrix whole = {typed_row(block, SW_BF16, top).data + 2 * left, SW_BF16, rows, cols,
                           block->stride};
        UNROLLED_FOR (int i = 0; i < LANES; i++)
            square[i] = depth_is_rows ? words_across(&whole, SW_BF16, true, i, 0)
                                      : words_along(typed_row(&whole, SW_BF16, i), true, 0);
        return;
    }
    _Alignas(VECTOR_BYTES) float edge[TILE_WORDS] = {0};
    for (int64_t i = 0; left < block->cols && top + i * rows / LANES < block->rows && i < LANES;
         i++)
        put(edge + i * LANES, depth_is_rows
                                  ? words_across(block, SW_BF16, true, word + i, side)
                                  : words_along(typed_row(block, SW_BF16, side + i), true, word));
    UNROLLED_FOR (int i = 0; i < LANES; i++) square[i] = get(edge + i * LANES);
}

/* A tile of `a` has the depth along its rows, and one of `b` down its columns. */
INLINE void pack_strips(const sw_matrix *block, bool depth_is_rows, bool transposes, float *packed)
{
    int64_t steps = sw_ceil_div(depth_is_rows ? block->rows : block->cols, TILE_DEPTH);
    int64_t halves = 2 * sw_ceil_div(depth_is_rows ? block->cols : block->rows, STRIP);
    /* The block is read along its rows. */
    for (int64_t down = 0; down < (depth_is_rows ? steps : halves); down++)
        for (int64_t across = 0; across < (depth_is_rows ? halves : steps); across++) {
            int64_t step = depth_is_rows ? down : across, half = depth_is_rows ? across : down;
            vec square[LANES];
            read_tile(block, depth_is_rows, half * LANES, step * LANES, square);
            if (transposes) transpose(square);
            float *to = packed + (half / 2 * steps + step) * STEP_WORDS + half % 2 * TILE_WORDS;
            UNROLLED_FOR (int i = 0; i < LANES; i++) put(to + i * LANES, square[i]);
        }
}

static __attribute__((noinline)) void pack_a_tiles(sw_matrix a, bool is_transposed, float *packed)
{
    if (is_transposed)
        pack_strips(&a, true, true, packed);
    else
        pack_strips(&a, false, false, packed);
}

static __attribute__((noinline)) void pack_b_tiles(sw_matrix b, bool is_transposed, float *packed)
{
    if (is_transposed)
        pack_strips(&b, false, true, packed);
    else
        pack_strips(&b, true, false, packed);
}

typedef struct tile_product {
    const sw_matmul_args *args;
    sw_tile_memory *memory;
    int64_t steps; /* of the present block */
    lookahead result, next_a, next_b;
    int a_lines, b_lines, result_lines; /* to fetch in each step */
} tile_product;

INLINE void fetch_lines(lookahead *ahead, int count)
{
    for (int i = 0; i < count; i++) fetch_line(ahead);
}

/* to = from + the packed strip of `a` times a strip of `b`. Both are whole patches of fp32. */
INLINE void multiply_strips(tile_product *work, const float *b, sw_matrix from, sw_matrix to)
{
    const float *a = work->memory->a, *start = from.data;
    TILE_LOAD(0, start, from.stride);
    TILE_LOAD(1, start + LANES, from.stride);
    TILE_LOAD(2, start + LANES * from.stride, from.stride);
    TILE_LOAD(3, start + LANES * from.stride + LANES, from.stride);
    for (int64_t step = 0; step < work->steps; step++, a += STEP_WORDS, b += STEP_WORDS) {
        TILE_LOAD(4, a, LANES);
        TILE_STREAM(6, b, LANES);
        TILE_STREAM(7, b + TILE_WORDS, LANES);
        TILE_LOAD(5, a + TILE_WORDS, LANES);
        TILE_MULTIPLY(0, 4, 6);
        TILE_MULTIPLY(1, 4, 7);
        TILE_MULTIPLY(2, 5, 6);
        TILE_MULTIPLY(3, 5, 7);
        fetch_lines(&work->result, work->result_lines);
        fetch_lines(&work->next_a, work->a_lines);
        fetch_lines(&work->next_b, work->b_lines);
    }
    float *end = to.data;
    TILE_STORE(0, end, to.stride);
    TILE_STORE(1, end + LANES, to.stride);
    TILE_STORE(2, end + LANES * to.stride, to.stride);
    TILE_STORE(3, end + LANES * to.stride + LANES, to.stride);
}

/* The commonest patch is spelled out, for all that the compiler then knows of it. */
INLINE void write_patch(sw_matrix buffer, sw_matrix to)
{
    if (to.dtype != SW_BF16 || to.cols != STRIP) {
        copy_rows(&(sw_copy_args){.in = buffer, .out = to}, 0, to.rows);
        return;
    }
    for (int64_t row = 0; row < to.rows; row++)
        UNROLLED_FOR (int col = 0; col < STRIP; col += LANES)
            store_whole(typed_row(&to, SW_BF16, row).data + 2 * col, SW_BF16,
                        get((const float *)buffer.data + row * STRIP + col));
}

/* Patches at an edge, and those of a 16-bit type, go through a buffer. */
static __attribute__((noinline)) void multiply_by_strips(tile_product *work, sw_matrix from,
                                                         sw_matrix to)
{
    _Alignas(VECTOR_BYTES) float sums[STRIP * STRIP];
    const float *b = work->memory->b;
    for (int64_t col = 0; col < to.cols; col += STRIP, b += work->steps * STEP_WORDS) {
        int64_t cols = sw_min(STRIP, to.cols - col);
        sw_matrix start = sw_matrix_block(from, 0, col, to.rows, cols);
        sw_matrix end = sw_matrix_block(to, 0, col, to.rows, cols);
        sw_matrix buffer = {sums, SW_F32, to.rows, cols, STRIP};
        bool is_whole = to.rows == STRIP && cols == STRIP;
        if (from.stride != 0 && !(is_whole && from.dtype == SW_F32)) {
            memset(sums, 0, sizeof sums);
            copy_rows(&(sw_copy_args){.in = start, .out = buffer}, 0, to.rows);
            start = buffer;
        }
        bool is_direct = is_whole && to.dtype == SW_F32;
        multiply_strips(work, b, start, is_direct ? end : buffer);
        if (!is_direct) write_patch(buffer, end);
    }
}

/* Spreads a matrix's lines over `step_count` steps. */
INLINE int start_fetching(lookahead *ahead, sw_matrix matrix, int64_t step_count)
{
    *ahead = lookahead_of(matrix);
    int64_t row_bytes = matrix.cols * sw_element_bytes(matrix.dtype);
    int64_t lines = ahead->rows_left * sw_ceil_div(row_bytes, SW_CACHE_LINE_BYTES);
    return (int)sw_min(sw_ceil_div(lines, sw_max(step_count, 1)), MOST_LINES_A_STEP);
}

/* `next` is NULL for the last block. */
static void multiply_tile_block(tile_product *work, const region *at, const region *next)
{
    const sw_matmul_args *args = work->args;
    sw_tile_memory *memory = work->memory;
    sw_matrix partial = sw_matrix_dense(memory->partial, SW_F32, at->rows.count, at->cols.count);
    sums_path sums = path_of(args, at, partial, STRIP, memory->bias);
    sw_matrix from = sums.from, to = sums.to;

    work->steps = sw_ceil_div(at->depth.count, TILE_DEPTH);
    pack_b_tiles(b_of(args, at), args->transpose_b, memory->b);
    int64_t strip_steps = work->steps * sw_ceil_div(to.cols, STRIP);
    work->b_lines = 0;
    for (int64_t row = 0; row < to.rows; row += STRIP) {
        int64_t count = sw_min(STRIP, to.rows - row), left = to.rows - row - count;
        pack_a_tiles(a_of(args, at, row, STRIP), args->transpose_a, memory->a);
        sw_matrix next_a = next ? a_of(args, next, 0, STRIP) : (sw_matrix){0};
        work->a_lines = start_fetching(
            &work->next_a, left ? a_of(args, at, row + count, STRIP) : next_a, strip_steps);
        sw_matrix next_sums =
            sw_matrix_rows(from.stride == 0 ? to : from, row + count, sw_min(STRIP, left));
        work->result_lines = start_fetching(&work->result, next_sums, strip_steps);
        /* As late as lets it arrive in time, since it takes room from the present block. */
        if (next && !work->b_lines && left < FETCH_B_WITHIN_ROWS)
            work->b_lines =
                start_fetching(&work->next_b, b_of(args, next), strip_steps * (left / STRIP + 1));
        multiply_by_strips(work, sw_matrix_rows(from, row, count), sw_matrix_rows(to, row, count));
    }
}

/* A transposed `a` is dear to pack, so it gets shallower blocks, which can be wider. */
INLINE region largest_tile_block(const sw_matmul_args *args, int64_t depth)
{
    int64_t most_depth = SW_BLOCK_DEPTH * (args->transpose_a ? 3 : 4) / 2;
    region most = {.rows.count = args->out.rows,
                   .depth.count = even_part(depth, most_depth, TILE_DEPTH)};
    int64_t cols = SW_TILE_BLOCK_WORDS / sw_max(most.depth.count / 2, 1) / STRIP * STRIP;
    most.cols.count = even_part(args->out.cols, sw_min(cols, SW_TILE_BLOCK_COLS), STRIP);
    int64_t rows = SW_TILE_PARTIAL_SUMS / most.cols.count / STRIP * STRIP;
    if (args->out.dtype != SW_F32 && depth > most.depth.count)
        most.rows.count = even_part(args->out.rows, rows, STRIP);
    return most;
}

static void multiply_in_tiles(const sw_matmul_args *args, sw_tile_memory *memory)
{
    int64_t depth = args->transpose_a ? args->a.rows : args->a.cols;
    tile_product work = {.args = args, .memory = memory};
    region whole = {{0, args->out.rows}, {0, args->out.cols}, {0, depth}};
    if (args->out.rows == 0 || args->out.cols == 0) return;
    region most = largest_tile_block(args, depth);
    region next = first_block(most, whole);
    claim_tiles();
    for (bool more = true; more;) {
        region at = next;
        more = advance(&next.depth, most.depth, whole.depth) ||
               advance(&next.cols, most.cols, whole.cols) ||
               advance(&next.rows, most.rows, whole.rows);
        multiply_tile_block(&work, &at, more ? &next : NULL);
    }
    release_tiles();
}

static void multiply_with_tiles(const sw_matmul_args *args, sw_product_memory *memory)
{
    if (args->a.dtype == SW_BF16)
        multiply_in_tiles(args, &memory->tiles);
    else
        multiply(args, memory);
}

#endif
