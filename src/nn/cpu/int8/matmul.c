/* Shares an 8-bit product out among the threads, as tiles of its result. */
#include "base/numbers.h"
#include "nn/cpu/workers.h"

#define CUT_ROWS 48 /* whole patches and whole vectors, on every instruction set */
#define CUT_COLS 64
#define ROUNDING_COST 32                  /* of an element, in multiplications */
#define WORTH_A_THREAD (INT64_C(1) << 22) /* multiplications */

typedef struct tiling {
    const sw_matmul_args *args;
    sw_int8_product *multiply;
    int64_t rows, cols; /* of a tile */
} tiling;

static sw_status multiply_tile(sw_worker *worker, const void *context, int64_t task)
{
    const tiling *tiles = context;
    sw_matmul_args tile = *tiles->args;
    int64_t tiles_down = sw_ceil_div(tile.out.rows, tiles->rows);
    int64_t row = task % tiles_down * tiles->rows, col = task / tiles_down * tiles->cols;
    int64_t rows = sw_min(tiles->rows, tile.out.rows - row);
    int64_t cols = sw_min(tiles->cols, tile.out.cols - col);
    tile.a = (tile.transpose_a ? sw_matrix_cols : sw_matrix_rows)(tile.a, row, rows);
    tile.b = (tile.transpose_b ? sw_matrix_rows : sw_matrix_cols)(tile.b, col, cols);
    tile.bias = sw_matrix_cols(tile.bias, col, cols);
    tile.out = sw_matrix_block(tile.out, row, col, rows, cols);
    tiles->multiply(&tile, &worker->memory->int8);
    return SW_OK;
}

sw_status sw_cpu_int8_matmul(void *state, const sw_matmul_args *args)
{
    sw_workers *workers = state;
    sw_matrix out = args->out;
    if (out.rows == 0 || out.cols == 0) return SW_OK;
    int64_t depth = args->transpose_a ? args->a.rows : args->a.cols;
    int64_t work = (out.rows + ROUNDING_COST) * (out.cols + ROUNDING_COST) * depth;
    int64_t thread_count = sw_min(workers->count, work / WORTH_A_THREAD + 1);

    tiling best = {args, workers->options.int8, out.rows, out.cols};
    for (int64_t down = 1; down <= thread_count; down++) {
        int64_t rows = sw_round_up(sw_ceil_div(out.rows, down), CUT_ROWS);
        int64_t cols = sw_round_up(sw_ceil_div(out.cols, thread_count / down), CUT_COLS);
        if ((rows + ROUNDING_COST) * (cols + ROUNDING_COST) >=
            (best.rows + ROUNDING_COST) * (best.cols + ROUNDING_COST))
            continue;
        best.rows = rows;
        best.cols = cols;
    }
    int64_t count = sw_ceil_div(out.rows, best.rows) * sw_ceil_div(out.cols, best.cols);
    return sw_workers_run(workers, count, multiply_tile, &best);
}
