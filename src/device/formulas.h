/* An element's arithmetic that every device's kernels share. */
#ifndef SW_DEVICE_FORMULAS_H
#define SW_DEVICE_FORMULAS_H

#include <math.h>

#include "base/half.h"
#include "device/device.h"

/* A block's squares are summed down this many columns, and the columns then by halving. */
#define SW_SUM_LANES 16

SW_INLINE float effective_gradient(const sw_update_rule *rule, float gradient, float weight)
{
    return gradient * rule->gradient_factor + rule->coupled_decay * weight;
}

SW_INLINE float next_first(const sw_update_rule *rule, float first, float gradient)
{
    return rule->first_keep * first + rule->first_gain * gradient;
}

SW_INLINE float next_second(const sw_update_rule *rule, float second, float gradient)
{
    return rule->second_keep * second + rule->second_gain * gradient * gradient;
}

SW_INLINE float adam_direction(const sw_update_rule *rule, float first, float second)
{
    return first * rule->first_correction / (sqrtf(second) * rule->second_correction + rule->eps);
}

SW_INLINE float lamb_direction(const sw_update_rule *rule, float first, float second, float weight)
{
    return adam_direction(rule, first, second) + rule->direction_decay * weight;
}

/* Where an element of a matrix lies once it is packed for Muon. */
SW_INLINE int64_t packed_index(int64_t row, int64_t column, int64_t rows, int64_t columns)
{
    return rows > columns ? column * rows + row : row * columns + column;
}

SW_INLINE float product_element(const sw_product *p, int64_t row, int64_t column)
{
    int64_t down = p->b_is_transposed ? 1 : p->columns, across = p->b_is_transposed ? p->depth : 1;
    float sum = 0;
    for (int64_t k = 0; k < p->depth; k++)
        sum += sw_bf16_to_f32(p->a[row * p->depth + k]) *
               sw_bf16_to_f32(p->b[k * down + column * across]);
    return sum;
}

#endif
