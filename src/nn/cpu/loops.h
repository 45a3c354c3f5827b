/* The inner loops of the CPU kernels. They run on one thread, and are compiled from one source for
 * each instruction set: see loops/table.h. */
#ifndef SW_NN_CPU_LOOPS_H
#define SW_NN_CPU_LOOPS_H

#include "nn/kernels.h"

#define SW_STRIP_COLS 256 /* the most columns that a loop over columns takes */
#define SW_KEY_TILE SW_DROPOUT_GROUP

/* Does the part [first, end) of a kernel, whose arguments are `args`. */
typedef void (*sw_range_fn)(const void *args, int64_t first, int64_t end);

/* A softmax that is taken a tile of keys at a time (Milakov and Gimelshein, "Online normalizer
 * calculation for softmax", 2018). */
typedef struct sw_running_softmax {
    float largest, sum;
} sw_running_softmax;

/* One query's products with a tile of keys. */
typedef struct sw_score_row {
    float *products;
    sw_dtype weight_dtype; /* fp32 or bf16: of the results, which start where their sources do */
    int64_t first_key, key_count;
    int64_t visible_count; /* at least 1; the keys after these get no weight */
    float scale;           /* from a product to a score */
    const sw_dropout_line *line;
} sw_score_row;

/* The blocks in which a product goes through its operands. A packed block of `b` and the source of
 * the next one share a core's second cache. */
#define SW_BLOCK_DEPTH 512 /* at most, in 32-bit words */
#define SW_BLOCK_COLS 192
#define SW_BLOCK_ROWS 1024
#define SW_GROUP_ROWS 32 /* of `a`, packed at a time */
#define SW_PACKED_ROW_WORDS (SW_BLOCK_DEPTH + 16)

typedef struct sw_patch_memory {
    float b[SW_BLOCK_DEPTH * SW_BLOCK_COLS];
    float a[SW_GROUP_ROWS * SW_PACKED_ROW_WORDS];
    float bias[SW_BLOCK_COLS];
    union {
        float partial[SW_BLOCK_ROWS * SW_BLOCK_COLS]; /* sums that are not yet rounded to 16 bits */
        float kept_a[SW_BLOCK_ROWS * SW_BLOCK_DEPTH]; /* all groups, for the next blocks of `b` */
    };
} sw_patch_memory;

/* The same on AMX. */
#define SW_TILE_BLOCK_COLS 1024
#define SW_TILE_BLOCK_WORDS (288 << 10) /* a little over half of a second cache */
#define SW_TILE_PARTIAL_SUMS (512 << 10)

typedef struct sw_tile_memory {
    float b[SW_TILE_BLOCK_WORDS];
    float a[SW_GROUP_ROWS * SW_BLOCK_DEPTH];
    float bias[SW_TILE_BLOCK_COLS];
    float partial[SW_TILE_PARTIAL_SUMS];
} sw_tile_memory;

typedef union sw_product_memory {
    sw_patch_memory patches;
    sw_tile_memory tiles;
} sw_product_memory;

typedef struct sw_loops {
    bool fuses;           /* a product and a sum are rounded once */
    bool multiplies_bf16; /* without widening it */
    bool has_tiles;       /* for that */
    /* A whole product, in which `a` may be fp32 whatever the type of `b`. Each element's terms are
     * added in an order that depends on the depth alone, so the result may be cut anywhere. */
    void (*multiply)(const sw_matmul_args *args, sw_product_memory *memory);

    /* Ranges of rows. */
    sw_range_fn copy, gather, activation, dropout, norm, norm_backward, rotate, cross_entropy;
    sw_range_fn mean_rows; /* of the means */
    /* Ranges of columns. */
    sw_range_fn column_sum, scatter_add;
    sw_range_fn multiply_one_row; /* where `a` is one row, and not transposed */

    /* Turns products into weights after dropout, neither divided by the sum nor scaled for what was
     * dropped, and returns the factor that brings what was summed over earlier tiles to the same
     * footing. */
    float (*softmax_step)(const sw_score_row *row, sw_running_softmax *softmax);
    /* Turns products into weights after dropout, and `gradients` from those of the latter into
     * those of the former. `out_dot` is the query's output times its gradient. */
    void (*softmax_backward)(const sw_score_row *row, float log_sum, float out_dot,
                             float *gradients);
    void (*scale)(float *values, int64_t count, float factor);
    /* Each row of `a` times the same row of `b`. */
    void (*dots)(const sw_matrix *a, const sw_matrix *b, float *out);
} sw_loops;

extern const sw_loops sw_loops_baseline, sw_loops_avx2, sw_loops_avx512, sw_loops_avx512_bf16,
    sw_loops_amx;

#endif
