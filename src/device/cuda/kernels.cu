/* The engine's kernels. They round as the CPU's do, with no fused multiply-add, and sum in the
 * CPU's order, so they give its bits. All but the product are bound by memory. */
#include <math.h>
#include <string.h>

#include <shardwright/optim.h>

extern "C" {
#include "device/cuda/kernels.h"
#include "device/dither.h"
#include "device/formulas.h"
}

namespace
{
constexpr int THREADS = 256;
constexpr int TILE_ELEMS = 4 * THREADS;
constexpr int QUAD = 4; /* floats in the widest access */
constexpr int QUADS_ACROSS = SW_SUM_LANES / QUAD;
constexpr int SUM_TILE_ELEMS = THREADS / QUADS_ACROSS * SW_BLOCK_ELEMS;
constexpr int ARGUMENT_BYTES = 4096; /* the most that any CUDA 12 passes to a kernel */

/* NOLINTNEXTLINE(bugprone-macro-parentheses) */
#define UNROLLED(index, count) _Pragma("unroll") for (int index = 0; (index) < (count); (index)++)

/* Calls `op` on each index. */
template <typename Op> __global__ void __launch_bounds__(THREADS) each(Op op, int64_t count)
{
    int64_t first = (int64_t)blockIdx.x * TILE_ELEMS + threadIdx.x;
#pragma unroll
    for (int offset = 0; offset < TILE_ELEMS; offset += THREADS)
        if (first + offset < count) op(first + offset);
}

struct quad {
    float at[QUAD];
};

/* Neighbouring elements of each of a piece's buffers. Those past the end are read as zeros, and not
 * written. */
struct place {
    int64_t first, end;

    __device__ bool moves_whole(const void *address, size_t size_bytes) const
    {
        return first + QUAD <= end && (uintptr_t)address % size_bytes == 0;
    }

    __device__ quad load(const float *from) const
    {
        quad values = {};
        if (!from) return values;
        if (moves_whole(from + first, sizeof(float4))) {
            float4 whole = *reinterpret_cast<const float4 *>(from + first);
            return {{whole.x, whole.y, whole.z, whole.w}};
        }
        UNROLLED (i, QUAD)
            if (first + i < end) values.at[i] = from[first + i];
        return values;
    }

    __device__ void store(float *to, const quad &values) const
    {
        const float *at = values.at;
        if (moves_whole(to + first, sizeof(float4))) {
            *reinterpret_cast<float4 *>(to + first) = {at[0], at[1], at[2], at[3]};
            return;
        }
        UNROLLED (i, QUAD)
            if (first + i < end) to[first + i] = at[i];
    }

    __device__ void store(const sw_weights &to, const quad &values) const
    {
        store(to.master, values);
        if (!to.copy) return;
        unsigned bits[QUAD];
        UNROLLED (i, QUAD)
            bits[i] = to.copy_dtype == SW_BF16 ? sw_f32_to_bf16(values.at[i])
                                               : sw_f32_to_f16(values.at[i]);
        store_halves(to.copy, bits);
    }

    __device__ void store_halves(void *halves, const unsigned *bits) const
    {
        uint16_t *to = static_cast<uint16_t *>(halves) + first;
        if (moves_whole(to, sizeof(uint2))) {
            *reinterpret_cast<uint2 *>(to) = {bits[0] | bits[1] << 16, bits[2] | bits[3] << 16};
            return;
        }
        UNROLLED (i, QUAD)
            if (first + i < end) to[i] = (uint16_t)bits[i];
    }

    __device__ quad load_moment(const void *moment, sw_dtype dtype) const
    {
        if (!moment || dtype == SW_F32) return load(static_cast<const float *>(moment));
        const uint16_t *from = static_cast<const uint16_t *>(moment) + first;
        if (moves_whole(from, sizeof(uint2))) {
            uint2 whole = *reinterpret_cast<const uint2 *>(from);
            return {{sw_f32_from_bits(whole.x << 16), sw_f32_from_bits(whole.x & 0xffff0000U),
                     sw_f32_from_bits(whole.y << 16), sw_f32_from_bits(whole.y & 0xffff0000U)}};
        }
        quad values = {};
        UNROLLED (i, QUAD)
            if (first + i < end) values.at[i] = sw_bf16_to_f32(from[i]);
        return values;
    }

    __device__ void store_dithered(void *to, quad &values, sw_dither dither) const
    {
        unsigned bits[QUAD];
        UNROLLED (i, QUAD) {
            bits[i] =
                sw_dithered_bf16(values.at[i], dither, (uint32_t)(first % SW_BLOCK_ELEMS + i));
            values.at[i] = sw_bf16_to_f32((uint16_t)bits[i]);
        }
        if (to) store_halves(to, bits);
    }

    /* As storing them would. */
    __device__ void round(const sw_moments &to, quad &firsts, quad &seconds) const
    {
        if (to.dtype == SW_F32) return;
        sw_dithers dithers = sw_dithers_at(&to, first);
        store_dithered(nullptr, firsts, dithers.first);
        store_dithered(nullptr, seconds, dithers.second);
    }

    /* Leaves the values as they were stored. */
    __device__ void store(const sw_moments &to, quad &firsts, quad &seconds) const
    {
        if (to.dtype == SW_F32) {
            store(static_cast<float *>(to.first), firsts);
            if (to.second) store(static_cast<float *>(to.second), seconds);
            return;
        }
        sw_dithers dithers = sw_dithers_at(&to, first);
        store_dithered(to.first, firsts, dithers.first);
        if (to.second) store_dithered(to.second, seconds, dithers.second);
    }
};

/* The pieces of one launch. They travel as its argument, so nothing is uploaded. */
template <typename Op> struct batch {
    struct entry {
        Op op;
        int64_t count;
        unsigned first_block;
    };
    static constexpr int ROOM = (ARGUMENT_BYTES - 8) / sizeof(entry);

    int entry_count;
    entry entries[ROOM];

    __device__ const entry &of_this_block() const
    {
        int index = 0;
        for (int step = 64; step > 0; step /= 2)
            if (index + step < entry_count && entries[index + step].first_block <= blockIdx.x)
                index += step;
        return entries[index];
    }
    static_assert(ROOM <= 128, "the search reaches every entry");
};

/* Calls each piece's `op` on each of its places. */
template <typename Op>
__global__ void __launch_bounds__(THREADS) each_quad(const __grid_constant__ batch<Op> pieces)
{
    const auto &piece = pieces.of_this_block();
    int64_t first = (int64_t)(blockIdx.x - piece.first_block) * TILE_ELEMS + threadIdx.x * QUAD;
    if (first < piece.count) piece.op(place{first, piece.count});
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

/* `op` gives Op::SUMS values for each element. A thread has QUAD of a block's SW_SUM_LANES lanes.
 */
template <typename Op>
__global__ void __launch_bounds__(THREADS) sum_each(const __grid_constant__ batch<Op> pieces)
{
    __shared__ word partial[Op::SUMS * WORDS];
    const auto &piece = pieces.of_this_block();
    int thread = (int)threadIdx.x, across = thread % QUADS_ACROSS;
    if (thread < Op::SUMS * WORDS) partial[thread] = 0;
    __syncthreads();

    int64_t count = piece.count,
            first = (int64_t)(blockIdx.x - piece.first_block) * SUM_TILE_ELEMS +
                    thread / QUADS_ACROSS * SW_BLOCK_ELEMS + across * QUAD;
    double squares[Op::SUMS][QUAD] = {};
#pragma unroll 4
    for (int row = 0; row < SW_BLOCK_ELEMS; row += SW_SUM_LANES) {
        quad values[Op::SUMS] = {};
        if (first + row < count) piece.op(place{first + row, count}, values);
#pragma unroll
        for (int k = 0; k < Op::SUMS; k++)
            UNROLLED (i, QUAD) squares[k][i] += (double)values[k].at[i] * values[k].at[i];
    }
#pragma unroll
    for (int k = 0; k < Op::SUMS; k++) {
        double *lanes = squares[k];
#pragma unroll
        for (int width = QUADS_ACROSS / 2; width > 0; width /= 2)
            UNROLLED (i, QUAD) lanes[i] += __shfl_down_sync(0xffffffffU, lanes[i], width);
        if (across == 0 && first < count)
            add_term(partial + k * WORDS, (lanes[0] + lanes[2]) + (lanes[1] + lanes[3]));
    }
    __syncthreads();

    if (thread >= Op::SUMS * WORDS || partial[thread] == 0) return;
    word *sums = reinterpret_cast<word *>(piece.op.sums);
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
    sw_exact_sum *sums;

    static read_op of(const sw_bulk_piece &piece)
    {
        return {piece.buffers.gradient, piece.sums};
    }

    __device__ void operator()(place here, quad *values) const
    {
        values[0] = here.load(from);
    }
};

__device__ void move_moments(const sw_update_rule &rule, const quad &weights, const quad &gradient,
                             quad &first, quad &second)
{
    UNROLLED (i, QUAD) {
        float g = effective_gradient(&rule, gradient.at[i], weights.at[i]);
        first.at[i] = next_first(&rule, first.at[i], g);
        second.at[i] = next_second(&rule, second.at[i], g);
    }
}

struct lamb_op {
    static constexpr int SUMS = 2;
    sw_update_rule rule;
    sw_update_buffers on;
    sw_exact_sum *sums;

    static lamb_op of(const sw_bulk_piece &piece)
    {
        return {piece.rule, piece.buffers, piece.sums};
    }

    __device__ void operator()(place here, quad *values) const
    {
        quad weights = here.load(on.weights.master), gradient = here.load(on.gradient);
        quad first = here.load_moment(on.moments.first, on.moments.dtype);
        quad second = here.load_moment(on.moments.second, on.moments.dtype);
        move_moments(rule, weights, gradient, first, second);
        if (rule.defers_moments)
            here.round(on.moments, first, second);
        else
            here.store(on.moments, first, second);
        UNROLLED (i, QUAD)
            if (here.first + i < here.end)
                values[1].at[i] = lamb_direction(&rule, first.at[i], second.at[i], weights.at[i]);
        values[0] = weights;
    }
};

struct update_op {
    sw_update_rule rule;
    sw_update_buffers on;

    static update_op of(const sw_bulk_piece &piece)
    {
        return {piece.rule, piece.buffers};
    }

    __device__ float stepped(float weight, float gradient, float &first, float &second) const
    {
        if (rule.algorithm == SW_LAMB && on.moments.first)
            return weight - rule.step_size * lamb_direction(&rule, first, second, weight);
        float g = effective_gradient(&rule, gradient, weight);
        if (!on.moments.first) return weight - rule.step_size * g;
        first = next_first(&rule, first, g);
        if (rule.algorithm == SW_SGD)
            return weight - rule.step_size * (rule.nesterov ? g + rule.first_keep * first : first);
        second = next_second(&rule, second, g);
        return weight * rule.weight_keep - rule.step_size * adam_direction(&rule, first, second);
    }

    __device__ void step(place here, quad &weights) const
    {
        const sw_moments &moments = on.moments;
        bool has_moved = rule.algorithm == SW_LAMB && moments.first; /* before its weights do */
        quad gradient = here.load(has_moved && !rule.defers_moments ? nullptr : on.gradient);
        quad first = here.load_moment(moments.first, moments.dtype);
        quad second = here.load_moment(moments.second, moments.dtype);
        if (rule.defers_moments) {
            move_moments(rule, weights, gradient, first, second);
            here.store(moments, first, second);
        }
        UNROLLED (i, QUAD)
            weights.at[i] = stepped(weights.at[i], gradient.at[i], first.at[i], second.at[i]);
        here.store(on.weights, weights);
        if (moments.first && !has_moved) here.store(moments, first, second);
    }

    __device__ void operator()(place here) const
    {
        quad weights = here.load(on.weights.master), average = here.load(on.average.master);
        if (on.gradient) step(here, weights);
        if (!on.average.master) return;
        UNROLLED (i, QUAD)
            average.at[i] = rule.average_keep * average.at[i] + rule.average_gain * weights.at[i];
        here.store(on.average, average);
    }
};

struct momentum_op {
    sw_update_rule rule;
    float *gradient;
    sw_moments moments;

    static momentum_op of(const sw_bulk_piece &piece)
    {
        return {piece.rule, const_cast<float *>(piece.buffers.gradient), piece.buffers.moments};
    }

    __device__ void operator()(place here) const
    {
        quad values = here.load(gradient), none = {};
        quad momentum = here.load_moment(moments.first, moments.dtype);
        UNROLLED (i, QUAD) {
            float gain = rule.first_gain * (values.at[i] * rule.gradient_factor);
            float next = momentum.at[i] = rule.first_keep * momentum.at[i] + gain;
            values.at[i] = rule.nesterov ? rule.first_keep * next + gain : next;
        }
        here.store(gradient, values);
        here.store(moments, momentum, none);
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
void run_batches(const sw_device *device, void (*kernel)(batch<Op>), int tile_elems,
                 const sw_bulk_piece *pieces, int count)
{
    static_assert(sizeof(batch<Op>) <= ARGUMENT_BYTES, "a batch is one argument");
    for (const sw_bulk_piece *next = pieces; next < pieces + count;) {
        batch<Op> some = {};
        int64_t block_count = 0;
        for (; next < pieces + count && some.entry_count < some.ROOM; next++) {
            if (next->count == 0) continue;
            some.entries[some.entry_count++] = {Op::of(*next), next->count, (unsigned)block_count};
            block_count += (next->count + tile_elems - 1) / tile_elems;
        }
        if (block_count == 0) return;
        cudaLaunchConfig_t config = grid_for(device, SW_COMPUTE, block_count, 1);
        sw_cuda_check(device, "a launch", cudaLaunchKernelEx(&config, kernel, some));
    }
}

void run_pieces(const sw_device *device, sw_bulk_kernel kernel, const sw_bulk_piece *pieces,
                int count)
{
    if (kernel == SW_BULK_SQUARES)
        run_batches<read_op>(device, sum_each<read_op>, SUM_TILE_ELEMS, pieces, count);
    else if (kernel == SW_BULK_LAMB_MOMENTS)
        run_batches<lamb_op>(device, sum_each<lamb_op>, SUM_TILE_ELEMS, pieces, count);
    else
        run_batches<update_op>(device, each_quad<update_op>, TILE_ELEMS, pieces, count);
}

void run_piece(const sw_device *device, sw_bulk_kernel kernel, sw_bulk_piece piece)
{
    run_pieces(device, kernel, &piece, 1);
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
        run_piece(d, SW_BULK_SQUARES, {{}, {{}, values}, count, sum});
    };
    device->lamb_moments = [](self d, rule how, buffers on, int64_t count, sw_exact_sum *squares) {
        run_piece(d, SW_BULK_LAMB_MOMENTS, {*how, *on, count, squares});
    };
    device->update = [](self d, rule how, buffers on, int64_t count) {
        run_piece(d, SW_BULK_UPDATE, {*how, *on, count});
    };
    device->run_pieces = run_pieces;
    device->muon_momentum = [](self d, rule how, float *gradient, const sw_moments *moments,
                               int64_t count) {
        sw_bulk_piece piece = {*how, {{}, gradient, *moments}, count};
        run_batches<momentum_op>(d, each_quad<momentum_op>, TILE_ELEMS, &piece, 1);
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
