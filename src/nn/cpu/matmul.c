/* Matrix products, a tile at a time.
 *
 * oneDNN takes its fastest code, which allocates no buffers, only for dense operands. So each block
 * is first copied, which also widens the types that the processor can't multiply, and pads the
 * sizes so that few shapes occur however the token count varies. */
#include <string.h>

#include "base/numbers.h"
#include "nn/cpu/workers.h"

#define SIDE_MULTIPLE 16
#define DEPTH_MULTIPLE 32
#define FEW_TILES 8

sw_matrix sw_tile_result(float *memory, int64_t rows, int64_t cols)
{
    return (sw_matrix){memory, SW_F32, rows, cols, sw_round_up(cols, SIDE_MULTIPLE)};
}

/* Copies the part [first, first + count) of an operand's depth, which runs down its rows if
 * `depth_is_rows`, and fills the padding with zeros. */
static void pack(const sw_worker *worker, sw_matrix operand, bool depth_is_rows, int64_t first,
                 int64_t count, sw_dtype dtype, void *memory)
{
    sw_matrix in = depth_is_rows ? sw_matrix_rows(operand, first, count)
                                 : sw_matrix_block(operand, 0, first, operand.rows, count);
    int64_t rows = sw_round_up(in.rows, depth_is_rows ? DEPTH_MULTIPLE : SIDE_MULTIPLE);
    int64_t cols = sw_round_up(in.cols, depth_is_rows ? SIDE_MULTIPLE : DEPTH_MULTIPLE);
    int64_t row_bytes = cols * sw_element_bytes(dtype);
    int64_t full_rows = cols == in.cols ? in.rows : 0;
    memset((char *)memory + full_rows * row_bytes, 0, (size_t)((rows - full_rows) * row_bytes));
    sw_tile_copy(worker, (sw_copy_args){.in = in, .out = {memory, dtype, in.rows, in.cols, cols}});
}

sw_status sw_tile_multiply(sw_worker *worker, const sw_matmul_args *args)
{
    sw_tile_memory *memory = worker->memory;
    sw_product_shape shape = {.dtype =
                                  args->b.dtype == SW_BF16 && worker->has_bf16 ? SW_BF16 : SW_F32,
                              .m = (int)sw_round_up(args->out.rows, SIDE_MULTIPLE),
                              .n = (int)args->out.stride,
                              .transpose_a = args->transpose_a,
                              .transpose_b = args->transpose_b,
                              .accumulate = args->accumulate};
    int64_t depth = args->transpose_a ? args->a.rows : args->a.cols;
    if (depth == 0 && !args->accumulate)
        memset(args->out.data, 0, (size_t)shape.m * (size_t)shape.n * sizeof(float));
    for (int64_t first = 0; first < depth; first += SW_TILE_DEPTH) {
        int64_t count = sw_min(SW_TILE_DEPTH, depth - first);
        pack(worker, args->a, args->transpose_a, first, count, shape.dtype, memory->packed_a);
        pack(worker, args->b, !args->transpose_b, first, count, shape.dtype, memory->packed_b);
        shape.k = (int)sw_round_up(count, DEPTH_MULTIPLE);
        SW_TRY(sw_onednn_multiply(worker->onednn, &shape, memory->packed_a, memory->packed_b,
                                  args->out.data));
        shape.accumulate = true;
    }
    return SW_OK;
}

typedef struct tiling {
    const sw_matmul_args *args;
    int64_t tile_cols;
    int64_t tiles_down;
} tiling;

/* The part of an operand that gives [first, first + count) of the result's rows or columns. */
static sw_matrix panel(sw_matrix operand, bool depth_is_rows, int64_t first, int64_t count)
{
    return depth_is_rows ? sw_matrix_block(operand, 0, first, operand.rows, count)
                         : sw_matrix_rows(operand, first, count);
}

static sw_status multiply_tile(sw_worker *worker, const void *context, int64_t task)
{
    const tiling *tiles = context;
    const sw_matmul_args *args = tiles->args;
    int64_t row = task % tiles->tiles_down * SW_TILE_ROWS;
    int64_t col = task / tiles->tiles_down * tiles->tile_cols;
    int64_t rows = sw_min(SW_TILE_ROWS, args->out.rows - row);
    int64_t cols = sw_min(tiles->tile_cols, args->out.cols - col);
    sw_matmul_args tile = {.a = panel(args->a, args->transpose_a, row, rows),
                           .b = panel(args->b, !args->transpose_b, col, cols),
                           .transpose_a = args->transpose_a,
                           .transpose_b = args->transpose_b,
                           .out = sw_tile_result(worker->memory->product, rows, cols)};
    SW_TRY(sw_tile_multiply(worker, &tile));
    sw_tile_copy(worker, (sw_copy_args){.in = tile.out,
                                        .out = sw_matrix_block(args->out, row, col, rows, cols),
                                        .bias = sw_matrix_block(args->bias, 0, col, 1, cols),
                                        .accumulate = args->accumulate});
    return SW_OK;
}

sw_status sw_cpu_matmul(void *state, const sw_matmul_args *args)
{
    tiling tiles = {args, SW_TILE_COLS, sw_ceil_div(args->out.rows, SW_TILE_ROWS)};
    /* A small result gets narrower tiles to share out, whether or not there are threads for it. */
    if (tiles.tiles_down * sw_ceil_div(args->out.cols, SW_TILE_COLS) < FEW_TILES)
        tiles.tile_cols /= 2;
    int64_t tile_count = tiles.tiles_down * sw_ceil_div(args->out.cols, tiles.tile_cols);
    return sw_workers_run(state, tile_count, multiply_tile, &tiles);
}
