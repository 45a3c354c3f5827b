/* The 8-bit product. Both operands are rounded as they are packed, and nothing is kept of them. */
#ifndef SW_NN_CPU_INT8_PRODUCT_H
#define SW_NN_CPU_INT8_PRODUCT_H

#include "nn/cpu/int8/quantise.h"

enum {
    PATCH_ROWS = SW_INT8_PATCH_ROWS,
    PATCH_VECTORS = VECTOR_REGISTERS / 8,
    PATCH_COLS = PATCH_VECTORS * LANES
};

/* One block of each column of a patch. */
typedef struct __attribute__((may_alias)) packed_cols {
    uvec starts[PATCH_VECTORS]; /* of the sums */
    uvec words[SW_INT8_BLOCK_WORDS][PATCH_VECTORS];
    vec scales[PATCH_VECTORS];
} packed_cols;

typedef struct __attribute__((may_alias)) patch_sums {
    vec at[PATCH_ROWS][PATCH_VECTORS];
} patch_sums;

/* A range of lines, or of blocks. */
typedef struct span {
    int64_t first, count;
} span;

static void pack_rows(const blocks *from, int64_t row, int64_t count, int64_t block_count,
                      sw_int8_rows *to)
{
    for (int word = 0; word < SW_INT8_BLOCK_WORDS; word += LANES) {
        vec square[LANES];
        UNROLLED_FOR (int i = 0; i < LANES; i++)
            square[i] = (vec)((uvec)from->words[word + i] ^ (SIGN_BITS ^ A_OFFSET));
        transpose(square);
        UNROLLED_FOR (int i = 0; i < LANES; i++) {
            if (i >= count) continue;
            uint32_t at = (uint32_t)row + (uint32_t)i;
            sw_int8_rows *patch = to + at / PATCH_ROWS * block_count;
            put(&patch->words[at % PATCH_ROWS][word], square[i]);
            patch->scales[at % PATCH_ROWS] = from->scales[i];
        }
    }
}

static void pack_cols(const blocks *from, int64_t col, int64_t block_count, packed_cols *to)
{
    packed_cols *patch = to + col / PATCH_COLS * block_count;
    int64_t vector = col % PATCH_COLS / LANES;
    uvec excess = {0};
    for (int word = 0; word < SW_INT8_BLOCK_WORDS; word++) {
        patch->words[word][vector] = (uvec)from->words[word] ^ SIGN_BITS;
        excess = add_dots(excess, (uvec){0} + A_OFFSET, patch->words[word][vector]);
    }
    patch->starts[vector] = negated(excess);
    patch->scales[vector] = from->scales;
}

/* Fills whole patches of `a` or of `b`, and reads the operand in the order of its rows. */
static void pack(const operand *from, span lines, span depth, bool is_a, void *to)
{
    int64_t padded = sw_round_up(lines.count, is_a ? PATCH_ROWS : PATCH_COLS);
    int64_t strips = sw_ceil_div(padded, LANES);
    bool down = from->depth_is_rows;
    for (int64_t outer = 0; outer < (down ? depth.count : strips); outer++)
        for (int64_t inner = 0; inner < (down ? strips : depth.count); inner++) {
            int64_t line = (down ? inner : outer) * LANES, block = down ? outer : inner;
            blocks rounded;
            if (line < lines.count)
                quantise(from, lines.first + line, depth.first + block, &rounded);
            else
                memset(&rounded, 0, sizeof rounded);
            if (is_a)
                pack_rows(&rounded, line, padded - line, depth.count, (sw_int8_rows *)to + block);
            else
                pack_cols(&rounded, line, depth.count, (packed_cols *)to + block);
        }
}

static __attribute__((noinline)) void multiply_patch(const sw_int8_rows *a, const packed_cols *b,
                                                     int64_t block_count, patch_sums *sums)
{
    for (const sw_int8_rows *end = a + block_count; a < end; a++, b++) {
        uvec dots[PATCH_ROWS][PATCH_VECTORS];
        UNROLLED_FOR (int i = 0; i < PATCH_ROWS; i++)
            UNROLLED_FOR (int j = 0; j < PATCH_VECTORS; j++) dots[i][j] = b->starts[j];
        UNROLLED_FOR (int word = 0; word < SW_INT8_BLOCK_WORDS; word++) {
            uvec across[PATCH_VECTORS];
            __builtin_prefetch((const char *)b->words[word] + 8 * sizeof b->words[word]);
            UNROLLED_FOR (int j = 0; j < PATCH_VECTORS; j++) across[j] = b->words[word][j];
            UNROLLED_FOR (int i = 0; i < PATCH_ROWS; i++) {
                uvec down = broadcast_bytes(&a->words[i][word]);
                UNROLLED_FOR (int j = 0; j < PATCH_VECTORS; j++) {
                    uvec sum = add_dots(dots[i][j], down, across[j]);
                    KEEP_IN_REGISTER(sum);
                    dots[i][j] = sum;
                }
            }
        }
        UNROLLED_FOR (int i = 0; i < PATCH_ROWS; i++)
            UNROLLED_FOR (int j = 0; j < PATCH_VECTORS; j++)
                sums->at[i][j] += __builtin_convertvector(total_of(dots[i][j]), vec) *
                                  (a->scales[i] * b->scales[j]);
    }
}

INLINE void store_patch(sw_dtype dtype, const sw_matmul_args *args, int64_t row, int64_t col,
                        const patch_sums *sums)
{
    int64_t rows = sw_min(PATCH_ROWS, args->out.rows - row);
    for (int j = 0; j < PATCH_VECTORS && col < args->out.cols; j++, col += LANES) {
        vec bias = args->bias.data ? load(row_of(&args->bias, 0), col) : splat(0);
        for (int64_t i = 0; i < rows; i++) {
            row_view out = typed_row(&args->out, dtype, row + i);
            store(out, col, sums->at[i][j] + (args->accumulate ? load(out, col) : bias));
        }
    }
}

INLINE void fetch_patch(const sw_matrix *out, int64_t row, int64_t col)
{
    int64_t element_bytes = sw_element_bytes(out->dtype);
    for (int64_t i = row; i < row + PATCH_ROWS; i++)
        for (int64_t at = PATCH_COLS * element_bytes - 1; at >= 0; at -= SW_CACHE_LINE_BYTES)
            prefetch_at(out->data, (i * out->stride + col) * element_bytes + at);
}

/* What is packed, and where its sums go. */
typedef struct packed_part {
    const sw_int8_rows *a;
    const packed_cols *b;
    span rows, cols, depth;
    patch_sums *partial; /* NULL if the depth is whole */
    bool is_last;
} packed_part;

static void multiply_part(const sw_matmul_args *args, packed_part part)
{
    const sw_int8_rows *a = part.a;
    for (int64_t row = 0; row < part.rows.count; row += PATCH_ROWS, a += part.depth.count) {
        const packed_cols *b = part.b;
        for (int64_t col = 0; col < part.cols.count; col += PATCH_COLS, b += part.depth.count) {
            patch_sums whole, *sums = part.partial ? part.partial++ : &whole;
            if (part.depth.first == 0)
                UNROLLED_FOR (int i = 0; i < PATCH_ROWS; i++)
                    UNROLLED_FOR (int j = 0; j < PATCH_VECTORS; j++) sums->at[i][j] = splat(0);
            if (part.is_last) fetch_patch(&args->out, row, part.cols.first + col);
            multiply_patch(a, b, part.depth.count, sums);
            if (part.is_last)
                WITH_TYPE(args->out.dtype, store_patch, args, row, part.cols.first + col, sums);
        }
    }
}

/* Gives `cols` of a result of no more than SW_INT8_PART_ROWS, whose first row is `first_row` of
 * `a`. */
static void multiply_strip(const sw_matmul_args *args, int64_t first_row, span cols,
                           int64_t block_count, sw_int8_memory *memory)
{
    bool is_whole = block_count <= SW_INT8_WHOLE_BLOCKS;
    sw_int8_rows *a = is_whole ? memory->whole_a : memory->part_a;
    packed_cols *b = (packed_cols *)memory->b;
    int64_t patches_down = sw_ceil_div(args->out.rows, PATCH_ROWS);
    packed_part part = {.a = a, .b = b, .rows = {first_row, args->out.rows}};
    for (; !part.is_last; part.depth.first += part.depth.count) {
        int64_t left = block_count - part.depth.first;
        part.depth.count = is_whole ? left : sw_min(left, SW_INT8_PART_BLOCKS);
        part.is_last = part.depth.count == left;
        pack(&(operand){args->a, args->transpose_a}, part.rows, part.depth, true, a);
        for (int64_t col = 0; col < cols.count; col += SW_INT8_PART_COLS) {
            part.cols = (span){cols.first + col, sw_min(SW_INT8_PART_COLS, cols.count - col)};
            if (!is_whole)
                part.partial = (patch_sums *)memory->partial + col / PATCH_COLS * patches_down;
            pack(&(operand){args->b, !args->transpose_b}, part.cols, part.depth, false, b);
            multiply_part(args, part);
        }
    }
}

static void multiply_int8(const sw_matmul_args *args, sw_int8_memory *memory)
{
    sw_matrix out = args->out;
    int64_t blocks_deep =
        sw_ceil_div(args->transpose_a ? args->a.rows : args->a.cols, SW_INT8_BLOCK);
    int64_t most_cols = blocks_deep <= SW_INT8_WHOLE_BLOCKS ? out.cols : SW_INT8_PARTIAL_COLS;
    for (int64_t row = 0; row < out.rows; row += SW_INT8_PART_ROWS) {
        sw_matmul_args strip = *args;
        strip.out = sw_matrix_rows(out, row, sw_min(SW_INT8_PART_ROWS, out.rows - row));
        for (int64_t col = 0; col < out.cols; col += most_cols)
            multiply_strip(&strip, row, (span){col, sw_min(most_cols, out.cols - col)}, blocks_deep,
                           memory);
    }
}

/* Each C file for an instruction set names its product with this. */
#define SW_DEFINE_INT8_PRODUCT(name)                                                               \
    void name(const sw_matmul_args *args, sw_int8_memory *memory)                                  \
    {                                                                                              \
        multiply_int8(args, memory);                                                               \
    }

#endif
