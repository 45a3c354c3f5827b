/* Sums over rows. Each result has one owner, which adds in an order that the shapes fix. */
#include "nn/cuda/chunk.cuh"

namespace
{
constexpr int THREADS = 256;

constexpr int SLAB_COLS = 64, CHUNKS_ACROSS = SLAB_COLS / CHUNK;
constexpr int ROWS_AT_ONCE = THREADS / CHUNKS_ACROSS;
constexpr int MIN_SLAB_ROWS = 128, MAX_SLABS = 128;

/* Row i of `out` gets the sum of slab i. */
__device__ __forceinline__ void sum_slab(const sw_column_sum_args &args, int64_t slab,
                                         int64_t slab_rows, int64_t first_col)
{
    __shared__ float partial[ROWS_AT_ONCE][SLAB_COLS + 1];
    int down = thread_index() / CHUNKS_ACROSS, across = thread_index() % CHUNKS_ACROSS * CHUNK;
    int64_t col = first_col + across, end = min(args.in.rows, (slab + 1) * slab_rows);
    chunk sums = {};
    for (int64_t row = slab * slab_rows + down; row < end && col < args.in.cols;
         row += ROWS_AT_ONCE) {
        chunk terms = load(args.in, row, col);
        if (args.stats.data)
            terms = terms * normalised(load(args.norm_input, row, col), args.stats, row);
        sums = sums + terms;
    }
    FOR_CHUNK (i) partial[down][across + i] = sums.at[i];
    __syncthreads();

    col = first_col + thread_index();
    if (thread_index() >= SLAB_COLS || col >= args.in.cols) return;
    float sum = 0;
    for (int i = 0; i < ROWS_AT_ONCE; i++) sum += partial[i][thread_index()];
    store_one(args.out, slab, col, args.accumulate ? sum + load_one(args.out, slab, col) : sum);
}

__global__ void __launch_bounds__(THREADS)
    sum_slabs(sw_column_sum_args args, int64_t slab_rows, unsigned blocks_across)
{
    sum_slab(args, blockIdx.x / blocks_across, slab_rows,
             (int64_t)(blockIdx.x % blocks_across) * SLAB_COLS);
}

__global__ void __launch_bounds__(THREADS) sum_pair(sw_column_sum_args even, sw_column_sum_args odd)
{
    int64_t first_col = (int64_t)(blockIdx.x / 2) * SLAB_COLS;
    if (blockIdx.x % 2 == 0 && even.out.data) sum_slab(even, 0, even.in.rows, first_col);
    if (blockIdx.x % 2 == 1 && odd.out.data) sum_slab(odd, 0, odd.in.rows, first_col);
}

sw_status launch_slabs(void *state, const sw_column_sum_args &args)
{
    int64_t across = sw_ceil_div(args.in.cols, SLAB_COLS), slab_count = args.out.rows;
    return launch(state, {"a column sum", across * slab_count, THREADS}, sum_slabs, args,
                  sw_ceil_div(args.in.rows, slab_count), (unsigned)across);
}

constexpr int MAX_BUCKETS = 1024;

/* A warp owns some columns of the table's rows whose ids fall in its bucket. It looks through all
 * the ids, and keeps a row in registers for as long as it meets no other. */
__global__ void __launch_bounds__(WARP) scatter_rows(sw_lookup_args args, unsigned bucket_count)
{
    unsigned bucket = blockIdx.x & (bucket_count - 1);
    int64_t col = ((int64_t)(blockIdx.x / bucket_count) * WARP + lane_index()) * CHUNK;
    bool has_cols = col < args.rows.cols;
    int32_t held_id = -1;
    chunk sums = {};
    for (int64_t first = 0; first < args.rows.rows; first += WARP) {
        int32_t id = first + lane_index() < args.rows.rows ? args.ids[first + lane_index()] : -1;
        bool ours = id >= 0 && id != args.skipped_id && (id & (bucket_count - 1)) == bucket;
        for (unsigned found = __ballot_sync(ALL_LANES, ours); found; found &= found - 1) {
            int lane = __ffs((int)found) - 1;
            int32_t next_id = __shfl_sync(ALL_LANES, id, lane);
            if (!has_cols) continue;
            chunk terms = load(args.rows, first + lane, col);
            if (next_id != held_id) {
                if (held_id >= 0) store(args.table, held_id, col, sums);
                sums = load(args.table, next_id, col);
                held_id = next_id;
            }
            sums = sums + terms;
        }
    }
    if (held_id >= 0) store(args.table, held_id, col, sums);
}
} // namespace

sw_status sw_cuda_column_sum(void *state, const sw_column_sum_args *args)
{
    int64_t stride = sw_round_up(sw_max(args->in.cols, 1), CHUNK);
    const sw_cuda_state *self = static_cast<sw_cuda_state *>(state);
    int64_t room = self->scratch_bytes / (int64_t)sizeof(float) / stride;
    int64_t slab_count = sw_min(sw_ceil_div(args->in.rows, MIN_SLAB_ROWS), sw_min(MAX_SLABS, room));
    if (slab_count <= 1) return launch_slabs(state, *args);

    sw_column_sum_args first = *args, second = {};
    second.in = first.out = {self->scratch, SW_F32, slab_count, args->in.cols, stride};
    first.accumulate = false;
    second.out = args->out;
    second.accumulate = args->accumulate;
    SW_TRY(launch_slabs(state, first));
    return launch_slabs(state, second);
}

sw_status sw_cuda_column_sum_pair(void *state, const sw_column_sum_args *args)
{
    int64_t across = sw_ceil_div(args[0].in.cols, SLAB_COLS);
    return launch(state, {"two column sums", 2 * across, THREADS}, sum_pair, args[0], args[1]);
}

sw_status sw_cuda_scatter_add(void *state, const sw_lookup_args *args)
{
    if (!args->ids) {
        sw_column_sum_args sum = {args->rows, sw_matrix_rows(args->table, 0, 1)};
        sum.accumulate = true;
        return args->skipped_id == 0 ? SW_OK : sw_cuda_column_sum(state, &sum);
    }
    unsigned bucket_count = MAX_BUCKETS;
    while (bucket_count > 1 && bucket_count / 2 >= sw_min(args->table.rows, args->rows.rows))
        bucket_count /= 2;
    int64_t across = sw_ceil_div(args->rows.cols, WARP * CHUNK);
    return launch(state, {"an embedding's gradient", across * bucket_count, WARP}, scatter_rows,
                  *args, bucket_count);
}
