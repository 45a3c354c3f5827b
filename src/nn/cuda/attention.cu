/* Attention forward on the tensor cores, for 16-bit heads up to 128 wide. */
#include "nn/cuda/tiled_attention.cuh"

namespace
{
template <typename Layout> __global__ void __launch_bounds__(Layout::THREADS) attend(problem work)
{
    constexpr int LINES = Layout::LINES;
    const sw_attention_args &args = work.forward;
    share part = share_of<false>(work, OWN_ROWS);
    if (part.first >= part.query_count) return;
    Layout::fetch_own(0, part.queries(work, args.q, part.head), part.first);

    float scale = args.scale * LOG2_E, largest[LINES], sums[LINES] = {};
    UNROLLED (line, LINES) largest[line] = LOWEST_SCORE;
    typename Layout::sums out;
    key_tile<Layout>::each(work, part, [&](const key_tile<Layout> &keys) {
        auto weights = keys.products();
        float highest[LINES], shrink[LINES];
        UNROLLED (line, LINES) highest[line] = weights.at(line, 0);
        weights.each(
            [&](float product, int line, int) { highest[line] = fmaxf(highest[line], product); });
        UNROLLED (line, LINES) {
            float raised = fmaxf(largest[line], across_lanes<largest_of, 4>(highest[line]) * scale);
            shrink[line] = quick_exp2(largest[line] - raised);
            largest[line] = raised;
            sums[line] *= shrink[line];
        }
        out.each([&](float &value, int line, int) { value *= shrink[line]; });
        weights.each([&](float &weight, int line, int) {
            weight = quick_exp2(fmaf(weight, scale, -largest[line]));
            sums[line] += weight;
        });
        keys.drop(weights);
        Layout::other(keys.stage, 1).add_to(out, weights);
    });

    int first_query = part.first + Layout::warps_first();
    if (first_query >= part.query_count) return;
    float factors[LINES];
    UNROLLED (line, LINES) {
        int query = first_query + row_of(line);
        float sum = across_lanes<sum_of, 4>(sums[line]);
        factors[line] = __fdividef(work.site.scale, sum);
        if (first_col() == 0 && query < part.query_count)
            float_at(args.log_sums, part.first_row + query, part.head) =
                largest[line] * LN_2 + logf(sum);
    }
    out.each([&](float &value, int line, int) { value *= factors[line]; });
    Layout::store(0, part.queries(work, args.out, part.head), part, out, 1);
}

template <sw_dtype TYPE, int WIDTH> struct forward {
    /* The more rows a warp has, the less often it reads shared memory for each. */
    using shape = layout<TYPE, WIDTH, 1, WIDTH == NARROW ? 32 : 16, 64>;

    static sw_status run(void *state, const problem &work)
    {
        grid blocks = {"attention", query_blocks(work), shape::THREADS,
                       key_tile<shape>::SHARED_BYTES};
        return launch(state, blocks, attend<shape>, work);
    }
};
} // namespace

sw_status sw_cuda_attention(void *state, const sw_attention_args *args)
{
    problem work = problem_of({*args}, OWN_ROWS);
    return suits_tensor_cores(work) ? dispatch<forward>(state, work)
                                    : sw_cuda_plain_attention(state, args);
}
