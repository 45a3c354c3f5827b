/* A sum of doubles whose result doesn't depend on their order or grouping: a long fixed-point
 * number in 32-bit limbs, each kept in 64 bits so that carries can wait.
 *
 * It spans squares of fp32 values. Parts of a term below 2^-320 are dropped, a term of 2^320 or
 * more counts as infinite, and it holds 2^31 terms. A zeroed struct is an empty sum. */
#ifndef SW_BASE_EXACT_SUM_H
#define SW_BASE_EXACT_SUM_H

#include <stdint.h>
#include <string.h>

#include "base/inline.h"

#define SW_EXACT_SUM_LIMBS 21
#define SW_EXACT_SUM_LIMB_BITS 32
#define SW_EXACT_SUM_LOWEST_EXPONENT (-320)
#define SW_EXACT_SUM_LIMIT 0x1p320

typedef struct sw_exact_sum {
    int64_t limb[SW_EXACT_SUM_LIMBS];
    double non_finite; /* the plain sum of the terms that are infinite or NaN */
} sw_exact_sum;

/* What a term adds to the limbs from `first` on. */
typedef struct sw_exact_term {
    int first;
    int64_t low, middle, high;
} sw_exact_term;

/* `term` is below the limit in magnitude. */
SW_INLINE sw_exact_term sw_exact_term_of(double term)
{
    sw_exact_term parts = {0, 0, 0, 0};
    uint64_t bits;
    memcpy(&bits, &term, sizeof bits);
    uint64_t mantissa = (bits & 0xfffffffffffffU) | 0x10000000000000U;
    int position = (int)(bits >> 52 & 0x7ff) - 1075 - SW_EXACT_SUM_LOWEST_EXPONENT;
    if (position <= -53) return parts;
    if (position < 0) {
        mantissa >>= -position;
        position = 0;
    }
    int64_t sign = term < 0 ? -1 : 1;
    int shift = position % SW_EXACT_SUM_LIMB_BITS;
    uint64_t upper = mantissa >> (SW_EXACT_SUM_LIMB_BITS - shift);
    parts.first = position / SW_EXACT_SUM_LIMB_BITS;
    parts.low = sign * (int64_t)(uint32_t)(mantissa << shift);
    parts.middle = sign * (int64_t)(uint32_t)upper;
    parts.high = sign * (int64_t)(upper >> SW_EXACT_SUM_LIMB_BITS);
    return parts;
}

void sw_exact_sum_add(sw_exact_sum *sum, double term);
void sw_exact_sum_merge(sw_exact_sum *sum, const sw_exact_sum *other);
double sw_exact_sum_value(const sw_exact_sum *sum);

#endif
