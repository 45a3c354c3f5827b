#include "tensor_cores.h"

#include "base/half.h"
#include "grid.h"

uint32_t sw_shim_pack_pair(sw_dtype dtype, float low, float high)
{
    if (dtype == SW_BF16) return sw_f32_to_bf16(low) | (uint32_t)sw_f32_to_bf16(high) << 16;
    return sw_f32_to_f16(low) | (uint32_t)sw_f32_to_f16(high) << 16;
}

typedef struct matrix_load {
    uint32_t *pairs;
    const uint16_t *row;
    bool transposed;
} matrix_load;

static void load_matrices(void *const lanes[SW_SHIM_WARP])
{
    for (int matrix = 0; matrix < 4; matrix++) {
        const uint16_t *rows[8];
        unsigned banks = 0;
        for (int i = 0; i < 8; i++) {
            rows[i] = ((const matrix_load *)lanes[8 * matrix + i])->row;
            sw_shim_check_shared(rows[i]);
            banks |= 1U << (uintptr_t)rows[i] / 16 % 8;
        }
        if (banks != 0xff) sw_shim_fail("the rows of a matrix share a bank");
        for (int lane = 0; lane < SW_SHIM_WARP; lane++) {
            const matrix_load *load = lanes[lane];
            int group = lane / 4, first = lane % 4 * 2;
            load->pairs[matrix] = load->transposed
                                      ? rows[first][group] | (uint32_t)rows[first + 1][group] << 16
                                      : rows[group][first] | (uint32_t)rows[group][first + 1] << 16;
        }
    }
}

void sw_shim_load_matrices(uint32_t pairs[4], const void *row, bool transposed)
{
    sw_shim_sync_warp(load_matrices, &(matrix_load){pairs, row, transposed});
}

typedef struct fragments {
    sw_dtype dtype;
    float *sums;
    uint32_t a[4], b[2];
} fragments;

static float element(sw_dtype dtype, const uint32_t *pairs, int index)
{
    uint16_t bits = (uint16_t)(pairs[index / 2] >> index % 2 * 16);
    return dtype == SW_BF16 ? sw_bf16_to_f32(bits) : sw_f16_to_f32(bits);
}

static void multiply_add(void *const lanes[SW_SHIM_WARP])
{
    float a[16][16], b[16][8], product[16][8] = {{0}};
    for (int lane = 0; lane < SW_SHIM_WARP; lane++) {
        const fragments *own = lanes[lane];
        int group = lane / 4, first = lane % 4 * 2;
        for (int i = 0; i < 8; i++)
            a[group + i / 2 % 2 * 8][first + i % 2 + i / 4 * 8] = element(own->dtype, own->a, i);
        for (int i = 0; i < 4; i++)
            b[first + i % 2 + i / 2 * 8][group] = element(own->dtype, own->b, i);
    }
    for (int row = 0; row < 16; row++)
        for (int k = 0; k < 16; k++)
            for (int col = 0; col < 8; col++) product[row][col] += a[row][k] * b[k][col];
    for (int lane = 0; lane < SW_SHIM_WARP; lane++)
        for (int i = 0; i < 4; i++)
            ((fragments *)lanes[lane])->sums[i] +=
                product[lane / 4 + i / 2 * 8][lane % 4 * 2 + i % 2];
}

void sw_shim_multiply_add(sw_dtype dtype, float sums[4], const uint32_t a[4], uint32_t b0,
                          uint32_t b1)
{
    sw_shim_sync_warp(multiply_add, &(fragments){dtype, sums, {a[0], a[1], a[2], a[3]}, {b0, b1}});
}
