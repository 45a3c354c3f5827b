/* Products of small dense matrices by oneDNN 2 or 3, on the calling thread alone. */
#ifndef SW_NN_CPU_ONEDNN_H
#define SW_NN_CPU_ONEDNN_H

#include "base/error.h"

#define SW_ONEDNN_SCRATCH_BYTES (1 << 20) /* to begin with; it grows if oneDNN asks for more */

/* A bounded cache of primitives and their scratch memory, for one thread at a time. */
typedef struct sw_onednn sw_onednn;

/* c (+)= a b, where c is m x n in fp32. */
typedef struct sw_product_shape {
    sw_dtype dtype; /* of a and b: fp32, or bf16 on AVX-512 */
    int m, n, k;
    bool transpose_a, transpose_b, accumulate;
} sw_product_shape;

/* Release `*out` with sw_onednn_destroy(), which accepts NULL; it is NULL on failure. */
sw_status sw_onednn_create(sw_onednn **out);
void sw_onednn_destroy(sw_onednn *onednn);

/* The best instructions that oneDNN knows and may use here. */
typedef enum sw_onednn_isa {
    SW_ONEDNN_FP32,
    SW_ONEDNN_BF16,
    SW_ONEDNN_AMX
} sw_onednn_isa;

sw_onednn_isa sw_onednn_level(void);

/* Allocates only for a shape that is not in the cache. */
sw_status sw_onednn_multiply(sw_onednn *onednn, const sw_product_shape *shape, void *a, void *b,
                             float *c);

#endif
