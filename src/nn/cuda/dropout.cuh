/* The masks of nn/dropout.h, drawn on the GPU. */
#ifndef SW_NN_CUDA_DROPOUT_CUH
#define SW_NN_CUDA_DROPOUT_CUH

#include "nn/cuda/chunk.cuh"

/* A sw_dropout, with all that rows have in common worked out. */
struct dropout_site {
    uint32_t threshold;
    float scale;
    sw_random random;
    const sw_origin *origins;
};

inline dropout_site site_of(const sw_dropout &dropout)
{
    return {dropout.threshold,
            (float)SW_DROPOUT_LEVELS / (float)(SW_DROPOUT_LEVELS - dropout.threshold),
            sw_random_parent(dropout.seed, SW_RANDOM_DROPOUT, dropout.site, dropout.step),
            dropout.origins};
}

struct dropout_line {
    sw_random random;
    uint64_t first_block;
};

/* Only for a site that drops something. */
__device__ inline dropout_line line_of(const dropout_site &site, int64_t row, int head = 0,
                                       int head_count = 1)
{
    sw_origin origin = site.origins[row];
    return {sw_random_derive(site.random, (uint64_t)origin.sample_id),
            (uint64_t)(origin.position * head_count + head) << 32};
}

/* Bit i is set if element `first` + i is kept, and bit 8 + i if that half a group further is.
 * `first` is a multiple of 8 in the lower half of its group. */
__device__ inline uint32_t draw_kept(const dropout_site &site, const dropout_line &line, int first)
{
    int block = first / SW_DROPOUT_GROUP * SW_DROPOUT_GROUP_BLOCKS + first % SW_DROPOUT_GROUP / 4;
    uint32_t kept = 0;
#pragma unroll
    for (int next = 0; next < 2; next++) {
        sw_random_block bits = sw_random_block_at(line.random, line.first_block + block + next);
        FOR_CHUNK (i) {
            uint32_t level = bits.word[i / 2] >> i % 2 * 16 & 0xffffU;
            kept |= (uint32_t)(level >= site.threshold) << (i / 4 * 8 + next * 4 + i % 4);
        }
    }
    return kept;
}

/* The low 8 bits are those of the chunk at `first`. */
__device__ inline uint32_t kept_in_chunk(const dropout_site &site, const dropout_line &line,
                                         int first)
{
    constexpr int HALF = SW_DROPOUT_GROUP / 2;
    return draw_kept(site, line, first & ~HALF) >> (first & HALF ? 8 : 0);
}

__device__ inline chunk dropped(chunk values, const dropout_site &site, int64_t row, int64_t col)
{
    if (!site.threshold) return values;
    uint32_t kept = kept_in_chunk(site, line_of(site, row), (int)col);
    FOR_CHUNK (i) values.at[i] *= kept >> i & 1 ? site.scale : 0;
    return values;
}

#endif
