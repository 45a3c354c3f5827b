/* Norms, with a block for each row. A thread keeps its first chunk in registers, so a row of up to
 * 8192 elements is read once. */
#include "nn/cuda/dropout.cuh"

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
        store(args.out, row, col, values * load(args.weight, 0, col) + load(args.bias, 0, col));
    }
}

/* The normalised values and their gradient, which is 0 past the row's end. */
struct units {
    chunk values, gradient;
};

__device__ units units_at(const sw_norm_backward_args &args, int64_t row, int col)
{
    return {normalised(load(args.sum, row, col), args.stats, row),
            load(args.d_out, row, col) * load(args.weight, 0, col)};
}

__global__ void __launch_bounds__(MAX_THREADS)
    differentiate(sw_norm_backward_args args, dropout_site site)
{
    __shared__ float partial[2][WARP];
    int64_t row = blockIdx.x;
    int cols = (int)args.sum.cols;
    units held = {};
    float shift = 0, tilt = 0;
    FOR_OWN_CHUNKS (cols) {
        units own = units_at(args, row, col);
        if (is_first(col)) held = own;
        FOR_CHUNK (i) {
            shift += own.gradient.at[i];
            tilt += own.gradient.at[i] * own.values.at[i];
        }
    }
    shift = args.rms ? 0 : across_block<sum_of>(shift, 0.0F, partial[0]) / (float)cols;
    tilt = across_block<sum_of>(tilt, 0.0F, partial[1]) / (float)cols;

    float scale = float_at(args.stats, row, 1);
    FOR_OWN_CHUNKS (cols) {
        if (!is_first(col)) held = units_at(args, row, col);
        chunk d_sum;
        FOR_CHUNK (i)
            d_sum.at[i] = (held.gradient.at[i] - shift - held.values.at[i] * tilt) * scale;
        if (args.accumulate) d_sum = d_sum + load(args.d_sum, row, col);
        store(args.d_sum, row, col, d_sum);
        if (args.d_in.data) store(args.d_in, row, col, dropped(d_sum, site, row, col));
    }
}
} // namespace

sw_status sw_cuda_norm(void *state, const sw_norm_args *args)
{
    return launch(state, {"a norm", args->in.rows, threads_for_row(args->in.cols)}, normalise,
                  *args, site_of(args->dropout));
}

sw_status sw_cuda_norm_backward(void *state, const sw_norm_backward_args *args)
{
    return launch(state, {"a norm's gradient", args->sum.rows, threads_for_row(args->sum.cols)},
                  differentiate, *args, site_of(args->dropout));
}
