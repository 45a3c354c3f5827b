/* Stochastic rounding of moments to bf16. Rounding to nearest would lose every change below half a
 * last place, which under beta2 = 0.999 is all of the second moment's decay. So 16 random bits, the
 * dither, are added below the last place before those are cut off, which is right on average.
 *
 * One draw of the generator serves a block of a tensor: element i gets the top of a + b * i, with a
 * and b drawn for each slot. These are uniform and pairwise independent (Dietzfelbinger, "Universal
 * hashing and k-wise independent random variables via integer arithmetic without primes", 1996),
 * so sums of the errors have the variance that a draw for each element would give. */
#ifndef SW_DEVICE_DITHER_H
#define SW_DEVICE_DITHER_H

#include "base/half.h"
#include "device/device.h"

typedef struct sw_dither {
    uint32_t start, stride;
} sw_dither;

typedef struct sw_dithers {
    sw_dither first, second;
} sw_dithers;

/* For the block that has a buffer's element `at`. */
SW_INLINE sw_dithers sw_dithers_at(const sw_moments *moments, int64_t at)
{
    uint32_t block = moments->first_block + (uint32_t)(at / SW_BLOCK_ELEMS);
    sw_random_block bits = sw_random_block_at(moments->random, block);
    return (sw_dithers){{bits.word[0], bits.word[1]}, {bits.word[2], bits.word[3]}};
}

SW_INLINE uint16_t sw_dithered_bf16(float value, sw_dither dither, uint32_t index_in_block)
{
    uint32_t bits = sw_f32_bits(value);
    uint32_t raised = bits + ((dither.start + dither.stride * index_in_block) >> 16);
    return (uint16_t)((value != value ? 0x7fc00000U : raised) >> 16);
}

#endif
