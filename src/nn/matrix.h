/* A view of a row-major matrix in a device's memory. Nothing here reads the elements. */
#ifndef SW_NN_MATRIX_H
#define SW_NN_MATRIX_H

#include <shardwright/types.h>

#include "base/inline.h"

#define SW_CACHE_LINE_BYTES 64

typedef struct sw_matrix {
    void *data; /* NULL for an optional argument that is left out */
    sw_dtype dtype;
    int64_t rows, cols;
    int64_t stride; /* elements from one row to the next */
} sw_matrix;

SW_INLINE int64_t sw_element_bytes(sw_dtype dtype)
{
    return dtype == SW_F32 ? 4 : 2;
}

SW_INLINE sw_matrix sw_matrix_dense(void *data, sw_dtype dtype, int64_t rows, int64_t cols)
{
    return (sw_matrix){data, dtype, rows, cols, cols};
}

/* A block of a matrix that is left out is left out too. */
SW_INLINE sw_matrix sw_matrix_block(sw_matrix matrix, int64_t row, int64_t col, int64_t rows,
                                    int64_t cols)
{
    int64_t offset_bytes = (row * matrix.stride + col) * sw_element_bytes(matrix.dtype);
    void *data = matrix.data ? (char *)matrix.data + offset_bytes : NULL;
    return (sw_matrix){data, matrix.dtype, rows, cols, matrix.stride};
}

SW_INLINE sw_matrix sw_matrix_rows(sw_matrix matrix, int64_t first, int64_t count)
{
    return sw_matrix_block(matrix, first, 0, count, matrix.cols);
}

SW_INLINE sw_matrix sw_matrix_cols(sw_matrix matrix, int64_t first, int64_t count)
{
    return sw_matrix_block(matrix, 0, first, matrix.rows, count);
}

/* A matrix of type `dtype` whose rows start where those of another do, whose type is no narrower.
 */
SW_INLINE sw_matrix sw_matrix_overlay(sw_matrix matrix, sw_dtype dtype)
{
    matrix.stride *= sw_element_bytes(matrix.dtype) / sw_element_bytes(dtype);
    matrix.dtype = dtype;
    return matrix;
}

#endif
