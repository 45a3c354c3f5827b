/* The engine's kernels. They round as the CPU's do, with no fused multiply-add, and sum in the
 * CPU's order, so they give its bits. All but the product are bound by memory. */
#include <math.h>
#include <string.h>

#include <shardwright/optim.h>

extern "C" {
#include "device/cuda/kernels.h"
#include "device/formulas.h"
}

namespace
{
constexpr int THREADS = 256;
constexpr int TILE_ELEMS = 4 * THREADS;
constexpr int BLOCKS_AT_ONCE = THREADS / SW_SUM_LANES;
constexpr int SUM_TILE_ELEMS = 4 * BLOCKS_AT_ONCE * SW_BLOCK_ELEMS;

/* Calls `op` on each index. */
template <typename Op> __global__ void __launch_bounds__(THREADS) each(Op op, int64_t count)
{
    int64_t first = (int64_t)blockIdx.x * TILE_ELEMS + threadIdx.x;
#pragma unroll
    for (int offset = 0; offset < TILE_ELEMS; offset += THREADS)
        if (first + offset < count) op(first + offset);
}

/* An sw_exact_sum as words. Integer atomics give the same result in any order. */
using word = unsigned long long;
constexpr int WORDS = SW_EXACT_SUM_LIMBS + 1;
constexpr int NON_FINITE = SW_EXACT_SUM_LIMBS;
static_assert(sizeof(sw_exact_sum) == WORDS * sizeof(word), "an exact sum is limbs and a double");

/* Of terms that aren't negative, the sum is infinity unless one is NaN: the OR of their bits. */
__device__ void add_term(word *sum, double term)
{
    if (!(term < SW_EXACT_SUM_LIMIT)) {
        atomicOr(&sum[NON_FINITE], term > 0 ? 0x7ff0000000000000ULL : 0x7ff8000000000000ULL);
        return;
    }
    sw_exact_term parts = sw_exact_term_of(term);
    atomicAdd(&sum[parts.first], (word)parts.low);
    atomicAdd(&sum[parts.first + 1], (word)parts.middle);
    atomicAdd(&sum[parts.first + 2], (word)parts.high);
}

/* `op` gives Op::SUMS values for each index. A thread is one of a block's SW_SUM_LANES lanes. */
template <typename Op>
__global__ void __launch_bounds__(THREADS) sum_each(Op op, int64_t count, word *sums)
{
    __shared__ word partial[Op::SUMS * WORDS];
    int thread = (int)threadIdx.x, lane = thread % SW_SUM_LANES;
    if (thread < Op::SUMS * WORDS) partial[thread] = 0;
    __syncthreads();

    int64_t tile = (int64_t)blockIdx.x * SUM_TILE_ELEMS;
    for (int64_t start = tile; start < count && start < tile + SUM_TILE_ELEMS;
         start += BLOCKS_AT_ONCE * SW_BLOCK_ELEMS) {
        int64_t first = start + thread / SW_SUM_LANES * SW_BLOCK_ELEMS + lane;
        double squares[Op::SUMS] = {};
#pragma unroll 4
        for (int row = 0; row < SW_BLOCK_ELEMS; row += SW_SUM_LANES) {
            float values[Op::SUMS] = {};
            if (first + row < count) op(first + row, values);
            for (int k = 0; k < Op::SUMS; k++) squares[k] += (double)values[k] * values[k];
        }
#pragma unroll
        for (int k = 0; k < Op::SUMS; k++) {
            for (int width = SW_SUM_LANES / 2; width > 0; width /= 2)
                squares[k] += __shfl_down_sync(0xffffffffU, squares[k], width);
            if (lane == 0 && first < count) add_term(partial + k * WORDS, squares[k]);
        }
    }
    __syncthreads();

    if (thread >= Op::SUMS * WORDS || partial[thread] == 0) return;
    if (thread % WORDS == NON_FINITE)
        atomicOr(&sums[thread], partial[thread]);
    else
        atomicAdd(&sums[thread], partial[thread]);
}

__device__ void store_as(void *to, sw_dtype dtype, int64_t i, float value)
{
    if (dtype == SW_F32)
        static_cast<float *>(to)[i] = value;
    else
        static_cast<uint16_t *>(to)[i] =
            dtype == SW_BF16 ? sw_f32_to_bf16(value) : sw_f32_to_f16(value);
}

__device__ void store_weight(const sw_weights &to, int64_t i, float value)
{
    to.master[i] = value;
    if (to.copy) store_as(to.copy, to.copy_dtype, i, value);
}

struct add_op {
    float *sum;
    sw_terms terms;
    __device__ void operator()(int64_t i) const
    {
        float total = terms.replaces ? terms.at[0][i] : sum[i] + terms.at[0][i];
#pragma unroll 8
        for (int term = 1; term < terms.count; term++) total += terms.at[term][i];
        sum[i] = total;
    }
};

struct cast_op {
    void *to;
    sw_dtype dtype;
    const float *from;
    __device__ void operator()(int64_t i) const
    {
        store_as(to, dtype, i, from[i]);
    }
};

struct read_op {
    static constexpr int SUMS = 1;
    const float *from;
    __device__ void operator()(int64_t i, float *values) const
    {
        values[0] = from[i];
    }
};

struct lamb_op {
    static constexpr int SUMS = 2;
    sw_update_rule rule;
    sw_update_buffers on;
    __device__ void operator()(int64_t i, float *values) const
    {
        float weight = on.weights.master[i], g = effective_gradient(&rule, on.gradient[i], weight);
        float first = next_first(&rule, on.first[i], g),
              second = next_second(&rule, on.second[i], g);
        on.first[i] = first;
        on.second[i] = second;
        values[0] = weight;
        values[1] = lamb_direction(&rule, first, second, weight);
    }
};

struct update_op {
    sw_update_rule rule;
    sw_update_buffers on;

    __device__ float stepped(int64_t i, float weight) const
    {
        if (rule.algorithm == SW_LAMB && on.first)
            return weight -
                   rule.step_size * lamb_direction(&rule, on.first[i], on.second[i], weight);
        float g = effective_gradient(&rule, on.gradient[i], weight);
        if (!on.first) return weight - rule.step_size * g;
        float first = next_first(&rule, on.first[i], g);
        if (rule.algorithm == SW_SGD) {
            on.first[i] = first;
            return weight - rule.step_size * (rule.nesterov ? g + rule.first_keep * first : first);
        }
        float second = next_second(&rule, on.second[i], g);
        on.first[i] = first;
        on.second[i] = second;
        return weight * rule.weight_keep - rule.step_size * adam_direction(&rule, first, second);
    }

    __device__ void operator()(int64_t i) const
    {
        float weight = on.weights.master[i];
        if (on.gradient) store_weight(on.weights, i, weight = stepped(i, weight));
        if (on.average.master)
            store_weight(on.average, i,
                         rule.average_keep * on.average.master[i] + rule.average_gain * weight);
    }
};

struct momentum_op {
    sw_update_rule rule;
    float *gradient, *momentum;
    __device__ void operator()(int64_t i) const
    {
        float gain = rule.first_gain * (gradient[i] * rule.gradient_factor);
        float next = rule.first_keep * momentum[i] + gain;
        momentum[i] = next;
        gradient[i] = rule.nesterov ? rule.first_keep * next + gain : next;
    }
};

struct pack_op {
    uint16_t *halves;
    const float *matrix;
    int64_t rows, columns;
    float divisor;
    __device__ void operator()(int64_t i) const
    {
        halves[packed_index(i / columns, i % columns, rows, columns)] =
            sw_f32_to_bf16(matrix[i] / divisor);
    }
};

struct unpack_op {
    float *matrix;
    const uint16_t *halves;
    int64_t rows, columns;
    __device__ void operator()(int64_t i) const
    {
        matrix[i] = sw_bf16_to_f32(halves[packed_index(i / columns, i % columns, rows, columns)]);
    }
};

struct blend_op {
    uint16_t *halves;
    float keep;
    const float *term;
    float gain;
    __device__ void operator()(int64_t i) const
    {
        halves[i] = sw_f32_to_bf16(keep * sw_bf16_to_f32(halves[i]) + gain * term[i]);
    }
};

struct multiply_op {
    sw_product p;
    __device__ void operator()(int64_t i) const
    {
        p.product[i] = product_element(&p, i / p.columns, i % p.columns);
    }
};

cudaLaunchConfig_t grid_for(const sw_device *device, sw_stream stream, int64_t count,
                            int tile_elems)
{
    cudaLaunchConfig_t config = {};
    config.gridDim = dim3((unsigned)((count + tile_elems - 1) / tile_elems));
    config.blockDim = dim3(THREADS);
    config.stream = static_cast<cudaStream_t>(device->native_stream(device, stream));
    return config;
}

template <typename Op>
void run(const sw_device *device, Op op, int64_t count, sw_stream stream = SW_COMPUTE)
{
    if (count == 0) return;
    cudaLaunchConfig_t config = grid_for(device, stream, count, TILE_ELEMS);
    sw_cuda_check(device, "a launch", cudaLaunchKernelEx(&config, each<Op>, op, count));
}

template <typename Op>
void run_sum(const sw_device *device, Op op, int64_t count, sw_exact_sum *sums)
{
    if (count == 0) return;
    cudaLaunchConfig_t config = grid_for(device, SW_COMPUTE, count, SUM_TILE_ELEMS);
    sw_cuda_check(
        device, "a launch",
        cudaLaunchKernelEx(&config, sum_each<Op>, op, count, reinterpret_cast<word *>(sums)));
}

using self = const sw_device *;
using rule = const sw_update_rule *;
using buffers = const sw_update_buffers *;
} // namespace

void sw_cuda_kernels_open(sw_device *device)
{
    device->add = [](self d, sw_stream stream, float *sum, const sw_terms *terms, int64_t count) {
        run(d, add_op{sum, *terms}, count, stream);
    };
    device->cast = [](self d, void *to, sw_dtype dtype, const float *from, int64_t count) {
        run(d, cast_op{to, dtype, from}, count);
    };
    device->sum_squares = [](self d, const float *values, int64_t count, sw_exact_sum *sum) {
        run_sum(d, read_op{values}, count, sum);
    };
    device->lamb_moments = [](self d, rule how, buffers on, int64_t count, sw_exact_sum *squares) {
        run_sum(d, lamb_op{*how, *on}, count, squares);
    };
    device->update = [](self d, rule how, buffers on, int64_t count) {
        run(d, update_op{*how, *on}, count);
    };
    device->muon_momentum = [](self d, rule how, float *gradient, float *momentum, int64_t count) {
        run(d, momentum_op{*how, gradient, momentum}, count);
    };
    device->muon_pack = [](self d, uint16_t *halves, const float *matrix, int64_t rows,
                           int64_t columns, float divisor) {
        run(d, pack_op{halves, matrix, rows, columns, divisor}, rows * columns);
    };
    device->muon_unpack = [](self d, float *matrix, const uint16_t *halves, int64_t rows,
                             int64_t columns) {
        run(d, unpack_op{matrix, halves, rows, columns}, rows * columns);
    };
    device->muon_blend = [](self d, uint16_t *halves, float keep, const float *term, float gain,
                            int64_t count) {
        run(d, blend_op{halves, keep, term, gain}, count);
    };
    device->multiply = [](self d, const sw_product *p) {
        run(d, multiply_op{*p}, p->rows * p->columns);
    };

    /* CUDA loads a kernel at its first use, and may wait for the whole GPU to do so. The service
     * thread, which launches this one, must never wait for that. */
    cudaFuncAttributes attributes;
    sw_cuda_check(device, "cudaFuncGetAttributes",
                  cudaFuncGetAttributes(&attributes, reinterpret_cast<const void *>(each<add_op>)));
}
