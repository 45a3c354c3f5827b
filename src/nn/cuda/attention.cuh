/* What the two kinds of attention kernel share.
 *
 * A block owns some rows of one head of one sample, and streams the other side past them in tiles
 * (Dao, "FlashAttention-2", 2023). Backward is two grids, one that owns queries and one that owns
 * keys. Both work out the weights again, and in return no sum crosses blocks, so none needs
 * atomics. The workspace carries each query's drift, d_out . out, from one grid to the next. */
#ifndef SW_NN_CUDA_ATTENTION_CUH
#define SW_NN_CUDA_ATTENTION_CUH

#include <cfloat>

#include "nn/cuda/dropout.cuh"

/* Where the largest score starts. It is finite, since a window may hide all of a query's first
 * tile. */
constexpr float LOWEST_SCORE = -FLT_MAX;

/* Forward uses `forward` alone. */
struct problem : sw_attention_backward_args {
    dropout_site site;
    int head_count, width;
    int group_size;  /* the heads of queries that share one of keys */
    int block_count; /* for one head of the longest sample */
};

inline problem problem_of(const sw_attention_backward_args &args, int own_rows)
{
    const sw_attention_args &forward = args.forward;
    return {args,
            site_of(forward.dropout),
            (int)forward.head_count,
            (int)(forward.q.cols / forward.head_count),
            (int)(forward.q.cols / forward.k.cols),
            (int)sw_ceil_div(forward.max_length, own_rows)};
}

inline int64_t query_blocks(const problem &work)
{
    return work.forward.sample_count * work.head_count * work.block_count;
}

inline int64_t key_blocks(const problem &work)
{
    return query_blocks(work) / work.group_size;
}

/* A block's part of the problem. Queries and keys count from the start of the sample. */
struct share {
    int first_row, query_count, key_count;
    int head;        /* of queries; for a block that owns keys, the first of their group */
    int first;       /* of the rows that it owns */
    int back, reach; /* query i sees the keys from i - back to i + reach */

    __device__ bool sees(int query, int key) const
    {
        return key < key_count && key - query <= reach && query - key <= back;
    }

    /* Rounded down to a tile of `rows`. */
    __device__ int first_key_seen(int query, int rows) const
    {
        return max(query - back, 0) / rows * rows;
    }

    /* The queries that see a key of a block that owns `rows` are those from here, */
    __device__ int first_query_seeing() const
    {
        return max(first - reach, 0);
    }

    /* to before here. */
    __device__ int queries_seeing(int rows) const
    {
        return min(query_count, first + rows + back);
    }

    /* Of the keys that the queries before `end` see. */
    __device__ int keys_seen(int end) const
    {
        return min(key_count - reach, end) + reach;
    }

    __device__ sw_matrix queries(const problem &work, const sw_matrix &matrix, int which) const
    {
        return {address_of(matrix, first_row, which * work.width), matrix.dtype, query_count,
                work.width, matrix.stride};
    }

    __device__ sw_matrix keys(const problem &work, const sw_matrix &matrix) const
    {
        return {address_of(matrix, first_row, head / work.group_size * work.width), matrix.dtype,
                key_count, work.width, matrix.stride};
    }
};

/* Under a causal mask, the blocks with the most to do come first. */
template <bool OWNS_KEYS> __device__ inline share share_of(const problem &work, int own_rows)
{
    int heads_apart = OWNS_KEYS ? work.group_size : 1, heads = work.head_count / heads_apart;
    int block = (int)blockIdx.x % work.block_count, rest = (int)blockIdx.x / work.block_count;
    const int32_t *offsets = work.forward.offsets + rest / heads;
    int length = offsets[1] - offsets[0], past_count = (int)work.forward.past_count;
    int window = work.forward.window ? (int)work.forward.window : length + past_count;
    return {offsets[0],
            length,
            length + past_count,
            rest % heads * heads_apart,
            (OWNS_KEYS ? block : work.block_count - 1 - block) * own_rows,
            window - 1 - past_count,
            work.forward.causal ? past_count : window - 1 + past_count};
}

#endif
