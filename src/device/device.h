/* The device table: memory, and the kernels that the engine and the optimizers run on flat buffers.
 * An element's result never depends on where a buffer is cut, as long as cuts fall on blocks. */
#ifndef SW_DEVICE_DEVICE_H
#define SW_DEVICE_DEVICE_H

#include <shardwright/optim.h>

#include "base/cpu.h"
#include "base/exact_sum.h"

/* Master weights with their copy in the compute type, which is NULL for fp32. */
typedef struct sw_weights {
    float *master;
    void *copy;
    sw_dtype copy_dtype;
} sw_weights;

/* The constants of one tensor's update. */
typedef struct sw_update_rule {
    sw_algorithm algorithm;
    float gradient_factor;        /* averages, unscales and clips */
    float coupled_decay;          /* times the weight, added to the gradient */
    float direction_decay;        /* LAMB: times the weight, added to the direction */
    float weight_keep;            /* AdamW: 1 - lr * decay */
    float step_size;              /* the rate, times LAMB's trust ratio */
    float first_keep, first_gain; /* of momentum, or of the first moment */
    float second_keep, second_gain;
    float first_correction, second_correction; /* 1 / c1 and 1 / sqrt(c2) */
    float eps;
    bool nesterov;
    float average_keep, average_gain;
} sw_update_rule;

typedef struct sw_update_buffers {
    sw_weights weights;
    const float *gradient; /* NULL moves only the average */
    float *first, *second; /* NULL where the rule has none */
    sw_weights average;    /* its master is NULL if there is none */
} sw_update_buffers;

typedef struct sw_device {
    const char *name;
    /* Zeroed and page-aligned; NULL sets the message. */
    void *(*alloc)(size_t size_bytes);
    void (*free)(void *memory, size_t size_bytes);
    void (*copy)(void *to, const void *from, size_t size_bytes);
    void (*zero)(void *memory, size_t size_bytes);
    void (*add)(float *sum, const float *term, int64_t count);
    void (*cast)(void *to, sw_dtype dtype, const float *from, int64_t count);
    /* Adds one term to `sum` for each block of SW_BLOCK_ELEMS values. */
    void (*sum_squares)(const float *values, int64_t count, sw_exact_sum *sum);
    /* LAMB's first pass: moves the moments on, and sums the squares of weights and direction. */
    void (*lamb_moments)(const sw_update_rule *rule, const sw_update_buffers *buffers,
                         int64_t count, sw_exact_sum squares[2]);
    /* Muon's first pass: moves the momentum on, and puts the direction in the gradient's place. */
    void (*muon_momentum)(const sw_update_rule *rule, float *gradient, float *momentum,
                          int64_t count);
    /* Updates state, weights, average and their compute copies in one pass over memory. */
    void (*update)(const sw_update_rule *rule, const sw_update_buffers *buffers, int64_t count);
} sw_device;

/* Every level gives the bits of SW_ISA_BASELINE, the reference. */
const sw_device *sw_device_cpu(sw_isa isa);

static inline sw_weights sw_weights_at(sw_weights weights, int64_t offset)
{
    if (weights.master) weights.master += offset;
    if (weights.copy) weights.copy = (uint16_t *)weights.copy + offset;
    return weights;
}

#endif
