/* Attention in fp32 arithmetic, for any type, width and alignment. A warp owns four rows. Each lane
 * scores them against one row of the tile, and then adds up some of their columns. */
#include "nn/cuda/attention.cuh"

#define FOR_OWN_ROWS(index) UNROLLED (index, ROWS)
#define FOR_OWN_COLS(index) UNROLLED (index, COLS)

namespace
{
constexpr int WARPS = 4, THREADS = WARPS * WARP;
constexpr int ROWS = 4, OWN_ROWS = WARPS * ROWS; /* of a warp, and of a block */
constexpr int COLS = SW_MAX_HEAD_WIDTH / WARP;   /* of a lane */

/* In shared memory. The lanes' rows start in different banks. */
struct tiles {
    int width, stride;
    float4 *weights; /* this warp's */
    float *own[2], *other[2];

    __host__ __device__ static int padded(int head_width)
    {
        return (head_width + CHUNK - 1) / CHUNK * CHUNK;
    }

    static int size_bytes(int head_width)
    {
        int cols = padded(head_width);
        return (THREADS * ROWS + 2 * OWN_ROWS * cols + 2 * WARP * (cols + 4)) * (int)sizeof(float);
    }

    __device__ explicit tiles(int head_width) : width(padded(head_width)), stride(width + 4)
    {
        weights = (float4 *)dynamic_shared() + warp_index() * WARP;
        own[0] = (float *)dynamic_shared() + THREADS * ROWS;
        own[1] = own[0] + OWN_ROWS * width;
        other[0] = own[1] + OWN_ROWS * width;
        other[1] = other[0] + WARP * stride;
    }

    __device__ void fill(float *to, int to_stride, const sw_matrix &from, int first,
                         int count) const
    {
        int across = width / CHUNK;
#pragma unroll 1
        for (int index = thread_index(); index < count * across; index += THREADS) {
            int row = index / across, col = index % across * CHUNK;
            chunk values = first + row < from.rows ? load(from, first + row, col) : chunk{};
            FOR_CHUNK (i) to[row * to_stride + col + i] = values.at[i];
        }
    }

    /* The next barrier completes it. */
    __device__ void fill_own(int which, const sw_matrix &from, int first) const
    {
        fill(own[which], width, from, first, OWN_ROWS);
    }

    __device__ void fill_others(const sw_matrix &a, const sw_matrix &b, int first) const
    {
        __syncthreads();
        fill(other[0], stride, a, first, WARP);
        fill(other[1], stride, b, first, WARP);
        __syncthreads();
    }

    __device__ void dot(int which, float (&dots)[ROWS]) const
    {
        const float *ours = own[which] + warp_index() * ROWS * width;
        const float *theirs = other[which] + lane_index() * stride;
        FOR_OWN_ROWS (r) dots[r] = 0;
#pragma unroll 2
        for (int col = 0; col < width; col += 4) {
            float4 b = *(const float4 *)(theirs + col);
            FOR_OWN_ROWS (r) {
                float4 a = *(const float4 *)(ours + r * width + col);
                dots[r] += a.x * b.x + a.y * b.y + a.z * b.z + a.w * b.w;
            }
        }
    }

    /* Adds the tile's rows, each times what its lane gives. */
    __device__ void add(int which, const float (&factors)[ROWS], float (&sums)[COLS][ROWS]) const
    {
        __syncwarp();
        weights[lane_index()] = {factors[0], factors[1], factors[2], factors[3]};
        __syncwarp();
        FOR_OWN_COLS (c) {
            int col = c * WARP + lane_index();
            if (col >= width) continue;
#pragma unroll 4
            for (int row = 0; row < WARP; row++) {
                float4 weight = weights[row];
                float value = other[which][row * stride + col];
                sums[c][0] += weight.x * value;
                sums[c][1] += weight.y * value;
                sums[c][2] += weight.z * value;
                sums[c][3] += weight.w * value;
            }
        }
    }
};

__device__ int own_row(const share &part, int index)
{
    return part.first + warp_index() * ROWS + index;
}

__device__ void store_own(const sw_matrix &to, const share &part, const float (&sums)[COLS][ROWS])
{
    FOR_OWN_COLS (c) {
        int col = c * WARP + lane_index();
        chunk column = {{sums[c][0], sums[c][1], sums[c][2], sums[c][3]}};
#pragma unroll 1
        for (int r = 0; r < ROWS && col < to.cols && own_row(part, r) < to.rows; r++) {
            store_one(to, own_row(part, r), col, column.at[0]);
            shift_in(column, 0);
        }
    }
}

/* Kept apart, since it would otherwise be most of each kernel's code. */
__device__ __noinline__ float dropout_factor(dropout_site site, int row, int head, int head_count,
                                             int key)
{
    uint32_t kept = kept_in_chunk(site, line_of(site, row, head, head_count), key - key % CHUNK);
    return kept >> key % CHUNK & 1 ? site.scale : 0;
}

__device__ float kept_factor(const problem &work, const share &part, int head, int query, int key)
{
    if (!work.site.threshold || query >= part.query_count) return 1;
    return dropout_factor(work.site, part.first_row + query, head, work.head_count, key);
}

__global__ void __launch_bounds__(THREADS) attend(problem work)
{
    const sw_attention_args &args = work.forward;
    share part = share_of<false>(work, OWN_ROWS);
    if (part.first >= part.query_count) return;
    tiles shared(work.width);
    shared.fill_own(0, part.queries(work, args.q, part.head), part.first);
    float out[COLS][ROWS] = {}, largest[ROWS], sums[ROWS] = {};
    FOR_OWN_ROWS (r) largest[r] = LOWEST_SCORE;
    for (int first = part.first_key_seen(part.first, WARP);
         first < part.keys_seen(part.first + OWN_ROWS); first += WARP) {
        shared.fill_others(part.keys(work, args.k), part.keys(work, args.v), first);
        float weights[ROWS];
        shared.dot(0, weights);
        FOR_OWN_ROWS (r) {
            int query = own_row(part, r), key = first + lane_index();
            float score = part.sees(query, key) ? weights[r] * args.scale : -INFINITY;
            float raised = fmaxf(largest[r], across_lanes<largest_of>(score));
            float shrink = expf(largest[r] - raised), weight = expf(score - raised);
            largest[r] = raised;
            sums[r] = sums[r] * shrink + weight;
            FOR_OWN_COLS (c) out[c][r] *= shrink;
            weights[r] = weight * kept_factor(work, part, part.head, query, key);
        }
        shared.add(1, weights, out);
    }
    FOR_OWN_ROWS (r) {
        float sum = across_lanes<sum_of>(sums[r]), inverse = 1 / sum;
        FOR_OWN_COLS (c) out[c][r] *= inverse;
        if (lane_index() == 0 && own_row(part, r) < part.query_count)
            float_at(args.log_sums, part.first_row + own_row(part, r), part.head) =
                largest[r] + logf(sum);
    }
    store_own(part.queries(work, args.out, part.head), part, out);
}

/* It lies where the query's gradient may, so the grid that owns queries comes last. */
__device__ float &drift_of(const problem &work, int row, int head)
{
    return float_at(work.workspace, row, head * work.width);
}

__global__ void __launch_bounds__(THREADS) find_drifts(problem work)
{
    share part = share_of<false>(work, OWN_ROWS);
    sw_matrix out = part.queries(work, work.forward.out, part.head);
    sw_matrix d_out = part.queries(work, work.d_out, part.head);
#pragma unroll 1
    for (int r = 0; r < ROWS && own_row(part, r) < part.query_count; r++) {
        int query = own_row(part, r);
        float drift = 0;
#pragma unroll 1
        for (int col = lane_index(); col < work.width; col += WARP)
            drift += load_one(out, query, col) * load_one(d_out, query, col);
        drift = across_lanes<sum_of>(drift);
        if (lane_index() == 0) drift_of(work, part.first_row + query, part.head) = drift;
    }
}

/* Turns q . k into the weight that dropout left, and d_out . v into the gradient of q . k. */
__device__ void differentiate(const problem &work, const share &part, int head, int query, int key,
                              float &weight, float &d_product)
{
    if (query >= part.query_count) {
        weight = d_product = 0;
        return;
    }
    int row = part.first_row + query;
    float score = part.sees(query, key) ? weight * work.forward.scale : -INFINITY;
    float factor = kept_factor(work, part, head, query, key);
    weight = expf(score - float_at(work.forward.log_sums, row, head));
    d_product = weight * (d_product * factor - drift_of(work, row, head)) * work.forward.scale;
    weight *= factor;
}

__global__ void __launch_bounds__(THREADS) differentiate_keys(problem work)
{
    const sw_attention_args &args = work.forward;
    share part = share_of<true>(work, OWN_ROWS);
    if (part.first >= part.key_count) return;
    tiles shared(work.width);
    shared.fill_own(0, part.keys(work, args.k), part.first);
    shared.fill_own(1, part.keys(work, args.v), part.first);
    float d_k[COLS][ROWS] = {}, d_v[COLS][ROWS] = {};
    for (int head = part.head; head < part.head + work.group_size; head++)
        for (int first = part.first_query_seeing() / WARP * WARP;
             first < part.queries_seeing(OWN_ROWS); first += WARP) {
            shared.fill_others(part.queries(work, args.q, head),
                               part.queries(work, work.d_out, head), first);
            float weights[ROWS], d_products[ROWS];
            shared.dot(0, weights);
            shared.dot(1, d_products);
            FOR_OWN_ROWS (r)
                differentiate(work, part, head, first + lane_index(), own_row(part, r), weights[r],
                              d_products[r]);
            shared.add(0, d_products, d_k);
            shared.add(1, weights, d_v);
        }
    store_own(part.keys(work, work.d_k), part, d_k);
    store_own(part.keys(work, work.d_v), part, d_v);
}

__global__ void __launch_bounds__(THREADS) differentiate_queries(problem work)
{
    const sw_attention_args &args = work.forward;
    share part = share_of<false>(work, OWN_ROWS);
    if (part.first >= part.query_count) return;
    tiles shared(work.width);
    shared.fill_own(0, part.queries(work, args.q, part.head), part.first);
    shared.fill_own(1, part.queries(work, work.d_out, part.head), part.first);
    float d_q[COLS][ROWS] = {};
    for (int first = part.first_key_seen(part.first, WARP);
         first < part.keys_seen(part.first + OWN_ROWS); first += WARP) {
        shared.fill_others(part.keys(work, args.k), part.keys(work, args.v), first);
        float weights[ROWS], d_products[ROWS];
        shared.dot(0, weights);
        shared.dot(1, d_products);
        FOR_OWN_ROWS (r)
            differentiate(work, part, part.head, own_row(part, r), first + lane_index(), weights[r],
                          d_products[r]);
        shared.add(0, d_products, d_q);
    }
    store_own(part.queries(work, work.d_q, part.head), part, d_q);
}
} // namespace

sw_status sw_cuda_plain_attention(void *state, const sw_attention_args *args)
{
    problem work = problem_of({*args}, OWN_ROWS);
    return launch(state, {"attention", query_blocks(work), THREADS, tiles::size_bytes(work.width)},
                  attend, work);
}

sw_status sw_cuda_plain_attention_backward(void *state, const sw_attention_backward_args *args)
{
    const char *name = "attention's gradient";
    problem work = problem_of(*args, OWN_ROWS);
    int shared_bytes = tiles::size_bytes(work.width);
    SW_TRY(launch(state, {name, query_blocks(work), THREADS}, find_drifts, work));
    SW_TRY(
        launch(state, {name, key_blocks(work), THREADS, shared_bytes}, differentiate_keys, work));
    return launch(state, {name, query_blocks(work), THREADS, shared_bytes}, differentiate_queries,
                  work);
}
