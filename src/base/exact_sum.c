#include "base/exact_sum.h"

#include <math.h>
#include <string.h>

#define LIMB_BITS 32
#define LIMB_MASK 0xffffffffU
#define LOWEST_EXPONENT (-320)

void sw_exact_sum_add(sw_exact_sum *sum, double term)
{
    if (!(fabs(term) < 0x1p320)) {
        sum->non_finite += term * INFINITY;
        return;
    }
    uint64_t bits;
    memcpy(&bits, &term, sizeof bits);
    uint64_t mantissa = (bits & 0xfffffffffffffU) | 0x10000000000000U;
    int position = (int)(bits >> 52 & 0x7ff) - 1075 - LOWEST_EXPONENT;
    if (position <= -53) return;
    if (position < 0) {
        mantissa >>= -position;
        position = 0;
    }
    int64_t sign = term < 0 ? -1 : 1;
    int64_t *limb = &sum->limb[position / LIMB_BITS];
    int shift = position % LIMB_BITS;
    uint64_t upper = mantissa >> (LIMB_BITS - shift);
    limb[0] += sign * (int64_t)((mantissa << shift) & LIMB_MASK);
    limb[1] += sign * (int64_t)(upper & LIMB_MASK);
    limb[2] += sign * (int64_t)(upper >> LIMB_BITS);
}

void sw_exact_sum_merge(sw_exact_sum *sum, const sw_exact_sum *other)
{
    for (int i = 0; i < SW_EXACT_SUM_LIMBS; i++) sum->limb[i] += other->limb[i];
    sum->non_finite += other->non_finite;
}

double sw_exact_sum_value(const sw_exact_sum *sum)
{
    if (sum->non_finite != 0) return sum->non_finite;
    /* Carrying towards zero keeps a negative total free of long runs of ones. */
    double value = 0;
    int64_t carry = 0;
    for (int i = 0; i < SW_EXACT_SUM_LIMBS; i++) {
        int64_t limb = sum->limb[i] + carry;
        carry = i + 1 < SW_EXACT_SUM_LIMBS ? limb / (1LL << LIMB_BITS) : 0;
        value +=
            ldexp((double)(limb - carry * (1LL << LIMB_BITS)), i * LIMB_BITS + LOWEST_EXPONENT);
    }
    return value;
}
