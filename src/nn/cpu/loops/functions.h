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
    vec series = fmadd(r, splat(1.0F / 5040), splat(1.0F / 720));
    series = fmadd(r, series, splat(1.0F / 120));
    series = fmadd(r, series, splat(1.0F / 24));
    series = fmadd(r, series, splat(1.0F / 6));
    series = fmadd(r, series, splat(0.5F));
    series = fmadd(r, fmadd(r, series, splat(1)), splat(1));
    vec power = (vec)(((uvec)shifted + 127U) << 23);
    ivec vanishes = x < -64.0F;
    return choose(vanishes, splat(0), series) * choose(vanishes, splat(0), power);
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

/* One group of a line's random bits, in the order that nn/dropout.h defines. */
typedef struct dropout_group {
    uint16_t bits[SW_DROPOUT_GROUP];
} dropout_group;

/* A lane holds one block's word in its low half; what is in the high half never matters. */
static void draw_group(const sw_dropout_line *line, int64_t group, dropout_group *out)
{
    static const uint64_t numbers[] = {0, 1, 2, 3, 4, 5, 6, 7};
    wide_vec lane, zeros = {0};
    memcpy(&lane, numbers, sizeof lane);
    for (int64_t block = 0; block < SW_DROPOUT_GROUP_BLOCKS; block += LANES / 2) {
        wide_vec c0 =
            lane + line->first_block + (uint64_t)(group * SW_DROPOUT_GROUP_BLOCKS + block);
        wide_vec c1 = c0 >> 32;
        wide_vec c2 = zeros + line->random.stream[0], c3 = zeros + line->random.stream[1];
        wide_vec k0 = zeros + line->random.key[0], k1 = zeros + line->random.key[1];
        for (int round = 0; round < SW_PHILOX_ROUNDS; round++) {
            wide_vec product0 = multiply_low(c0, SW_PHILOX_MULTIPLIER_0);
            wide_vec product1 = multiply_low(c2, SW_PHILOX_MULTIPLIER_1);
            c0 = (product1 >> 32) ^ c1 ^ k0;
            c1 = product1;
            c2 = (product0 >> 32) ^ c3 ^ k1;
            c3 = product0;
            k0 += SW_PHILOX_KEY_STEP_0;
            k1 += SW_PHILOX_KEY_STEP_1;
        }
        wide_vec front = (c0 & UINT32_MAX) | c1 << 32, back = (c2 & UINT32_MAX) | c3 << 32;
        memcpy(&out->bits[4 * block], &front, sizeof front);
        memcpy(&out->bits[SW_DROPOUT_GROUP / 2 + 4 * block], &back, sizeof back);
    }
}

/* Dropout of the elements from `element` on. Calls go through a line in order, from the start of a
 * group, with the same `group`. */
INLINE vec drop_by(vec x, const sw_dropout_line *line, int64_t element, dropout_group *group,
                   float scale)
{
    if (!line->threshold) return x;
    int64_t index = element & (SW_DROPOUT_GROUP - 1);
    if (index == 0) draw_group(line, element / SW_DROPOUT_GROUP, group);
    half_vec bits;
    memcpy(&bits, &group->bits[index], sizeof bits);
    return x * choose((ivec)widen(bits) < (int32_t)line->threshold, splat(0), splat(scale));
}

INLINE vec drop(vec x, const sw_dropout_line *line, int64_t element, dropout_group *group)
{
    return drop_by(x, line, element, group, line->scale);
}

#endif
