/* Rounds blocks to bytes as Note [8-bit products] says. Each lane has a block of its own, so the
 * vectors' width changes no bit. */
#ifndef SW_NN_CPU_INT8_QUANTISE_H
#define SW_NN_CPU_INT8_QUANTISE_H

#include <math.h>

#include "base/numbers.h"
#include "nn/cpu/int8/dots.h"
#include "nn/cpu/int8/loops.h"

/* A line is a row of `a` or a column of `b`. */
typedef struct operand {
    sw_matrix matrix;
    bool depth_is_rows;
} operand;

typedef struct blocks {
    vec words[SW_INT8_BLOCK_WORDS]; /* of four bytes, each with 128 added */
    vec scales;
} blocks;

INLINE void prefetch_at(const char *data, int64_t offset_bytes)
{
    __builtin_prefetch((const void *)((uintptr_t)data + (uintptr_t)offset_bytes), 0, 2);
}

/* Meanwhile the strips that share a cache line take turns to fetch the block below. */
INLINE void read_bf16_down(const char *data, int64_t stride_bytes, int64_t line, vec *values)
{
    const int64_t strips = SW_CACHE_LINE_BYTES / 2 / LANES;
    for (int64_t k = line / LANES % strips; k < SW_INT8_BLOCK; k += strips)
        prefetch_at(data, (SW_INT8_BLOCK + k) * stride_bytes);
#pragma GCC unroll 4
    for (int k = 0; k < SW_INT8_BLOCK; k++)
        values[k] = load_whole(data + k * stride_bytes, SW_BF16);
}

/* Transposes pairs, which takes half the work. */
INLINE void read_bf16_across(const char *data, int64_t stride_bytes, vec *values)
{
    for (int k = 0; k < SW_INT8_BLOCK; k += 2 * LANES) {
        vec square[LANES];
        UNROLLED_FOR (int i = 0; i < LANES; i++) {
            square[i] = load_whole(data + i * stride_bytes + 2 * k, SW_F32);
            if (2 * k % SW_CACHE_LINE_BYTES == 0)
                prefetch_at(data, (LANES + i) * stride_bytes + 2 * k);
        }
        transpose(square);
        UNROLLED_FOR (int i = 0; i < LANES; i++) {
            values[k + 2 * i] = (vec)((uvec)square[i] << 16);
            values[k + 2 * i + 1] = (vec)((uvec)square[i] & 0xffff0000U);
        }
    }
}

/* Any type, with zeros past the edges. */
static void read_any(const sw_matrix *part, bool depth_is_rows, vec *values)
{
    for (int k = 0; k < SW_INT8_BLOCK; k += LANES) {
        for (int i = 0; i < LANES; i++) {
            int64_t row = depth_is_rows ? k + i : i, col = depth_is_rows ? 0 : k;
            bool is_inside = row < part->rows && col < part->cols;
            values[k + i] = is_inside ? load(row_of(part, row), col) : splat(0);
        }
        if (!depth_is_rows) transpose(values + k);
    }
}

INLINE void read_blocks(const operand *from, int64_t line, int64_t block, vec *values)
{
    sw_matrix all = from->matrix;
    bool down = from->depth_is_rows;
    int64_t row = down ? block * SW_INT8_BLOCK : line, col = down ? line : block * SW_INT8_BLOCK;
    sw_matrix part = sw_matrix_block(all, row, col, all.rows - row, all.cols - col);
    bool is_whole =
        part.rows >= (down ? SW_INT8_BLOCK : LANES) && part.cols >= (down ? LANES : SW_INT8_BLOCK);
    if (!is_whole || all.dtype != SW_BF16)
        read_any(&part, down, values);
    else if (down)
        read_bf16_down(part.data, 2 * all.stride, line, values);
    else
        read_bf16_across(part.data, 2 * all.stride, values);
}

INLINE vec without_sign(vec x)
{
    return (vec)((uvec)x & 0x7fffffffU);
}

INLINE vec scales_of(const vec *values)
{
    vec pairs[2] = {splat(0), splat(0)}, squares[2] = {splat(0), splat(0)};
    for (int k = 0; k < SW_INT8_BLOCK; k += 4)
        UNROLLED_FOR (int half = 0; half < 2; half++) {
            vec x = values[k + 2 * half], y = values[k + 2 * half + 1];
            pairs[half] = larger(pairs[half], without_sign(x) + without_sign(y));
            squares[half] += x * x + y * y;
        }
    vec length = larger(squares[0], squares[1]);
    for (int i = 0; i < LANES; i++) length[i] = sqrtf(length[i]);
    vec scales =
        larger(larger(pairs[0], pairs[1]) / SW_INT8_PAIR_LIMIT, length / SW_INT8_LENGTH_LIMIT);
    vec nan_unless_finite = squares[0] * 0 + squares[1] * 0;
    return larger(scales, splat(SW_INT8_LEAST_SCALE)) + nan_unless_finite;
}

/* Block `block` of the lines from `line` on. */
static void quantise(const operand *from, int64_t line, int64_t block, blocks *out)
{
    /* Adding this rounds to the nearest integer, and leaves that in the last bits. */
    const float rounder = 0x1.8p23F;
    const uint32_t rounder_bits = 0x4b400000U;
    vec values[SW_INT8_BLOCK];
    read_blocks(from, line, block, values);
    out->scales = scales_of(values);
    vec inverse = 1 / out->scales;
    for (int word = 0; word < SW_INT8_BLOCK_WORDS; word++) {
        uvec bytes = (uvec){0} + (SIGN_BITS - rounder_bits * 0x01010101U);
        UNROLLED_FOR (int i = 0; i < 4; i++)
            bytes += (uvec)(values[4 * word + i] * inverse + rounder) << 8 * i;
        out->words[word] = (vec)bytes;
    }
}

#endif
