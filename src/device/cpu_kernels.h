/* The CPU's kernels in plain C. Each instruction set compiles them once, and the compiler
 * vectorises them; with no fused multiply-add and a fixed order of sums, all give the same bits. */
#ifndef SW_DEVICE_CPU_KERNELS_H
#define SW_DEVICE_CPU_KERNELS_H

#include <string.h>

#include "base/numbers.h"
#include "device/cpu_memory.h"
#include "device/dither.h"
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

/* The moments of at most FUSED_ELEMS elements in fp32: where they lie, or widened into `room`. */
typedef struct wide_moments {
    sw_moments stored;
    float *first, *second;
    _Alignas(64) float room[2][FUSED_ELEMS];
} wide_moments;

static inline float *widened(void *moment, sw_dtype dtype, float *restrict room, int64_t count)
{
    if (!moment || dtype == SW_F32) return moment;
    const uint16_t *halves = moment;
    for (int64_t i = 0; i < count; i++) room[i] = sw_bf16_to_f32(halves[i]);
    return room;
}

static inline void load_moments(wide_moments *self, sw_moments stored, int64_t count)
{
    self->stored = stored;
    self->first = widened(stored.first, stored.dtype, self->room[0], count);
    self->second = widened(stored.second, stored.dtype, self->room[1], count);
}

static inline void round_block(uint16_t *restrict to, const float *restrict from, sw_dither dither,
                               int count)
{
    for (int i = 0; i < count; i++) to[i] = sw_dithered_bf16(from[i], dither, (uint32_t)i);
}

static inline void store_moments(const wide_moments *self, int64_t count)
{
    if (self->stored.dtype == SW_F32 || !self->first) return;
    uint16_t *first = self->stored.first, *second = self->stored.second;
    for (int64_t at = 0; at < count; at += SW_BLOCK_ELEMS) {
        int length = (int)sw_min(SW_BLOCK_ELEMS, count - at);
        sw_dithers dithers = sw_dithers_at(&self->stored, at);
        round_block(first + at, self->first + at, dithers.first, length);
        if (second) round_block(second + at, self->second + at, dithers.second, length);
    }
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

/* LAMB's direction is that of the moments as they are stored. */
static inline void move_lamb_moments(const sw_update_rule *rule, const float *weights,
                                     const float *gradient, wide_moments *moments, int64_t count)
{
    move_moments(*rule, weights, gradient, moments->first, moments->second, count);
    store_moments(moments, count);
    load_moments(moments, moments->stored, count);
}

static inline sw_moments copy_moments(sw_moments moments, float room[2][FUSED_ELEMS], int64_t count)
{
    size_t size_bytes = (size_t)count * (moments.dtype == SW_F32 ? 4 : 2);
    moments.first = memcpy(room[0], moments.first, size_bytes);
    moments.second = memcpy(room[1], moments.second, size_bytes);
    return moments;
}

static inline void cpu_lamb_moments(const sw_device *self, const sw_update_rule *rule,
                                    const sw_update_buffers *buffers, int64_t count,
                                    sw_exact_sum squares[2])
{
    for (int64_t at = 0; at < count; at += FUSED_ELEMS) {
        int64_t length = sw_min(FUSED_ELEMS, count - at);
        const float *weights = buffers->weights.master + at;
        _Alignas(64) float direction[FUSED_ELEMS], trial[2][FUSED_ELEMS];
        wide_moments moments;
        sw_moments stored = sw_moments_at(buffers->moments, at);
        if (rule->defers_moments) stored = copy_moments(stored, trial, length);
        load_moments(&moments, stored, length);
        move_lamb_moments(rule, weights, buffers->gradient + at, &moments, length);
        for (int64_t i = 0; i < length; i++)
            direction[i] = lamb_direction(rule, moments.first[i], moments.second[i], weights[i]);
        cpu_sum_squares(self, weights, length, &squares[0]);
        cpu_sum_squares(self, direction, length, &squares[1]);
    }
}

static inline void move_momentum(sw_update_rule rule, float *restrict gradient,
                                 float *restrict momentum, int64_t count)
{
    for (int64_t i = 0; i < count; i++) {
        float gain = rule.first_gain * (gradient[i] * rule.gradient_factor);
        momentum[i] = rule.first_keep * momentum[i] + gain;
        gradient[i] = rule.nesterov ? rule.first_keep * momentum[i] + gain : momentum[i];
    }
}

static inline void cpu_muon_momentum(const sw_device *self, const sw_update_rule *rule,
                                     float *gradient, const sw_moments *stored, int64_t count)
{
    (void)self;
    for (int64_t at = 0; at < count; at += FUSED_ELEMS) {
        int64_t length = sw_min(FUSED_ELEMS, count - at);
        wide_moments moments;
        load_moments(&moments, sw_moments_at(*stored, at), length);
        move_momentum(*rule, gradient + at, moments.first, length);
        store_moments(&moments, length);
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

/* The usual case has a loop of its own, so that its arithmetic hides the wait for memory. */
static inline void step_adamw_block(sw_update_rule rule, float *restrict weights,
                                    const float *restrict gradient, uint16_t *restrict first,
                                    uint16_t *restrict second, sw_dithers dithers, int count)
{
    for (int i = 0; i < count; i++) {
        float g = effective_gradient(&rule, gradient[i], weights[i]);
        float mean = next_first(&rule, sw_bf16_to_f32(first[i]), g);
        float square = next_second(&rule, sw_bf16_to_f32(second[i]), g);
        first[i] = sw_dithered_bf16(mean, dithers.first, (uint32_t)i);
        second[i] = sw_dithered_bf16(square, dithers.second, (uint32_t)i);
        weights[i] =
            weights[i] * rule.weight_keep - rule.step_size * adam_direction(&rule, mean, square);
    }
}

static inline void step_adamw_in_bf16(const sw_update_rule *rule, float *weights,
                                      const float *gradient, sw_moments stored, int64_t count)
{
    uint16_t *first = stored.first, *second = stored.second;
    for (int64_t at = 0; at < count; at += SW_BLOCK_ELEMS)
        step_adamw_block(*rule, weights + at, gradient + at, first + at, second + at,
                         sw_dithers_at(&stored, at), (int)sw_min(SW_BLOCK_ELEMS, count - at));
}

/* The direction is worked out again, which is cheaper than having stored it. */
static inline void step_lamb(sw_update_rule rule, float *restrict weights,
                             const float *restrict first, const float *restrict second,
                             int64_t count)
{
    for (int64_t i = 0; i < count; i++)
        weights[i] -= rule.step_size * lamb_direction(&rule, first[i], second[i], weights[i]);
}

static inline void step_weights(const sw_update_rule *rule, float *weights, const float *gradient,
                                sw_moments stored, int64_t count)
{
    if (rule->algorithm == SW_ADAMW && stored.first && stored.dtype == SW_BF16) {
        step_adamw_in_bf16(rule, weights, gradient, stored, count);
        return;
    }
    wide_moments moments;
    load_moments(&moments, stored, count);
    if (rule->defers_moments) move_lamb_moments(rule, weights, gradient, &moments, count);
    if (rule->algorithm == SW_SGD || !moments.first)
        step_sgd(*rule, weights, gradient, moments.first, count);
    else if (rule->algorithm == SW_ADAMW)
        step_adamw(*rule, weights, gradient, moments.first, moments.second, count);
    else
        step_lamb(*rule, weights, moments.first, moments.second, count);
    if (rule->algorithm != SW_LAMB) store_moments(&moments, count);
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
            step_weights(rule, weights.master, buffers->gradient + at,
                         sw_moments_at(buffers->moments, at), length);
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
