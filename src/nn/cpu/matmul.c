/* Shares a matrix product out among the threads, as tiles of its result. */
#include <string.h>

#include "base/numbers.h"
#include "nn/cpu/workers.h"

typedef struct tiling {
    const sw_matmul_args *args;
    int64_t rows, cols; /* of a tile */
    sw_dtype onednn_dtype;
} tiling;

/* The part of an operand that gives [first, first + count) of the result's rows or columns. */
static sw_matrix panel(sw_matrix operand, bool depth_is_rows, int64_t first, int64_t count)
{
    return depth_is_rows ? sw_matrix_block(operand, 0, first, operand.rows, count)
                         : sw_matrix_rows(operand, first, count);
}

static int64_t depth_of(const sw_matmul_args *args)
{
    return args->transpose_a ? args->a.rows : args->a.cols;
}

static sw_matmul_args tile_at(const tiling *tiles, int64_t task)
{
    sw_matmul_args tile = *tiles->args;
    int64_t tiles_down = sw_ceil_div(tile.out.rows, tiles->rows);
    int64_t row = task % tiles_down * tiles->rows, col = task / tiles_down * tiles->cols;
    int64_t rows = sw_min(tiles->rows, tile.out.rows - row);
    int64_t cols = sw_min(tiles->cols, tile.out.cols - col);
    tile.a = panel(tile.a, tile.transpose_a, row, rows);
    tile.b = panel(tile.b, !tile.transpose_b, col, cols);
    tile.bias = sw_matrix_block(tile.bias, 0, col, 1, cols);
    tile.out = sw_matrix_block(tile.out, row, col, rows, cols);
    return tile;
}

static sw_status run_tiles(sw_workers *workers, const tiling *tiles, sw_work_fn work)
{
    sw_matrix out = tiles->args->out;
    int64_t count = sw_ceil_div(out.rows, tiles->rows) * sw_ceil_div(out.cols, tiles->cols);
    return sw_workers_run(workers, count, work, tiles);
}

/* The loops' own product. Its bits don't depend on the cuts, which may so follow the threads. */

#define CUT_ROWS SW_GROUP_ROWS
#define CUT_COLS 48
#define WORTH_A_THREAD (INT64_C(1) << 21) /* multiplications */

static sw_status multiply_builtin(sw_worker *worker, const void *tiles, int64_t task)
{
    sw_matmul_args tile = tile_at(tiles, task);
    worker->loops->multiply(&tile, &worker->memory->product);
    return SW_OK;
}

/* The cut into at most `thread_count` tiles whose largest is done soonest. */
static tiling cut_for_threads(const sw_matmul_args *args, int64_t thread_count)
{
    /* Packing an element takes about as long as this many multiplications. */
    const int64_t packing_cost = 32;
    tiling best = {args, args->out.rows, args->out.cols, SW_F32};
    int64_t best_cost = INT64_MAX;
    for (int64_t down = 1; down <= thread_count; down++) {
        int64_t rows = sw_round_up(sw_ceil_div(args->out.rows, down), CUT_ROWS);
        int64_t cols = sw_round_up(sw_ceil_div(args->out.cols, thread_count / down), CUT_COLS);
        int64_t cost = rows * cols + packing_cost * (cols * sw_ceil_div(rows, SW_BLOCK_ROWS) +
                                                     (args->transpose_a ? rows : rows / 2));
        if (cost >= best_cost) continue;
        best_cost = cost;
        best.rows = rows;
        best.cols = cols;
    }
    return best;
}

/* oneDNN's product. Its bits may depend on a tile's shape, which so depends on the product's alone.
 *
 * It takes its fastest code, which allocates no buffers, only for dense operands. So each block is
 * first copied, which also widens the types that the processor can't multiply, and pads the sizes
 * so that few shapes occur however the token count varies. */

#define SIDE_MULTIPLE 32
#define DEPTH_MULTIPLE 64

/* Gives the part [first, first + count) of an operand's depth, dense and padded with zeros. */
static void *densify(const sw_worker *worker, sw_matrix operand, bool depth_is_rows, int64_t first,
                     int64_t count, sw_dtype dtype, void *memory)
{
    sw_matrix in = panel(operand, !depth_is_rows, first, count);
    int64_t rows = sw_round_up(in.rows, depth_is_rows ? DEPTH_MULTIPLE : SIDE_MULTIPLE);
    int64_t cols = sw_round_up(in.cols, depth_is_rows ? SIDE_MULTIPLE : DEPTH_MULTIPLE);
    if (in.dtype == dtype && in.rows == rows && in.cols == cols && in.stride == cols)
        return in.data;
    int64_t row_bytes = cols * sw_element_bytes(dtype);
    int64_t full_rows = cols == in.cols ? in.rows : 0;
    memset((char *)memory + full_rows * row_bytes, 0, (size_t)((rows - full_rows) * row_bytes));
    sw_copy_args copy = {.in = in, .out = {memory, dtype, in.rows, in.cols, cols}};
    worker->loops->copy(&copy, 0, in.rows);
    return memory;
}

static sw_status multiply_onednn(sw_worker *worker, const void *tiles, int64_t task)
{
    sw_matmul_args tile = tile_at(tiles, task);
    sw_worker_memory *memory = worker->memory;
    sw_product_shape shape = {.dtype = ((const tiling *)tiles)->onednn_dtype,
                              .m = (int)sw_round_up(tile.out.rows, SIDE_MULTIPLE),
                              .n = (int)sw_round_up(tile.out.cols, SIDE_MULTIPLE),
                              .transpose_a = tile.transpose_a,
                              .transpose_b = tile.transpose_b};
    for (int64_t first = 0; first < depth_of(&tile); first += SW_TILE_DEPTH) {
        int64_t count = sw_min(SW_TILE_DEPTH, depth_of(&tile) - first);
        void *a =
            densify(worker, tile.a, tile.transpose_a, first, count, shape.dtype, memory->tile.a);
        void *b =
            densify(worker, tile.b, !tile.transpose_b, first, count, shape.dtype, memory->tile.b);
        shape.k = (int)sw_round_up(count, DEPTH_MULTIPLE);
        shape.accumulate = first > 0;
        SW_TRY(sw_onednn_multiply(worker->onednn, &shape, a, b, memory->tile.out));
    }
    sw_copy_args copy = {.in = {memory->tile.out, SW_F32, tile.out.rows, tile.out.cols, shape.n},
                         .out = tile.out,
                         .bias = tile.bias,
                         .accumulate = tile.accumulate};
    worker->loops->copy(&copy, 0, tile.out.rows);
    return SW_OK;
}

sw_status sw_cpu_matmul(void *state, const sw_matmul_args *args)
{
    sw_workers *workers = state;
    const sw_cpu_options *options = &workers->options;
    if (args->out.rows == 0 || args->out.cols == 0) return SW_OK;
    if (options->uses_onednn && depth_of(args) > 0) {
        sw_dtype dtype = args->a.dtype == SW_BF16 && options->onednn_has_bf16 ? SW_BF16 : SW_F32;
        return run_tiles(workers, &(tiling){args, SW_TILE_ROWS, SW_TILE_COLS, dtype},
                         multiply_onednn);
    }
    int64_t work = sw_round_up(args->out.rows, CUT_ROWS) * args->out.cols * depth_of(args);
    tiling tiles = cut_for_threads(args, sw_min(workers->count, work / WORTH_A_THREAD + 1));
    return run_tiles(workers, &tiles, multiply_builtin);
}
