#include "base/exact_sum.h"

#include <math.h>

#define LIMB_BITS SW_EXACT_SUM_LIMB_BITS

void sw_exact_sum_add(sw_exact_sum *sum, double term)
{
    if (!(fabs(term) < SW_EXACT_SUM_LIMIT)) {
        sum->non_finite += term * INFINITY;
        return;
    }
    sw_exact_term parts = sw_exact_term_of(term);
    sum->limb[parts.first] += parts.low;
    sum->limb[parts.first + 1] += parts.middle;
    sum->limb[parts.first + 2] += parts.high;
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
        value += ldexp((double)(limb - carry * (1LL << LIMB_BITS)),
                       i * LIMB_BITS + SW_EXACT_SUM_LOWEST_EXPONENT);
    }
    return value;
}
