/* Attention backward on the tensor cores: first the grid that owns queries, then the keys'. */
#include "nn/cuda/tiled_attention.cuh"

namespace
{
/* What the grid that owns keys needs to know of a query. All zeros do no harm. */
struct alignas(PIECE_BYTES) query_notes {
    float log2_sum, drift, unused[2];
};

__device__ query_notes *notes_of(const problem &work, const share &part, int head, int query)
{
    return (query_notes *)&float_at(work.workspace, part.first_row + query, head * work.width);
}

/* Four lanes share a query. */
template <sw_dtype TYPE>
__device__ query_notes take_notes(const problem &work, const share &part, int query)
{
    query_notes notes = {};
    bool present = query < part.query_count;
    sw_matrix out = part.queries(work, work.forward.out, part.head);
    sw_matrix d_out = part.queries(work, work.d_out, part.head);
#pragma unroll 1
    for (int col = lane_index() % 4 * CHUNK; present && col < work.width; col += 4 * CHUNK) {
        chunk terms = widen_chunk(TYPE, *(const uint4 *)address_of(out, query, col)) *
                      widen_chunk(TYPE, *(const uint4 *)address_of(d_out, query, col));
        FOR_CHUNK (i) notes.drift += terms.at[i];
    }
    notes.drift = across_lanes<sum_of, 4>(notes.drift);
    if (!present) return notes;
    notes.log2_sum = float_at(work.forward.log_sums, part.first_row + query, part.head) * LOG2_E;
    if (lane_index() % 4 == 0) *notes_of(work, part, part.head, query) = notes;
    return notes;
}

template <typename Layout>
__global__ void __launch_bounds__(Layout::THREADS) differentiate_queries(problem work)
{
    const sw_attention_args &args = work.forward;
    share part = share_of<false>(work, OWN_ROWS);
    if (part.first >= part.query_count) return;
    Layout::fetch_own(0, part.queries(work, args.q, part.head), part.first);
    Layout::fetch_own(1, part.queries(work, work.d_out, part.head), part.first);

    int first_query = part.first + Layout::warps_first();
    query_notes notes[Layout::LINES];
    UNROLLED (line, Layout::LINES)
        notes[line] = take_notes<Layout::DTYPE>(work, part, first_query + row_of(line));
    float scale = args.scale * LOG2_E;
    typename Layout::sums d_q;
    key_tile<Layout>::each(work, part, [&](const key_tile<Layout> &keys) {
        auto d_scores = Layout::dots(1, keys.stage);
        keys.drop(d_scores);
        auto products = keys.products();
        d_scores.each([&](float &value, int line, int offset) {
            float weight =
                quick_exp2(fmaf(products.at(line, offset), scale, -notes[line].log2_sum));
            value = weight * (value * work.site.scale - notes[line].drift);
        });
        Layout::other(keys.stage, 0).add_to(d_q, d_scores);
    });
    if (first_query < part.query_count)
        Layout::store(0, part.queries(work, work.d_q, part.head), part, d_q, args.scale);
}

/* A tile of queries with their gradients, notes and masks, for a block that owns keys. */
template <typename Layout> struct query_tile {
    static constexpr int QUERIES = Layout::TILE_ROWS;
    static constexpr int STAGE_BYTES = QUERIES * (sizeof(query_notes) + MASK_BYTES);
    static constexpr int SHARED_BYTES = Layout::TILE_BYTES + 2 * STAGE_BYTES;
    int head, first, stage;

    __device__ query_notes *notes() const
    {
        return (query_notes *)(Layout::rest() + stage * STAGE_BYTES);
    }

    __device__ uint8_t *masks() const
    {
        return (uint8_t *)(notes() + QUERIES);
    }

    /* The heads of a group take turns. */
    __device__ query_tile next(const problem &work, const share &part) const
    {
        if (head + 1 < part.head + work.group_size) return {head + 1, first, stage ^ 1};
        return {part.head, first + QUERIES, stage ^ 1};
    }

    __device__ void fetch(const problem &work, const share &part) const
    {
        Layout::fetch_others(stage, part.queries(work, work.forward.q, head),
                             part.queries(work, work.d_out, head), first);
        int query = first + thread_index();
        if (thread_index() < QUERIES)
            copy_start(notes() + thread_index(),
                       notes_of(work, part, head, min(query, part.query_count - 1)),
                       query < part.query_count);
        if (work.site.threshold)
            draw_masks<QUERIES, Layout::THREADS>(masks(), work, part, head, first, part.first);
    }

    /* Here a patch has a row for each key, and a column for each query. */
    __device__ __forceinline__ void add_to(typename Layout::sums &d_k, typename Layout::sums &d_v,
                                           const problem &work, const share &part) const
    {
        auto weights = Layout::dots(0, stage), d_scores = Layout::dots(1, stage);
        int first_hidden = part.first + Layout::warps_first() - part.reach - first;
        if (first_hidden + Layout::WARP_ROWS > 1)
            weights.each([&](float &product, int line, int offset) {
                if (first_col() + offset < first_hidden + row_of(line)) product = -INFINITY;
            });
        int last_seeing = part.first + Layout::warps_first() + part.back - first;
        if (last_seeing < QUERIES - 1)
            weights.each([&](float &product, int line, int offset) {
                if (first_col() + offset > last_seeing + row_of(line)) product = -INFINITY;
            });
        float scale = work.forward.scale * LOG2_E;
        unsigned key = (unsigned)(Layout::warps_first() + row_of(0));
        float2 noted;
        uint32_t kept = ~0U;
        weights.each([&](float &weight, int line, int offset) {
            int query = first_col() + offset;
            if (line == 0) noted = *(const float2 *)&notes()[query];
            if (line == 0 && work.site.threshold)
                kept = ((const uint32_t *)(masks() + query * MASK_BYTES))[key / 32] >> key % 32;
            bool is_kept = kept >> 8 * line & 1;
            float &d_score = d_scores.at(line, offset);
            weight = quick_exp2(fmaf(weight, scale, -noted.x));
            d_score = weight * ((is_kept ? d_score : 0) * work.site.scale - noted.y);
            if (!is_kept) weight = 0;
        });
        Layout::other(stage, 1).add_to(d_v, weights);
        Layout::other(stage, 0).add_to(d_k, d_scores);
    }
};

template <typename Layout>
__global__ void __launch_bounds__(Layout::THREADS) differentiate_keys(problem work)
{
    const sw_attention_args &args = work.forward;
    share part = share_of<true>(work, OWN_ROWS);
    if (part.first >= part.key_count) return;
    Layout::fetch_own(0, part.keys(work, args.k), part.first);
    Layout::fetch_own(1, part.keys(work, args.v), part.first);

    int first_key = part.first + Layout::warps_first();
    typename Layout::sums d_k, d_v;
    query_tile<Layout> queries = {part.head, part.first_query_seeing(), 0};
    int end = part.queries_seeing(OWN_ROWS);
    queries.fetch(work, part);
#pragma unroll 1
    while (queries.first < end) {
        await_tiles();
        query_tile<Layout> next = queries.next(work, part);
        if (next.first < end) next.fetch(work, part);
        if (first_key < part.keys_seen(queries.first + Layout::TILE_ROWS) &&
            queries.first < first_key + Layout::WARP_ROWS + part.back)
            queries.add_to(d_k, d_v, work, part);
        queries = next;
    }
    if (first_key >= part.key_count) return;
    Layout::store(0, part.keys(work, work.d_k), part, d_k, args.scale);
    Layout::store(1, part.keys(work, work.d_v), part, d_v, work.site.scale);
}

template <sw_dtype TYPE, int WIDTH> struct backward {
    /* As large as the registers allow. */
    using queries = layout<TYPE, WIDTH, 2, WIDTH == NARROW ? 32 : 16, 32>;
    using keys = layout<TYPE, WIDTH, 2, 16, WIDTH == NARROW ? 64 : 32>;

    static sw_status run(void *state, const problem &work)
    {
        const char *name = "attention's gradient";
        grid first = {name, query_blocks(work), queries::THREADS, key_tile<queries>::SHARED_BYTES};
        grid second = {name, key_blocks(work), keys::THREADS, query_tile<keys>::SHARED_BYTES};
        SW_TRY(launch(state, first, differentiate_queries<queries>, work));
        return launch(state, second, differentiate_keys<keys>, work);
    }
};
} // namespace

sw_status sw_cuda_attention_backward(void *state, const sw_attention_backward_args *args)
{
    problem work = problem_of(*args, OWN_ROWS);
    return suits_tensor_cores(work) ? dispatch<backward>(state, work)
                                    : sw_cuda_plain_attention_backward(state, args);
}
