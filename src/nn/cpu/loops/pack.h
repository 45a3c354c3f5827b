/* Copies blocks of a product's operands into the order in which the patch loop reads them.
 *
 * Packed memory holds 32-bit words. A word is an fp32 value, which is how the 16-bit types get
 * widened, or with `pairs` two bf16 values that are neighbours along the depth. */
#ifndef SW_NN_CPU_LOOPS_PACK_H
#define SW_NN_CPU_LOOPS_PACK_H

#include "base/numbers.h"
#include "nn/cpu/loops/vector.h"

/* The types are template arguments: a switch inside these loops would double their time. */
#define WITH_WORDS(function, matrix, pairs, ...)                                                   \
    do {                                                                                           \
        if (HAS_BF16_PRODUCTS && (pairs))                                                          \
            function(matrix, SW_BF16, true, __VA_ARGS__);                                          \
        else if ((matrix)->dtype == SW_F32)                                                        \
            function(matrix, SW_F32, false, __VA_ARGS__);                                          \
        else if ((matrix)->dtype == SW_BF16)                                                       \
            function(matrix, SW_BF16, false, __VA_ARGS__);                                         \
        else                                                                                       \
            function(matrix, SW_F16, false, __VA_ARGS__);                                          \
    } while (0)

INLINE int64_t words_in(int64_t depth, bool pairs)
{
    return pairs ? (depth + 1) / 2 : depth;
}

/* The words from `word` on, in a row that runs along the depth. */
INLINE vec words_along(row_view row, bool pairs, int64_t word)
{
    if (!pairs) return load(row, word);
    if (2 * (word + LANES) <= row.count) return load_whole(row.data + 4 * word, SW_F32);
    vec words = {0};
    memcpy(&words, row.data + 4 * word, (size_t)(row.count - 2 * word) * 2);
    return words;
}

/* One word of each column from `col` on, in a block whose depth runs down. */
INLINE vec words_across(const sw_matrix *block, sw_dtype dtype, bool pairs, int64_t word,
                        int64_t col)
{
    if (!pairs) return load(typed_row(block, dtype, word), col);
    uvec low = (uvec)load(typed_row(block, dtype, 2 * word), col) >> 16;
    if (2 * word + 1 == block->rows) return (vec)low;
    return (vec)(low | (uvec)load(typed_row(block, dtype, 2 * word + 1), col));
}

INLINE void copy_along(const sw_matrix *block, sw_dtype dtype, bool pairs, float *packed,
                       int64_t stride)
{
    int64_t words = words_in(block->cols, pairs);
    for (int64_t row = 0; row < block->rows; row++) {
        row_view in = typed_row(block, dtype, row);
        for (int64_t word = 0; word < words; word += LANES)
            put(packed + row * stride + word, words_along(in, pairs, word));
    }
}

/* A panel is `width` columns of the result's side, stored word by word of the depth. */
INLINE void panels_across(const sw_matrix *block, sw_dtype dtype, bool pairs, float *packed,
                          int64_t width)
{
    int64_t words = words_in(block->rows, pairs), panel_size = words * width;
    if (width < LANES) { /* a vector spans two panels */
        /* Whole lines at a time, since the panels may all fall into one set of the cache. */
        int64_t line_words = SW_CACHE_LINE_BYTES / 4 / width;
        for (int64_t first = 0; first < words; first += line_words)
            for (int64_t col = 0; col < block->cols; col += LANES) {
                float *to = packed + col * words + first * width;
                UNROLLED_FOR (int64_t at = 0; at < line_words; at++, to += width)
                    if (first + at < words)
                        put_halves(to, to + panel_size,
                                   words_across(block, dtype, pairs, first + at, col));
            }
        return;
    }
    for (int64_t word = 0; word < words; word++) {
        float *to = packed + word * width;
        for (int64_t col = 0; col < block->cols; col += width, to += panel_size)
            UNROLLED_FOR (int64_t at = 0; at < width; at += LANES)
                if (col + at < block->cols)
                    put(to + at, words_across(block, dtype, pairs, word, col + at));
    }
}

INLINE void panels_along(const sw_matrix *block, sw_dtype dtype, bool pairs, float *packed,
                         int64_t width)
{
    int64_t words = words_in(block->cols, pairs);
    int64_t word_bytes = pairs ? 4 : sw_element_bytes(dtype);
    int64_t whole_words = pairs ? block->cols / 2 : block->cols;
    int64_t row_bytes = block->stride * sw_element_bytes(dtype);
    for (int64_t row = 0; row < block->rows; row += LANES) {
        float *to = packed + row / width * words * width + row % width;
        int64_t word = 0;
        for (; row + LANES <= block->rows && word + LANES <= whole_words; word += LANES) {
            const char *from = typed_row(block, dtype, row).data + word * word_bytes;
            vec square[LANES];
            UNROLLED_FOR (int i = 0; i < LANES; i++)
                square[i] = load_whole(from + i * row_bytes, pairs ? SW_F32 : dtype);
            transpose(square);
            UNROLLED_FOR (int i = 0; i < LANES; i++) put(to + (word + i) * width, square[i]);
        }
        for (; word < words; word += LANES) {
            vec square[LANES] = {{0}};
            for (int i = 0; i < LANES && row + i < block->rows; i++)
                square[i] = words_along(typed_row(block, dtype, row + i), pairs, word);
            transpose(square);
            for (int i = 0; i < LANES && word + i < words; i++)
                put(to + (word + i) * width, square[i]);
        }
    }
}

#endif
