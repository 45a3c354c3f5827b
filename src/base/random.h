/* Counter-based random numbers: Philox4x32-10 (Salmon et al., "Parallel random numbers: as easy as
 * 1, 2, 3", 2011). A value is a function of what it is for, never of the rank or thread that asks.
 */
#ifndef SW_BASE_RANDOM_H
#define SW_BASE_RANDOM_H

#include <stdint.h>

#include "base/inline.h"

#define SW_PHILOX_ROUNDS 10
#define SW_PHILOX_MULTIPLIER_0 0xD2511F53U
#define SW_PHILOX_MULTIPLIER_1 0xCD9E8D57U
#define SW_PHILOX_KEY_STEP_0 0x9E3779B9U
#define SW_PHILOX_KEY_STEP_1 0xBB67AE85U

typedef enum sw_random_purpose {
    SW_RANDOM_INIT = 1,
    SW_RANDOM_DROPOUT = 2,
    SW_RANDOM_MASKING = 3,
    SW_RANDOM_SHUFFLE = 4,
    SW_RANDOM_TEST = 5,
    SW_RANDOM_NEXT_TOKEN = 8,
    SW_RANDOM_MOMENTS = 12
} sw_random_purpose;

typedef struct sw_random_block {
    uint32_t word[4];
} sw_random_block;

/* An endless sequence of blocks, any of which can be had directly. */
typedef struct sw_random {
    uint32_t key[2];
    uint32_t stream[2]; /* the counter's upper half */
} sw_random;

SW_INLINE sw_random_block sw_random_block_at(sw_random random, uint64_t index)
{
    uint32_t c0 = (uint32_t)index, c1 = (uint32_t)(index >> 32);
    uint32_t c2 = random.stream[0], c3 = random.stream[1];
    uint32_t k0 = random.key[0], k1 = random.key[1];
    for (int round = 0; round < SW_PHILOX_ROUNDS; round++) {
        uint64_t product0 = (uint64_t)SW_PHILOX_MULTIPLIER_0 * c0;
        uint64_t product1 = (uint64_t)SW_PHILOX_MULTIPLIER_1 * c2;
        c0 = (uint32_t)(product1 >> 32) ^ c1 ^ k0;
        c1 = (uint32_t)product1;
        c2 = (uint32_t)(product0 >> 32) ^ c3 ^ k1;
        c3 = (uint32_t)product0;
        k0 += SW_PHILOX_KEY_STEP_0;
        k1 += SW_PHILOX_KEY_STEP_1;
    }
    return (sw_random_block){{c0, c1, c2, c3}};
}

/* Philox itself derives a sequence from its parent and one more value. */
SW_INLINE sw_random sw_random_derive(sw_random parent, uint64_t value)
{
    sw_random_block block = sw_random_block_at(parent, value);
    return (sw_random){{block.word[0], block.word[1]}, {block.word[2], block.word[3]}};
}

/* What sw_random_make() derives each sample's sequence from. */
sw_random sw_random_parent(uint64_t seed, sw_random_purpose purpose, uint64_t site, uint64_t step);

/* `site` tells apart uses with one purpose, such as the dropouts of a model or its tensors. */
sw_random sw_random_make(uint64_t seed, sw_random_purpose purpose, uint64_t site, uint64_t step,
                         uint64_t sample);

static inline uint32_t sw_random_u32(sw_random random, uint64_t element)
{
    return sw_random_block_at(random, element / 4).word[element % 4];
}

/* In [0, 1). */
static inline float sw_random_uniform(sw_random random, uint64_t element)
{
    return (float)(sw_random_u32(random, element) >> 8) * 0x1p-24F;
}

/* Elements [first, first + count) of a sequence drawn from N(0, stddev^2). */
void sw_random_fill_normal(sw_random random, int64_t first, int64_t count, float stddev,
                           float *out);

#endif
