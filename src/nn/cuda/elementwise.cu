/* Kernels in which each thread has one chunk to itself. */
#include "nn/cuda/dropout.cuh"

namespace
{
constexpr int ROWS_PER_BLOCK = 8, THREADS = ROWS_PER_BLOCK * WARP;

/* A warp takes neighbouring chunks of one row. */
template <typename Work>
__global__ void __launch_bounds__(THREADS)
    each_chunk(Work work, int64_t rows, int64_t cols, unsigned blocks_across)
{
    int64_t row = (int64_t)(blockIdx.x / blocks_across) * ROWS_PER_BLOCK + warp_index();
    int64_t col = ((int64_t)(blockIdx.x % blocks_across) * WARP + lane_index()) * CHUNK;
    if (row < rows && col < cols) work(row, col);
}

template <typename Work>
sw_status for_each_chunk(void *state, const char *name, int64_t rows, int64_t cols, Work work)
{
    int64_t across = sw_ceil_div(cols, WARP * CHUNK), down = sw_ceil_div(rows, ROWS_PER_BLOCK);
    return launch(state, {name, across * down, THREADS}, each_chunk<Work>, work, rows, cols,
                  (unsigned)across);
}

struct copy_work : sw_copy_args {
    const int32_t *ids; /* optional; the rows of `in` */

    __device__ void operator()(int64_t row, int64_t col) const
    {
        chunk values = load(in, ids ? ids[row] : row, col);
        FOR_CHUNK (i) values.at[i] *= scale != 0 ? scale : 1;
        values = values + load(bias, 0, col);
        store(out, row, col, accumulate ? values + load(out, row, col) : values);
    }
};

/* Its rows are the samples. */
struct mean_work : sw_mean_rows_args {
    __device__ void operator()(int64_t sample, int64_t col) const
    {
        int first = offsets[sample], end = offsets[sample + 1];
        chunk values = backward ? load(means, sample, col) : chunk{};
        for (int row = first; !backward && row < end; row++) values = values + load(rows, row, col);
        FOR_CHUNK (i) values.at[i] /= (float)(end - first);
        if (!backward) store(means, sample, col, values);
        for (int row = first; backward && row < end; row++)
            store(rows, row, col, accumulate ? values + load(rows, row, col) : values);
    }
};

struct squared_error_work : sw_squared_error_args {
    __device__ void operator()(int64_t row, int64_t) const
    {
        float prediction = load_one(predictions, row, 0), error = prediction - targets[row];
        float_at(scores, row, 0) = error * error;
        float_at(scores, row, 1) = prediction;
        if (d_predictions.data) store_one(d_predictions, row, 0, 2 * error * factor);
    }
};

/* Each function but tanh is x times a gate. */
struct gate {
    float value, slope;
};

__device__ gate logistic(float power, float power_slope)
{
    float value = __fdividef(1.0F, 1 + __expf(-power));
    return {value, value * (1 - value) * power_slope};
}

template <sw_activation FUNCTION> __device__ gate gate_of(float x)
{
    constexpr float ROOT_HALF = 0.70710678F, DENSITY_AT_0 = 0.39894228F;
    constexpr float LINEAR = 4 * DENSITY_AT_0, CUBIC = 0.044715F * LINEAR;
    if (FUNCTION == SW_GELU)
        return {0.5F + 0.5F * erff(x * ROOT_HALF), DENSITY_AT_0 * __expf(-0.5F * x * x)};
    if (FUNCTION == SW_GELU_TANH) /* (1 + tanh u) / 2 is the logistic function of 2 u */
        return logistic(x * (LINEAR + CUBIC * x * x), LINEAR + 3 * CUBIC * x * x);
    if (FUNCTION == SW_SILU) return logistic(x, 1);
    return {x > 0 ? 1.0F : 0.0F, 0};
}

struct activation_work : sw_activation_args {
    template <sw_activation FUNCTION> __device__ static void apply(chunk &x, chunk &slopes)
    {
        FOR_CHUNK (i) {
            gate opened = gate_of<FUNCTION>(x.at[i]);
            slopes.at[i] = opened.value + x.at[i] * opened.slope;
            x.at[i] *= opened.value;
        }
    }

    __device__ void operator()(int64_t row, int64_t col) const
    {
        chunk values = load(in, row, col), d_out = load(gradient, row, col), slopes;
        chunk factors = factor.data ? load(factor, row, col) : filled(1);
        switch (function) {
        case SW_GELU: apply<SW_GELU>(values, slopes); break;
        case SW_GELU_TANH: apply<SW_GELU_TANH>(values, slopes); break;
        case SW_SILU: apply<SW_SILU>(values, slopes); break;
        case SW_TANH:
            FOR_CHUNK (i) {
                values.at[i] = tanhf(values.at[i]);
                slopes.at[i] = 1 - values.at[i] * values.at[i];
            }
            break;
        default: apply<SW_RELU>(values, slopes);
        }
        store(out, row, col, values * factors);
        store(gradient, row, col, d_out * factors * slopes);
        store(d_factor, row, col, d_out * values);
    }
};

struct dropout_work : sw_dropout_args {
    dropout_site site;

    __device__ void operator()(int64_t row, int64_t col) const
    {
        chunk values = load(in, row, col), added = load(residual, row, col);
        store(out, row, col, dropped(values, site, row, col) + added);
    }
};

struct rotary_table_work : sw_rotary_table_args {
    __device__ void operator()(int64_t row, int64_t first) const
    {
        int64_t half = table.cols / 2;
#pragma unroll 1
        for (int64_t i = first; i < first + CHUNK && i < half; i++) {
            float angle = (float)positions[row] * frequencies[i];
            /* Reduced here, since sincosf() keeps a table in local memory for large angles. */
            double turns = angle * (M_1_PI / 2);
            sincospif(2 * (float)(turns - rint(turns)), &float_at(table, row, half + i),
                      &float_at(table, row, i));
        }
    }
};

/* Its columns are the first halves of the heads, each padded to whole chunks. */
struct rotate_work : sw_rotate_args {
    int half, padded_half;

    __device__ void operator()(int64_t row, int64_t col) const
    {
        int first = (int)col / padded_half * (int)head_width, i = (int)col % padded_half;
        sw_matrix xs = sw_matrix_cols(values, first, half);
        sw_matrix ys = sw_matrix_cols(values, first + half, half);
        chunk x = load(xs, row, i), y = load(ys, row, i), turned_x, turned_y;
        chunk cosines = load(table, row, i), sines = load(table, row, half + i);
        FOR_CHUNK (j) {
            float sine = inverse ? -sines.at[j] : sines.at[j];
            turned_x.at[j] = x.at[j] * cosines.at[j] - y.at[j] * sine;
            turned_y.at[j] = y.at[j] * cosines.at[j] + x.at[j] * sine;
        }
        store(xs, row, i, turned_x);
        store(ys, row, i, turned_y);
    }
};
} // namespace

sw_status sw_cuda_copy_matrix(void *state, const sw_copy_args *args)
{
    return for_each_chunk(state, "a copy", args->out.rows, args->out.cols, copy_work{*args});
}

sw_status sw_cuda_zero_matrix(void *state, const sw_matrix *matrix)
{
    sw_copy_args args = {};
    args.out = *matrix;
    return sw_cuda_copy_matrix(state, &args);
}

sw_status sw_cuda_gather(void *state, const sw_lookup_args *args)
{
    copy_work work = {};
    (args->ids ? work.in : work.bias) = args->table;
    work.ids = args->ids;
    work.out = args->rows;
    work.accumulate = args->accumulate;
    return for_each_chunk(state, "a lookup", work.out.rows, work.out.cols, work);
}

sw_status sw_cuda_mean_rows(void *state, const sw_mean_rows_args *args)
{
    return for_each_chunk(state, "a mean", args->means.rows, args->means.cols, mean_work{*args});
}

sw_status sw_cuda_squared_error(void *state, const sw_squared_error_args *args)
{
    return for_each_chunk(state, "a squared error", args->predictions.rows, 1,
                          squared_error_work{*args});
}

sw_status sw_cuda_activation(void *state, const sw_activation_args *args)
{
    return for_each_chunk(state, "an activation", args->in.rows, args->in.cols,
                          activation_work{*args});
}

sw_status sw_cuda_dropout(void *state, const sw_dropout_args *args)
{
    return for_each_chunk(state, "dropout", args->in.rows, args->in.cols,
                          dropout_work{*args, site_of(args->dropout)});
}

sw_status sw_cuda_rotary_table(void *state, const sw_rotary_table_args *args)
{
    return for_each_chunk(state, "the rotary table", args->table.rows, args->table.cols / 2,
                          rotary_table_work{*args});
}

sw_status sw_cuda_rotate(void *state, const sw_rotate_args *args)
{
    int half = (int)args->table.cols / 2, padded_half = (int)sw_round_up(half, CHUNK);
    int64_t head_count = args->values.cols / args->head_width;
    return for_each_chunk(state, "a rotation", args->values.rows, head_count * padded_half,
                          rotate_work{*args, half, padded_half});
}
