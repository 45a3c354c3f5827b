/* The loops as an initialiser. Each C file beside this one is compiled for one instruction set. */
#ifndef SW_NN_CPU_LOOPS_TABLE_H
#define SW_NN_CPU_LOOPS_TABLE_H

#include "nn/cpu/loops/linear.h"
#include "nn/cpu/loops/one_row.h"
#include "nn/cpu/loops/product.h"
#include "nn/cpu/loops/rowwise.h"
#include "nn/cpu/loops/softmax.h"

#define SW_LOOPS_INIT SW_LOOPS_WITH(multiply, false)
#define SW_LOOPS_WITH(product, tiles)                                                              \
    {                                                                                              \
        .fuses = HAS_FUSED_PRODUCTS, .multiplies_bf16 = HAS_BF16_PRODUCTS, .has_tiles = (tiles),   \
        .multiply = (product), .multiply_one_row = multiply_one_row, .copy = copy_rows,            \
        .gather = gather_rows, .mean_rows = mean_samples, .activation = activation_rows,           \
        .dropout = dropout_rows, .norm = norm_rows, .norm_backward = norm_backward_rows,           \
        .rotate = rotate_rows, .cross_entropy = cross_entropy_rows, .column_sum = sum_columns,     \
        .scatter_add = scatter_add_columns, .softmax_step = softmax_step,                          \
        .softmax_backward = softmax_backward, .scale = scale_values, .dots = dot_rows              \
    }

#endif
