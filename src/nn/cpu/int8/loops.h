/* The 8-bit product on one thread, compiled from product.h for each instruction set. */
#ifndef SW_NN_CPU_INT8_LOOPS_H
#define SW_NN_CPU_INT8_LOOPS_H

#include "nn/int8.h"
#include "nn/kernels.h"

#define SW_INT8_BLOCK_WORDS (SW_INT8_BLOCK / 4)
#define SW_INT8_PATCH_ROWS 6

/* The parts in which a product goes through its operands. That of `b` stays in the second cache. */
#define SW_INT8_PART_ROWS 1024
#define SW_INT8_PART_COLS 192
#define SW_INT8_WHOLE_BLOCKS 16 /* a product of up to this depth needs no partial sums */
#define SW_INT8_PART_BLOCKS 8   /* of a deeper one */
#define SW_INT8_PARTIAL_COLS 768
#define SW_INT8_PART_PATCHES (SW_INT8_PART_ROWS / SW_INT8_PATCH_ROWS + 1)

/* One block of each row of a patch. */
typedef struct sw_int8_rows {
    float words[SW_INT8_PATCH_ROWS][SW_INT8_BLOCK_WORDS];
    float scales[SW_INT8_PATCH_ROWS + 2]; /* the spare ones align the next words */
} sw_int8_rows;

typedef struct sw_int8_memory {
    _Alignas(SW_CACHE_LINE_BYTES) float b[SW_INT8_WHOLE_BLOCKS * (SW_INT8_BLOCK_WORDS + 2) *
                                          SW_INT8_PART_COLS];
    union {
        sw_int8_rows whole_a[SW_INT8_PART_PATCHES * SW_INT8_WHOLE_BLOCKS];
        struct {
            sw_int8_rows part_a[SW_INT8_PART_PATCHES * SW_INT8_PART_BLOCKS];
            float partial[SW_INT8_PART_PATCHES * SW_INT8_PATCH_ROWS * SW_INT8_PARTIAL_COLS];
        };
    };
} sw_int8_memory;

/* All give the reference's bits, so the result may be cut anywhere. */
typedef void sw_int8_product(const sw_matmul_args *args, sw_int8_memory *memory);

sw_int8_product sw_int8_baseline, sw_int8_avx2, sw_int8_avx_vnni, sw_int8_avx512,
    sw_int8_avx512_vnni, sw_int8_arm_dot;

#endif
