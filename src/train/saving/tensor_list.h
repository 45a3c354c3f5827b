/* The tensors of an export, wherever their values are. It rounds them to the type that is asked
 * for, and merges adapters into their weights. A byte doesn't depend on the range that it is read
 * in. Nothing here is collective. */
#ifndef SW_TRAIN_SAVING_TENSOR_LIST_H
#define SW_TRAIN_SAVING_TENSOR_LIST_H

#include "safetensors/writer.h"

/* As in sw_adapted_layer. A `rank` of 0 merges nothing. */
typedef struct sw_merge {
    int a, b; /* handles */
    int64_t rank;
    float scale;
    bool inputs_first;
} sw_merge;

typedef struct sw_listed_tensor {
    const char *name;
    int ndim;
    const int64_t *shape;
    int handle;            /* what the list's `read` knows it by */
    const char *raw_dtype; /* of one that is copied as it is; NULL for fp32 values */
    sw_merge merge;
} sw_listed_tensor;

/* Set the first four fields, add the tensors, lay the list out, and then write with its `writer`.
 * It must not move after that. Release it with sw_tensor_list_free() whatever the outcome. */
typedef struct sw_tensor_list {
    sw_status (*read)(void *context, int handle, int64_t first_byte, int64_t size_bytes, void *to);
    void *context;
    sw_dtype dtype;      /* a finite value that it can't hold is SW_ERR_INPUT */
    bool must_be_finite; /* or else SW_ERR_NUMERIC */

    sw_safetensors_writer writer; /* has the names and shapes */
    sw_listed_tensor *tensors;
    size_t capacity;
    float *values;  /* a stretch of one tensor */
    float *factors; /* the A and B of `factored` */
    const sw_listed_tensor *factored;
} sw_tensor_list;

/* Copies the name and the shape. */
sw_status sw_tensor_list_add(sw_tensor_list *list, sw_listed_tensor tensor);
/* In model.safetensors or its shards, or unless `single_file` is NULL, in one file of that name. */
sw_status sw_tensor_list_lay_out(sw_tensor_list *list, const char *single_file);
void sw_tensor_list_free(sw_tensor_list *list);

#endif
