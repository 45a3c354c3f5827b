/* What attention's grids on the tensor cores share. While a warp works on one tile of the other
 * side, the next is on its way. Scores are in powers of 2. */
#ifndef SW_NN_CUDA_TILED_ATTENTION_CUH
#define SW_NN_CUDA_TILED_ATTENTION_CUH

#include "nn/cuda/attention.cuh"
#include "nn/cuda/tiles.cuh"

constexpr int OWN_ROWS = SW_DROPOUT_GROUP;
constexpr int MASK_BYTES = SW_DROPOUT_GROUP / 8;
constexpr int NARROW = 64, WIDE = 128; /* heads are padded to one of these */
constexpr float LOG2_E = 1.44269504F, LN_2 = 0.69314718F;

inline bool suits_tensor_cores(const problem &work)
{
    const sw_attention_args &args = work.forward;
    const sw_matrix operands[] = {args.q,   args.k,   args.v,   args.out,      work.d_out,
                                  work.d_q, work.d_k, work.d_v, work.workspace};
    for (const sw_matrix &operand : operands)
        if ((uintptr_t)operand.data % PIECE_BYTES || operand.stride % CHUNK) return false;
    return args.q.dtype != SW_F32 && work.width % CHUNK == 0 && work.width <= WIDE &&
           args.scale > 0;
}

/* Calls the version of `Pass::run` for the problem's type and width. */
template <template <sw_dtype, int> class Pass> sw_status dispatch(void *state, const problem &work)
{
    bool is_bf16 = work.forward.q.dtype == SW_BF16;
    if (work.width <= NARROW)
        return (is_bf16 ? Pass<SW_BF16, NARROW>::run : Pass<SW_F16, NARROW>::run)(state, work);
    return (is_bf16 ? Pass<SW_BF16, WIDE>::run : Pass<SW_F16, WIDE>::run)(state, work);
}

/* How a block is cut up. Its shared memory has OWN tiles of its own rows, two stages of two tiles
 * of the other side, and a rest. That fits the 99 KiB that every GPU from Ampere on allows. */
template <sw_dtype TYPE, int WIDTH, int OWN, int ROWS_PER_WARP, int ROWS_PER_TILE> struct layout {
    using rows = tile<TYPE, WIDTH>;
    using sums = patch<ROWS_PER_WARP, WIDTH>;
    using scores = patch<ROWS_PER_WARP, ROWS_PER_TILE>;
    static constexpr sw_dtype DTYPE = TYPE;
    static constexpr int WARP_ROWS = ROWS_PER_WARP, TILE_ROWS = ROWS_PER_TILE, LINES = sums::LINES;
    static constexpr int THREADS = OWN_ROWS / WARP_ROWS * WARP;
    static constexpr int TILE_BYTES = (OWN * OWN_ROWS + 4 * TILE_ROWS) * rows::ROW_BYTES;

    /* Among the block's rows. */
    __device__ static int warps_first()
    {
        return warp_index() * WARP_ROWS;
    }

    __device__ static rows own(int which, int row = 0)
    {
        return rows{dynamic_shared()}.from_row(which * OWN_ROWS + row);
    }

    __device__ static rows other(int stage, int which)
    {
        return own(OWN, (2 * stage + which) * TILE_ROWS);
    }

    __device__ static uint8_t *rest()
    {
        return (uint8_t *)dynamic_shared() + TILE_BYTES;
    }

    __device__ static void fetch_own(int which, const sw_matrix &from, int first)
    {
        own(which).template fetch<OWN_ROWS, THREADS>(from, first);
    }

    __device__ static void fetch_others(int stage, const sw_matrix &a, const sw_matrix &b,
                                        int first)
    {
        other(stage, 0).template fetch<TILE_ROWS, THREADS>(a, first);
        other(stage, 1).template fetch<TILE_ROWS, THREADS>(b, first);
    }

    __device__ __forceinline__ static scores dots(int which, int stage)
    {
        return own(which, warps_first()).template dots<WARP_ROWS, TILE_ROWS>(other(stage, which));
    }

    /* The warp's rows of the own tile `which` are lost. */
    __device__ __forceinline__ static void store(int which, const sw_matrix &to, const share &part,
                                                 sums &values, float factor)
    {
        values.each([&](float &value, int, int) { value *= factor; });
        own(which, warps_first()).store_through(to, part.first + warps_first(), values);
    }
};

/* After it, what was fetched is there, and no warp still reads the stage before. */
__device__ inline void await_tiles()
{
    copies_wait();
    __syncthreads();
}

/* The block draws a bit for each of ROWS queries and a group of keys. With OWN_ROWS queries, each
 * warp draws its own. */
template <int ROWS, int THREADS>
__device__ void draw_masks(uint8_t *masks, const problem &work, const share &part, int head,
                           int first_query, int first_key)
{
    constexpr int SHARERS = THREADS / ROWS, HALF_BYTES = MASK_BYTES / 2;
    int row = thread_index() / SHARERS, query = min(first_query + row, part.query_count - 1);
    dropout_line line = line_of(work.site, part.first_row + query, head, work.head_count);
#pragma unroll 1
    for (int byte = thread_index() % SHARERS; byte < HALF_BYTES; byte += SHARERS) {
        uint32_t kept = draw_kept(work.site, line, first_key + 8 * byte);
        masks[row * MASK_BYTES + byte] = (uint8_t)kept;
        masks[row * MASK_BYTES + HALF_BYTES + byte] = (uint8_t)(kept >> 8);
    }
}

/* A tile of keys and values, for a warp that owns queries. */
template <typename Layout> struct key_tile {
    static constexpr int KEYS = Layout::TILE_ROWS;
    static constexpr int SHARED_BYTES = Layout::TILE_BYTES + OWN_ROWS * MASK_BYTES;
    const problem &work;
    const share &part;
    int first, stage;

    /* Calls visit(tile) for each one that the warp sees. */
    template <typename Visit>
    __device__ __forceinline__ static void each(const problem &work, const share &part, Visit visit)
    {
        sw_matrix k = part.keys(work, work.forward.k), v = part.keys(work, work.forward.v);
        int query = part.first + Layout::warps_first(), end = part.keys_seen(part.first + OWN_ROWS);
        int warps_end = query < part.query_count ? part.keys_seen(query + Layout::WARP_ROWS) : 0;
        int start = part.first_key_seen(part.first, KEYS),
            warps_start = part.first_key_seen(query, KEYS);
        Layout::fetch_others(0, k, v, start);
#pragma unroll 1
        for (key_tile keys = {work, part, start}; keys.first < end;
             keys.first += KEYS, keys.stage ^= 1) {
            await_tiles();
            if (keys.first + KEYS < end)
                Layout::fetch_others(keys.stage ^ 1, k, v, keys.first + KEYS);
            if (keys.first < warps_start || keys.first >= warps_end) continue;
            int in_group = keys.first % SW_DROPOUT_GROUP;
            if (work.site.threshold && (in_group == 0 || keys.first == warps_start)) {
                draw_masks<OWN_ROWS, Layout::THREADS>(Layout::rest(), work, part, part.head,
                                                      part.first, keys.first - in_group);
                __syncwarp();
            }
            visit(keys);
        }
    }

    /* Of queries and keys, or -infinity where the key is hidden. */
    __device__ __forceinline__ typename Layout::scores products() const
    {
        auto values = Layout::dots(0, stage);
        int query = part.first + Layout::warps_first(), seen[Layout::LINES];
        int left_behind = query - part.back - first; /* of the keys, by the warp's first query */
        if (left_behind + Layout::WARP_ROWS > 1)
            values.each([&](float &value, int line, int offset) {
                if (first_col() + offset < left_behind + row_of(line)) value = -INFINITY;
            });
        if (part.sees(query, first + KEYS - 1)) return values;
        UNROLLED (line, Layout::LINES)
            seen[line] = part.keys_seen(query + row_of(line) + 1) - first - first_col();
        values.each([&](float &value, int line, int offset) {
            if (offset >= seen[line]) value = -INFINITY;
        });
        return values;
    }

    /* Zeroes what dropout drops, and leaves the rest unscaled. */
    __device__ __forceinline__ void drop(typename Layout::scores &values) const
    {
        if (!work.site.threshold) return;
        uint32_t kept[Layout::LINES][KEYS / 32];
        UNROLLED (line, Layout::LINES) {
            const uint8_t *mask =
                Layout::rest() + (Layout::warps_first() + row_of(line)) * MASK_BYTES;
            const uint32_t *words = (const uint32_t *)mask + first % SW_DROPOUT_GROUP / 32;
            UNROLLED (i, KEYS / 32) kept[line][i] = words[i] >> first_col();
        }
        values.each([&](float &value, int line, int offset) {
            if (!(kept[line][offset / 32] >> offset % 32 & 1)) value = 0;
        });
    }
};

#endif
