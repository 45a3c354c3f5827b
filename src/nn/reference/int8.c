/* The reference of the 8-bit product. It is in fp32, since it fixes every bit: see nn/int8.h. */
#include "nn/int8.h"

#include <math.h>

#include "base/numbers.h"
#include "nn/reference/reference.h"

#define SQUARE_SIDE 64

typedef struct block {
    int values[SW_INT8_BLOCK];
    float scale;
} block;

static float scale_of(const float values[SW_INT8_BLOCK])
{
    float largest_pair = 0, squares[2] = {0};
    for (int k = 0; k < SW_INT8_BLOCK; k += 2) {
        largest_pair = fmaxf(largest_pair, fabsf(values[k]) + fabsf(values[k + 1]));
        squares[k / 2 % 2] += values[k] * values[k] + values[k + 1] * values[k + 1];
    }
    if (!isfinite(squares[0]) || !isfinite(squares[1])) return NAN;
    float length = sqrtf(fmaxf(squares[0], squares[1]));
    return fmaxf(fmaxf(largest_pair / SW_INT8_PAIR_LIMIT, length / SW_INT8_LENGTH_LIMIT),
                 SW_INT8_LEAST_SCALE);
}

/* From depth `first` on, of the line that gives row or column `line` of the result. */
static block quantise(sw_matrix operand, bool depth_is_rows, int64_t line, int64_t first)
{
    float values[SW_INT8_BLOCK] = {0};
    int64_t depth = depth_is_rows ? operand.rows : operand.cols;
    for (int64_t k = first; k < sw_min(first + SW_INT8_BLOCK, depth); k++)
        values[k - first] =
            (float)(depth_is_rows ? sw_get(operand, k, line) : sw_get(operand, line, k));
    block result = {.scale = scale_of(values)};
    float inverse = 1 / result.scale;
    for (int k = 0; k < SW_INT8_BLOCK && !isnan(inverse); k++)
        result.values[k] = (int)rintf(values[k] * inverse);
    return result;
}

static float product_of(const block *a, const block *b)
{
    int sum = 0;
    for (int k = 0; k < SW_INT8_BLOCK; k++) sum += a->values[k] * b->values[k];
    return (float)sum * (a->scale * b->scale);
}

/* A square of the result at a time, or rounding the blocks would take nearly all the time. */
static void multiply_square(const sw_matmul_args *args, int64_t row, int64_t col)
{
    int64_t depth = args->transpose_a ? args->a.rows : args->a.cols;
    int64_t rows = sw_min(SQUARE_SIDE, args->out.rows - row);
    int64_t cols = sw_min(SQUARE_SIDE, args->out.cols - col);
    float sums[SQUARE_SIDE][SQUARE_SIDE] = {0};
    for (int64_t first = 0; first < depth; first += SW_INT8_BLOCK) {
        block b[SQUARE_SIDE];
        for (int64_t j = 0; j < cols; j++)
            b[j] = quantise(args->b, !args->transpose_b, col + j, first);
        for (int64_t i = 0; i < rows; i++) {
            block a = quantise(args->a, args->transpose_a, row + i, first);
            for (int64_t j = 0; j < cols; j++) sums[i][j] += product_of(&a, &b[j]);
        }
    }
    for (int64_t i = 0; i < rows; i++)
        for (int64_t j = 0; j < cols; j++) {
            double added = args->accumulate ? sw_get(args->out, row + i, col + j)
                                            : sw_get(args->bias, 0, col + j);
            sw_set(args->out, row + i, col + j, sums[i][j] + (float)added);
        }
}

static sw_status int8_matmul(void *state, const sw_matmul_args *args)
{
    (void)state;
    for (int64_t row = 0; row < args->out.rows; row += SQUARE_SIDE)
        for (int64_t col = 0; col < args->out.cols; col += SQUARE_SIDE)
            multiply_square(args, row, col);
    return SW_OK;
}

void sw_reference_add_int8(sw_kernels *kernels)
{
    kernels->int8_matmul = int8_matmul;
}
