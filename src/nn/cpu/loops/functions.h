/* exp, the normal distribution and Philox on vectors. */
#ifndef SW_NN_CPU_LOOPS_FUNCTIONS_H
#define SW_NN_CPU_LOOPS_FUNCTIONS_H

#include "nn/cpu/loops/vector.h"
#include "nn/dropout.h"

/* For x below 88. A NaN stays one. Results that would come near the subnormals, which are slow to
 * compute with, are 0. */
INLINE vec exponential(vec x)
{
    /* x = n ln 2 + r. Adding 1.5 * 2^23 rounds n to an integer and leaves it in the low bits. */
    vec shifted = fmadd(x, splat(1.44269504F), splat(0x1.8p23F));
    vec n = shifted - 0x1.8p23F;
    vec r = fmadd(n, splat(2.12194440e-4F), fmadd(n, splat(-0.693359375F), x));
    /* In pairs of terms, since it is the wait for each result that limits the loops. */
    vec square = r * r, series = fmadd(r, splat(1.0F / 5040), splat(1.0F / 720));
    series = fmadd(square, series, fmadd(r, splat(1.0F / 120), splat(1.0F / 24)));
    series = fmadd(square, series, fmadd(r, splat(1.0F / 6), splat(0.5F)));
    ivec vanishes = x < -64.0F;
    vec power = choose(vanishes, splat(0), (vec)(((uvec)shifted + 127U) << 23));
    return choose(vanishes, splat(0), fmadd(fmadd(square, series, r), power, power));
}

/* The standard normal distribution, within 3e-7 (Abramowitz and Stegun, formula 26.2.17). */
INLINE vec normal_cdf(vec x, vec *density)
{
    vec magnitude = (vec)((uvec)x & 0x7fffffffU);
    vec t = 1.0F / fmadd(magnitude, splat(0.2316419F), splat(1));
    vec series = fmadd(t, splat(1.330274429F), splat(-1.821255978F));
    series = fmadd(t, series, splat(1.781477937F));
    series = fmadd(t, series, splat(-0.356563782F));
    series = fmadd(t, series, splat(0.319381530F));
    *density = exponential(x * x * -0.5F) * 0.39894228F;
    vec tail = *density * t * series;
    return choose(x < 0.0F, tail, 1.0F - tail);
}

INLINE vec sigmoid(vec x)
{
    vec small = exponential((vec)((uvec)x | 0x80000000U));
    return choose(x < 0.0F, small, splat(1)) / (small + 1.0F);
}

/* Near 0, where 1 - exp(-2 x) would cancel, it is its series. */
INLINE vec hyperbolic_tangent(vec x)
{
    vec square = x * x, small = exponential((vec)((uvec)x | 0x80000000U) * 2.0F);
    vec series = fmadd(square, splat(62.0F / 2835), splat(-17.0F / 315));
    series = fmadd(square, fmadd(square, series, splat(2.0F / 15)), splat(-1.0F / 3));
    vec magnitude = (1.0F - small) / (1.0F + small);
    return choose(square < 0.0625F, fmadd(x * square, series, x),
                  choose(x < 0.0F, -magnitude, magnitude));
}

/* One group of a line's random bits, in the order that nn/dropout.h defines. */
typedef struct dropout_group {
    uint16_t bits[SW_DROPOUT_GROUP];
} dropout_group;

/* A lane holds one block's word in its low half; what is in the high half never matters. */
static void draw_group(const sw_dropout_line *line, int64_t group, dropout_group *out)
{
    enum {
        CHAINS = 2
    }; /* a round waits for the last, so two vectors take turns */
    static const uint64_t numbers[] = {0, 1, 2, 3, 4, 5, 6, 7};
    wide_vec lane, zeros = {0};
    memcpy(&lane, numbers, sizeof lane);
    for (int64_t block = 0; block < SW_DROPOUT_GROUP_BLOCKS; block += CHAINS * LANES / 2) {
        wide_vec c0[CHAINS], c1[CHAINS], c2[CHAINS], c3[CHAINS];
        UNROLLED_FOR (int i = 0; i < CHAINS; i++) {
            c0[i] = lane + line->first_block +
                    (uint64_t)(group * SW_DROPOUT_GROUP_BLOCKS + block + i * LANES / 2);
            c1[i] = c0[i] >> 32;
            c2[i] = zeros + line->random.stream[0];
            c3[i] = zeros + line->random.stream[1];
        }
        wide_vec k0 = zeros + line->random.key[0], k1 = zeros + line->random.key[1];
#pragma GCC unroll 1
        for (int round = 0; round < SW_PHILOX_ROUNDS; round++) {
            UNROLLED_FOR (int i = 0; i < CHAINS; i++) {
                wide_vec product0 = multiply_low(c0[i], SW_PHILOX_MULTIPLIER_0);
                wide_vec product1 = multiply_low(c2[i], SW_PHILOX_MULTIPLIER_1);
                c0[i] = (product1 >> 32) ^ (c1[i] ^ k0);
                c1[i] = product1;
                c2[i] = (product0 >> 32) ^ (c3[i] ^ k1);
                c3[i] = product0;
            }
            k0 += SW_PHILOX_KEY_STEP_0;
            k1 += SW_PHILOX_KEY_STEP_1;
        }
        UNROLLED_FOR (int i = 0; i < CHAINS; i++) {
            wide_vec front = (c0[i] & UINT32_MAX) | c1[i] << 32;
            wide_vec back = (c2[i] & UINT32_MAX) | c3[i] << 32;
            uint16_t *bits = &out->bits[4 * block + 2 * i * LANES];
            memcpy(bits, &front, sizeof front);
            memcpy(bits + SW_DROPOUT_GROUP / 2, &back, sizeof back);
        }
    }
}

INLINE vec drop_in_group(vec x, const dropout_group *group, int64_t index, uint32_t threshold,
                         float scale)
{
    if (!threshold) return x;
    half_vec bits;
    memcpy(&bits, &group->bits[index], sizeof bits);
    return x * choose((ivec)widen(bits) < (int32_t)threshold, splat(0), splat(scale));
}

/* Dropout of the elements from `element` on. Calls go through a line in order, from the start of a
 * group, with the same `group`. */
INLINE vec drop(vec x, const sw_dropout_line *line, int64_t element, dropout_group *group)
{
    int64_t index = element & (SW_DROPOUT_GROUP - 1);
    if (line->threshold && index == 0) draw_group(line, element / SW_DROPOUT_GROUP, group);
    return drop_in_group(x, group, index, line->threshold, line->scale);
}

#endif
