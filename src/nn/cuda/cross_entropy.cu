/* Cross-entropy, with a block for each row. It reads the row backwards for the softmax's sum, and
 * then forwards for the gradient, starting with what the cache still holds. */
#include "nn/cuda/chunk.cuh"

namespace
{
struct first_of {
    __device__ int operator()(int a, int b) const
    {
        return min(a, b);
    }
};

/* Of the logits that a thread has seen. */
struct running_softmax {
    float largest = -INFINITY;
    float sum = 0;        /* of exp(logit - largest) */
    int best = INT32_MAX; /* the first column that has the largest */

    /* Columns come in falling order. */
    __device__ void take(chunk logits, int col, int cols)
    {
        float before = largest;
        FOR_CHUNK (i) {
            int j = CHUNK - 1 - i;
            if (col + j >= cols) {
                logits.at[j] = -INFINITY;
            } else if (logits.at[j] >= largest) {
                largest = logits.at[j];
                best = col + j;
            }
        }
        float base = largest == -INFINITY ? 0 : largest;
        sum *= __expf(before - base);
        FOR_CHUNK (i) sum += __expf(logits.at[i] - base);
    }
};

template <sw_dtype TYPE>
__global__ void __launch_bounds__(MAX_THREADS, 1) score_rows(sw_cross_entropy_args args)
{
    __shared__ float partial[2][WARP];
    __shared__ int partial_best[WARP];
    args.logits.dtype = TYPE; /* as it is, but now the compiler knows */
    int64_t row = blockIdx.x;
    int cols = (int)args.logits.cols, label = args.labels[row];
    int step = (int)blockDim.x * CHUNK, own = thread_index() * CHUNK;

    running_softmax seen;
    for (int col = (cols - 1) / step * step + own; col >= 0; col -= step)
        if (col < cols) seen.take(load(args.logits, row, col), col, cols);
    float largest = across_block<largest_of>(seen.largest, -INFINITY, partial[0]);
    float sum = across_block<sum_of>(seen.sum * __expf(seen.largest - largest), 0.0F, partial[1]);
    int best = across_block<first_of>(seen.largest == largest ? seen.best : INT32_MAX, INT32_MAX,
                                      partial_best);
    if (thread_index() == 0) {
        float_at(args.scores, row, 0) = logf(sum) + (largest - load_one(args.logits, row, label));
        float_at(args.scores, row, 1) = (float)min(best, cols - 1);
    }
    if (!args.d_logits.data) return;

    float inverse = 1 / sum;
    for (int first = 0; first < cols; first += step) {
        int col = first + own;
        chunk values = col < cols ? load(args.logits, row, col) : chunk{};
        FOR_CHUNK (i) {
            float probability = __expf(values.at[i] - largest) * inverse;
            values.at[i] = args.factor * (col + i == label ? probability - 1 : probability);
        }
        __syncthreads(); /* the gradient may overwrite the logits of threads further left */
        if (col < cols) store(args.d_logits, row, col, values);
    }
}
} // namespace

sw_status sw_cuda_cross_entropy(void *state, const sw_cross_entropy_args *args)
{
    sw_dtype type = args->logits.dtype;
    auto kernel = type == SW_F32    ? score_rows<SW_F32>
                  : type == SW_BF16 ? score_rows<SW_BF16>
                                    : score_rows<SW_F16>;
    return launch(state, {"cross-entropy", args->logits.rows, threads_for_row(args->logits.cols)},
                  kernel, *args);
}
