/* What the reference kernels share. They compute in double and make no attempt at speed. */
#ifndef SW_NN_REFERENCE_REFERENCE_H
#define SW_NN_REFERENCE_REFERENCE_H

#include "base/half.h"
#include "nn/kernels.h"

/* 0 for a matrix that is left out. */
static inline double sw_get(sw_matrix matrix, int64_t row, int64_t col)
{
    if (!matrix.data) return 0;
    int64_t index = row * matrix.stride + col;
    if (matrix.dtype == SW_F32) {
        float value; /* copied, since 16-bit results may overwrite it afterwards */
        memcpy(&value, (const float *)matrix.data + index, sizeof value);
        return value;
    }
    uint16_t bits = ((const uint16_t *)matrix.data)[index];
    return matrix.dtype == SW_BF16 ? sw_bf16_to_f32(bits) : sw_f16_to_f32(bits);
}

/* Does nothing to a matrix that is left out. */
static inline void sw_set(sw_matrix matrix, int64_t row, int64_t col, double value)
{
    if (!matrix.data) return;
    int64_t index = row * matrix.stride + col;
    if (matrix.dtype == SW_F32)
        ((float *)matrix.data)[index] = (float)value;
    else
        ((uint16_t *)matrix.data)[index] =
            matrix.dtype == SW_BF16 ? sw_f32_to_bf16((float)value) : sw_f32_to_f16((float)value);
}

static inline void sw_put(sw_matrix matrix, int64_t row, int64_t col, double value, bool accumulate)
{
    sw_set(matrix, row, col, accumulate ? sw_get(matrix, row, col) + value : value);
}

static inline sw_dropout_line sw_dropout_line_at(const sw_dropout *dropout, int64_t row,
                                                 int64_t head, int64_t head_count)
{
    sw_dropout_line line = {0};
    sw_dropout_seek(&line, dropout, row, head, head_count);
    return line;
}

/* Each file fills in its entries of the table. */
void sw_reference_add_linear(sw_kernels *kernels);
void sw_reference_add_int8(sw_kernels *kernels);
void sw_reference_add_rowwise(sw_kernels *kernels);
void sw_reference_add_attention(sw_kernels *kernels);

#endif
