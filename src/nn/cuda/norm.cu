/* Norms, with a block for each row, or in backward for a slab of rows. A thread keeps its first
 * chunk in registers, so a row of up to 8192 elements is read once, or in backward 4096. */
#include "nn/cuda/dropout.cuh"

extern "C" {
#include "nn/parts.h"
}

/* Sets `col`. */
#define FOR_OWN_CHUNKS(cols)                                                                       \
    _Pragma("unroll 1") for (int col = thread_index() * CHUNK; col < (cols);                       \
                             col += (int)blockDim.x * CHUNK)

namespace
{
__device__ bool is_first(int col)
{
    return col == thread_index() * CHUNK;
}

template <typename Args> __device__ chunk weight_at(const Args &args, int col)
{
    return load(args.weight, 0, col) + filled(args.weight_offset);
}

__global__ void __launch_bounds__(MAX_THREADS) normalise(sw_norm_args args, dropout_site site)
{
    __shared__ float partial[2][WARP];
    int64_t row = blockIdx.x;
    int cols = (int)args.in.cols;
    chunk first = {};
    float total = 0;
    FOR_OWN_CHUNKS (cols) {
        chunk values = load(args.in, row, col);
        if (args.sum.data) {
            chunk added = load(args.residual, row, col);
            values = rounded(args.sum.dtype, dropped(values, site, row, col) + added);
            store(args.sum, row, col, values);
        }
        if (is_first(col)) first = values;
        FOR_CHUNK (i) total += values.at[i];
    }
    float mean = args.rms ? 0 : across_block<sum_of>(total, 0.0F, partial[0]) / (float)cols;

    sw_matrix sum = args.sum.data ? args.sum : args.in;
    float squares = 0;
    FOR_OWN_CHUNKS (cols) {
        chunk values = is_first(col) ? first : load(sum, row, col);
        FOR_CHUNK (i)
            if (col + i < cols) squares += (values.at[i] - mean) * (values.at[i] - mean);
    }
    float variance = across_block<sum_of>(squares, 0.0F, partial[1]) / (float)cols;
    float scale = rsqrtf(variance + args.epsilon);
    if (thread_index() == 0) {
        float_at(args.stats, row, 0) = mean;
        float_at(args.stats, row, 1) = scale;
    }
    FOR_OWN_CHUNKS (cols) {
        chunk values = is_first(col) ? first : load(sum, row, col);
        FOR_CHUNK (i) values.at[i] = (values.at[i] - mean) * scale;
        store(args.out, row, col, values * weight_at(args, col) + load(args.bias, 0, col));
    }
}

constexpr int BACKWARD_THREADS = 512; /* more would leave each too few registers */
constexpr int MIN_SLAB_ROWS = 8, MAX_SLABS = 1024;
constexpr int MAX_SUMMED_COLS = 12288; /* two floats of shared memory each */

/* The normalised values and their gradient, which is 0 past the row's end. */
struct units {
    chunk values, gradient;
};

/* A slab's sums for the gradients of the weight and the bias, in shared memory. Each is touched
 * only by the thread that has its column, and neighbouring threads' lie in neighbouring banks. */
struct slab_sums {
    sw_matrix of_weight, of_bias; /* a row a slab; both or neither are left out */

    __device__ float &at(int which, int col, int i) const
    {
        int chunk_count = (int)of_weight.stride / CHUNK;
        return ((float *)dynamic_shared())[(which * CHUNK + i) * chunk_count + col / CHUNK];
    }

    __device__ void clear(int col) const
    {
        FOR_CHUNK (i) at(0, col, i) = at(1, col, i) = 0;
    }

    __device__ void add(int col, const chunk &d_out, const chunk &values) const
    {
        FOR_CHUNK (i) {
            at(0, col, i) += d_out.at[i] * values.at[i];
            at(1, col, i) += d_out.at[i];
        }
    }

    __device__ void put(int which, const sw_matrix &to, int col) const
    {
        chunk sums;
        FOR_CHUNK (i) sums.at[i] = at(which, col, i);
        store(to, blockIdx.x, col, sums);
    }
};

__device__ __forceinline__ void differentiate_row(const sw_norm_backward_args &args,
                                                  const dropout_site &site, const slab_sums &sums,
                                                  int64_t row, float (&partial)[2][WARP])
{
    int cols = (int)args.sum.cols;
    units held = {};
    float shift = 0, tilt = 0;
    FOR_OWN_CHUNKS (cols) {
        chunk d_out = load(args.d_out, row, col);
        units own = {normalised(load(args.sum, row, col), args.stats, row),
                     d_out * weight_at(args, col)};
        if (sums.of_weight.data) sums.add(col, d_out, own.values);
        if (is_first(col)) held = own;
        FOR_CHUNK (i) {
            shift += own.gradient.at[i];
            tilt += own.gradient.at[i] * own.values.at[i];
        }
    }
    if (!args.d_sum.data) return;
    shift = args.rms ? 0 : across_block<sum_of>(shift, 0.0F, partial[0]) / (float)cols;
    tilt = across_block<sum_of>(tilt, 0.0F, partial[1]) / (float)cols;

    float scale = float_at(args.stats, row, 1);
    FOR_OWN_CHUNKS (cols) {
        if (!is_first(col))
            held = {normalised(load(args.sum, row, col), args.stats, row),
                    load(args.d_out, row, col) * weight_at(args, col)};
        chunk d_sum;
        FOR_CHUNK (i)
            d_sum.at[i] = (held.gradient.at[i] - shift - held.values.at[i] * tilt) * scale;
        if (args.accumulate) d_sum = d_sum + load(args.d_sum, row, col);
        store(args.d_sum, row, col, d_sum);
        if (args.d_in.data) store(args.d_in, row, col, dropped(d_sum, site, row, col));
    }
}

__global__ void __launch_bounds__(BACKWARD_THREADS, 1)
    differentiate(sw_norm_backward_args args, dropout_site site, slab_sums sums, int64_t slab_rows)
{
    /* Rows take turns with two, since a warp may be a barrier ahead of one that still reads. */
    __shared__ float partial[2][2][WARP];
    int summed_cols = sums.of_weight.data ? (int)args.sum.cols : 0;
    FOR_OWN_CHUNKS (summed_cols) sums.clear(col);
    int64_t first = blockIdx.x * slab_rows, end = min(args.sum.rows, first + slab_rows);
#pragma unroll 1
    for (int64_t row = first; row < end; row++)
        differentiate_row(args, site, sums, row, partial[row & 1]);
    FOR_OWN_CHUNKS (summed_cols) {
        sums.put(0, sums.of_weight, col);
        sums.put(1, sums.of_bias, col);
    }
}

sw_status launch_backward(void *state, const sw_norm_backward_args &args, slab_sums sums,
                          int64_t slab_rows)
{
    grid shape = {"a norm's gradient", sw_ceil_div(args.sum.rows, slab_rows),
                  (int)sw_min(threads_for_row(args.sum.cols), BACKWARD_THREADS),
                  2 * (int)sums.of_weight.stride * (int)sizeof(float)};
    return launch(state, shape, differentiate, args, site_of(args.dropout), sums, slab_rows);
}

sw_column_sum_args sum_into(sw_matrix rows, sw_sum_target target)
{
    sw_column_sum_args sum = {rows, target.row};
    sum.accumulate = target.accumulate;
    return sum;
}
} // namespace

sw_status sw_cuda_norm(void *state, const sw_norm_args *args)
{
    return launch(state, {"a norm", args->in.rows, threads_for_row(args->in.cols)}, normalise,
                  *args, site_of(args->dropout));
}

sw_status sw_cuda_norm_backward(void *state, const sw_norm_backward_args *args)
{
    const sw_cuda_state *self = static_cast<sw_cuda_state *>(state);
    int64_t rows = args->sum.rows, cols = args->sum.cols;
    int64_t stride = sw_round_up(sw_max(cols, 1), CHUNK);
    int64_t room = sw_min(self->scratch_bytes / (int64_t)sizeof(float) / (2 * stride), MAX_SLABS);
    bool has_vectors = args->d_weight.row.data || args->d_bias.row.data;
    if (!has_vectors || room == 0 || cols > MAX_SUMMED_COLS) {
        sw_kernels parts = {};
        parts.column_sum = sw_cuda_column_sum;
        SW_TRY(sw_norm_vector_gradients(&parts, state, args));
        return args->d_sum.data ? launch_backward(state, *args, {}, 1) : SW_OK;
    }
    int64_t slab_rows = sw_max(sw_ceil_div(rows, room), MIN_SLAB_ROWS);
    int64_t slab_count = sw_ceil_div(rows, slab_rows);
    sw_matrix both = {self->scratch, SW_F32, 2 * slab_count, cols, stride};
    slab_sums sums = {sw_matrix_rows(both, 0, slab_count),
                      sw_matrix_rows(both, slab_count, slab_count)};
    SW_TRY(launch_backward(state, *args, sums, slab_rows));
    const sw_column_sum_args pair[] = {sum_into(sums.of_weight, args->d_weight),
                                       sum_into(sums.of_bias, args->d_bias)};
    return sw_cuda_column_sum_pair(state, pair);
}
