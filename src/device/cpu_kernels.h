/* The CPU's kernels in plain C. Each instruction set compiles them once, and the compiler
 * vectorises them; with no fused multiply-add and a fixed order of sums, all give the same bits. */
#ifndef SW_DEVICE_CPU_KERNELS_H
#define SW_DEVICE_CPU_KERNELS_H

#include <string.h>

#include "base/numbers.h"
#include "device/cpu_memory.h"
#include "device/formulas.h"

/* Short enough that the stages of a fused pass find each other's results in the first cache. */
#define FUSED_ELEMS 1024

extern const sw_device sw_device_cpu_ref, sw_device_cpu_avx2, sw_device_cpu_avx512;

static inline void add_term(float *restrict sum, const float *restrict term, int64_t count)
{
    for (int64_t i = 0; i < count; i++) sum[i] += term[i];
}

static inline void cpu_add(const sw_device *self, sw_stream stream, float *sum,
                           const sw_terms *terms, int64_t count)
{
    (void)self, (void)stream;
    if (terms->replaces) memcpy(sum, terms->at[0], (size_t)count * sizeof *sum);
    for (int term = terms->replaces; term < terms->count; term++)
        add_term(sum, terms->at[term], count);
}

static inline void cpu_cast(const sw_device *self, void *restrict to, sw_dtype dtype,
                            const float *restrict from, int64_t count)
{
    (void)self;
    uint16_t *halves = to;
    if (dtype == SW_BF16)
        for (int64_t i = 0; i < count; i++) halves[i] = sw_f32_to_bf16(from[i]);
    else if (dtype == SW_F16)
        for (int64_t i = 0; i < count; i++) halves[i] = sw_f32_to_f16(from[i]);
    else
        memcpy(to, from, (size_t)count * sizeof *from);
}

static inline double block_squares(const float values[SW_BLOCK_ELEMS])
{
    double lanes[SW_SUM_LANES] = {0};
    for (int row = 0; row < SW_BLOCK_ELEMS; row += SW_SUM_LANES) {
#pragma GCC unroll 1 /* keeps GCC vectorising across lanes, not across rows */
        for (int lane = 0; lane < SW_SUM_LANES; lane++)
            lanes[lane] += (double)values[row + lane] * values[row + lane];
    }
    for (int width = SW_SUM_LANES / 2; width > 0; width /= 2)
        for (int lane = 0; lane < width; lane++) lanes[lane] += lanes[lane + width];
    return lanes[0];
}

static inline void cpu_sum_squares(const sw_device *self, const float *values, int64_t count,
                                   sw_exact_sum *sum)
{
    (void)self;
    for (; count >= SW_BLOCK_ELEMS; values += SW_BLOCK_ELEMS, count -= SW_BLOCK_ELEMS)
        sw_exact_sum_add(sum, block_squares(values));
    if (count == 0) return;
    float padded[SW_BLOCK_ELEMS] = {0};
    memcpy(padded, values, (size_t)count * sizeof *values);
    sw_exact_sum_add(sum, block_squares(padded));
}

static inline void move_moments(sw_update_rule rule, const float *restrict weights,
                                const float *restrict gradient, float *restrict first,
                                float *restrict second, int64_t count)
{
    for (int64_t i = 0; i < count; i++) {
        float g = effective_gradient(&rule, gradient[i], weights[i]);
        first[i] = next_first(&rule, first[i], g);
        second[i] = next_second(&rule, second[i], g);
    }
}

static inline void cpu_lamb_moments(const sw_device *self, const sw_update_rule *rule,
                                    const sw_update_buffers *buffers, int64_t count,
                                    sw_exact_sum squares[2])
{
    for (int64_t at = 0; at < count; at += FUSED_ELEMS) {
        int64_t length = sw_min(FUSED_ELEMS, count - at);
        const float *weights = buffers->weights.master + at;
        float *first = buffers->first + at, *second = buffers->second + at;
        float direction[FUSED_ELEMS];
        move_moments(*rule, weights, buffers->gradient + at, first, second, length);
        for (int64_t i = 0; i < length; i++)
            direction[i] = lamb_direction(rule, first[i], second[i], weights[i]);
        cpu_sum_squares(self, weights, length, &squares[0]);
        cpu_sum_squares(self, direction, length, &squares[1]);
    }
}

static inline void cpu_muon_momentum(const sw_device *self, const sw_update_rule *shared_rule,
                                     float *restrict gradient, float *restrict momentum,
                                     int64_t count)
{
    (void)self;
    sw_update_rule rule = *shared_rule;
    for (int64_t i = 0; i < count; i++) {
        float gain = rule.first_gain * (gradient[i] * rule.gradient_factor);
        momentum[i] = rule.first_keep * momentum[i] + gain;
        gradient[i] = rule.nesterov ? rule.first_keep * momentum[i] + gain : momentum[i];
    }
}

static inline void step_sgd(sw_update_rule rule, float *restrict weights,
                            const float *restrict gradient, float *restrict momentum, int64_t count)
{
    for (int64_t i = 0; !momentum && i < count; i++)
        weights[i] -= rule.step_size * effective_gradient(&rule, gradient[i], weights[i]);
    for (int64_t i = 0; momentum && i < count; i++) {
        float g = effective_gradient(&rule, gradient[i], weights[i]);
        momentum[i] = next_first(&rule, momentum[i], g);
        weights[i] -=
            rule.step_size * (rule.nesterov ? g + rule.first_keep * momentum[i] : momentum[i]);
    }
}

static inline void step_adamw(sw_update_rule rule, float *restrict weights,
                              const float *restrict gradient, float *restrict first,
                              float *restrict second, int64_t count)
{
    for (int64_t i = 0; i < count; i++) {
        float g = effective_gradient(&rule, gradient[i], weights[i]);
        first[i] = next_first(&rule, first[i], g);
        second[i] = next_second(&rule, second[i], g);
        weights[i] = weights[i] * rule.weight_keep -
                     rule.step_size * adam_direction(&rule, first[i], second[i]);
    }
}

/* The direction is worked out again, which is cheaper than having stored it. */
static inline void step_lamb(sw_update_rule rule, float *restrict weights,
                             const float *restrict first, const float *restrict second,
                             int64_t count)
{
    for (int64_t i = 0; i < count; i++)
        weights[i] -= rule.step_size * lamb_direction(&rule, first[i], second[i], weights[i]);
}

static inline void step_average(sw_update_rule rule, float *restrict average,
                                const float *restrict weights, int64_t count)
{
    for (int64_t i = 0; i < count; i++)
        average[i] = rule.average_keep * average[i] + rule.average_gain * weights[i];
}

static inline void refresh_copy(const sw_device *self, sw_weights weights, int64_t count)
{
    if (weights.copy) cpu_cast(self, weights.copy, weights.copy_dtype, weights.master, count);
}

static inline void cpu_update(const sw_device *self, const sw_update_rule *rule,
                              const sw_update_buffers *buffers, int64_t count)
{
    for (int64_t at = 0; at < count; at += FUSED_ELEMS) {
        int64_t length = sw_min(FUSED_ELEMS, count - at);
        sw_weights weights = sw_weights_at(buffers->weights, at);
        if (buffers->gradient) {
            const float *gradient = buffers->gradient + at;
            float *first = buffers->first ? buffers->first + at : NULL;
            if (rule->algorithm == SW_SGD || !first)
                step_sgd(*rule, weights.master, gradient, first, length);
            else if (rule->algorithm == SW_ADAMW)
                step_adamw(*rule, weights.master, gradient, first, buffers->second + at, length);
            else
                step_lamb(*rule, weights.master, first, buffers->second + at, length);
            refresh_copy(self, weights, length);
        }
        if (buffers->average.master) {
            sw_weights average = sw_weights_at(buffers->average, at);
            step_average(*rule, average.master, weights.master, length);
            refresh_copy(self, average, length);
        }
    }
}

static inline void cpu_muon_pack(const sw_device *self, uint16_t *halves, const float *matrix,
                                 int64_t rows, int64_t columns, float divisor)
{
    (void)self;
    for (int64_t row = 0; row < rows; row++)
        for (int64_t column = 0; column < columns; column++)
            halves[packed_index(row, column, rows, columns)] =
                sw_f32_to_bf16(matrix[row * columns + column] / divisor);
}

static inline void cpu_muon_unpack(const sw_device *self, float *matrix, const uint16_t *halves,
                                   int64_t rows, int64_t columns)
{
    (void)self;
    for (int64_t row = 0; row < rows; row++)
        for (int64_t column = 0; column < columns; column++)
            matrix[row * columns + column] =
                sw_bf16_to_f32(halves[packed_index(row, column, rows, columns)]);
}

static inline void cpu_muon_blend(const sw_device *self, uint16_t *halves, float keep,
                                  const float *term, float gain, int64_t count)
{
    (void)self;
    for (int64_t i = 0; i < count; i++)
        halves[i] = sw_f32_to_bf16(keep * sw_bf16_to_f32(halves[i]) + gain * term[i]);
}

static inline void cpu_multiply(const sw_device *self, const sw_product *p)
{
    (void)self;
    for (int64_t row = 0; row < p->rows; row++)
        for (int64_t column = 0; column < p->columns; column++)
            p->product[row * p->columns + column] = product_element(p, row, column);
}

#define CPU_DEVICE_TABLE(table_name)                                                               \
    {                                                                                              \
        .name = (table_name), CPU_MEMORY_ENTRIES, .add = cpu_add, .cast = cpu_cast,                \
        .sum_squares = cpu_sum_squares, .lamb_moments = cpu_lamb_moments, .update = cpu_update,    \
        .muon_momentum = cpu_muon_momentum, .muon_pack = cpu_muon_pack,                            \
        .muon_unpack = cpu_muon_unpack, .muon_blend = cpu_muon_blend, .multiply = cpu_multiply,    \
    }

#endif
