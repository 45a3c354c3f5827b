/* The IDX format of MNIST and its kin, parsed from memory. */
#ifndef SW_DATA_IDX_H
#define SW_DATA_IDX_H

#include "base/error.h"

#define SW_IDX_MAX_BYTES ((size_t)2 << 30)
#define SW_IDX_MAX_DIMS 4

typedef struct sw_idx {
    int dim_count;
    int64_t item_count;  /* the first dimension */
    int64_t item_size;   /* the product of the others */
    const uint8_t *data; /* points into the parsed bytes */
} sw_idx;

/* Takes arrays of unsigned bytes that are not empty. */
sw_status sw_idx_parse(const void *bytes, size_t size, sw_idx *out);

#endif
