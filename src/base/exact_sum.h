/* A sum of doubles whose result doesn't depend on their order or grouping: a long fixed-point
 * number in 32-bit limbs, each kept in 64 bits so that carries can wait.
 *
 * It spans squares of fp32 values. Parts of a term below 2^-320 are dropped, a term of 2^320 or
 * more counts as infinite, and it holds 2^31 terms. A zeroed struct is an empty sum. */
#ifndef SW_BASE_EXACT_SUM_H
#define SW_BASE_EXACT_SUM_H

#include <stdint.h>

#define SW_EXACT_SUM_LIMBS 21

typedef struct sw_exact_sum {
    int64_t limb[SW_EXACT_SUM_LIMBS];
    double non_finite; /* the plain sum of the terms that are infinite or NaN */
} sw_exact_sum;

void sw_exact_sum_add(sw_exact_sum *sum, double term);
void sw_exact_sum_merge(sw_exact_sum *sum, const sw_exact_sum *other);
double sw_exact_sum_value(const sw_exact_sum *sum);

#endif
