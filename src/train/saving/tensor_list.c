#include "train/saving/tensor_list.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/half.h"
#include "base/memory.h"
#include "base/numbers.h"

#define STRETCH_ELEMS ((int64_t)1 << 20)
#define MERGED_COLUMNS 512
#define F32_BYTES ((int64_t)sizeof(float))

static sw_status read_values(const sw_tensor_list *list, int handle, int64_t first, int64_t count,
                             float *values)
{
    return list->read(list->context, handle, first * F32_BYTES, count * F32_BYTES, values);
}

/* Leaves `factors` holding a rows x rank matrix and a rank x columns one, whose product is what the
 * weight gains. */
static sw_status read_factors(sw_tensor_list *list, const sw_listed_tensor *tensor, int64_t rows,
                              int64_t columns)
{
    if (list->factored == tensor) return SW_OK;
    const sw_merge *merge = &tensor->merge;
    int64_t rank = merge->rank, count = rank * (rows + columns);
    sw_free(list->factors);
    list->factored = NULL;
    float *left = list->factors = sw_calloc(2 * (size_t)count, sizeof(float));
    if (!left) return SW_ERR_MEMORY;
    float *right = left + rows * rank, *a = left + count, *b = a + rank * rows;
    if (merge->inputs_first) {
        SW_TRY(read_values(list, merge->a, 0, rank * rows, a));
        SW_TRY(read_values(list, merge->b, 0, columns * rank, b));
        for (int64_t r = 0; r < rank; r++) {
            for (int64_t i = 0; i < rows; i++) left[i * rank + r] = a[r * rows + i];
            for (int64_t i = 0; i < columns; i++) right[r * columns + i] = b[i * rank + r];
        }
    } else {
        SW_TRY(read_values(list, merge->b, 0, rows * rank, left));
        SW_TRY(read_values(list, merge->a, 0, rank * columns, right));
    }
    list->factored = tensor;
    return SW_OK;
}

static sw_status merge_into(sw_tensor_list *list, size_t index, int64_t first, int64_t count)
{
    const sw_listed_tensor *tensor = &list->tensors[index];
    const int64_t *shape = list->writer.tensors[index].shape;
    int64_t rank = tensor->merge.rank, columns = shape[1];
    SW_TRY(read_factors(list, tensor, shape[0], columns));
    for (int64_t done = 0, length; done < count; done += length) {
        int64_t row = (first + done) / columns, column = (first + done) % columns;
        length = sw_min(sw_min(columns - column, count - done), MERGED_COLUMNS);
        const float *left = list->factors + row * rank;
        const float *right = list->factors + shape[0] * rank + column;
        float sums[MERGED_COLUMNS] = {0};
        for (int64_t r = 0; r < rank; r++)
            for (int64_t i = 0; i < length; i++) sums[i] += left[r] * right[r * columns + i];
        for (int64_t i = 0; i < length; i++)
            list->values[done + i] += tensor->merge.scale * sums[i];
    }
    return SW_OK;
}

/* The last step has no later loss that would show this. */
static sw_status check_finite(const float *values, int64_t count, const char *name)
{
    for (int64_t i = 0; i < count; i++)
        if (!isfinite(values[i]))
            return SW_FAIL(SW_ERR_NUMERIC, "%s is not finite, so the model was not saved", name);
    return SW_OK;
}

/* In place, into the first half of the values' memory. */
static sw_status narrow(float *values, int64_t count, sw_dtype dtype, const char *name)
{
    bool is_f16 = dtype == SW_F16;
    for (int64_t i = 0; i < count; i++) {
        float value = values[i];
        uint16_t half = is_f16 ? sw_f32_to_f16(value) : sw_f32_to_bf16(value);
        if (isfinite(value) && isinf(is_f16 ? sw_f16_to_f32(half) : sw_bf16_to_f32(half)))
            return SW_FAIL(SW_ERR_INPUT,
                           "%s holds %g, which is too large for --save-dtype %s, so the model was "
                           "not saved; export or resume the run with --save-dtype %s",
                           name, (double)value, sw_dtype_name(dtype), is_f16 ? "bf16" : "fp32");
        memcpy((char *)values + i * (int64_t)sizeof half, &half, sizeof half);
    }
    return SW_OK;
}

static sw_status make_stretch(sw_tensor_list *list, size_t index, int64_t first, int64_t count)
{
    const sw_listed_tensor *tensor = &list->tensors[index];
    SW_TRY(read_values(list, tensor->handle, first, count, list->values));
    if (tensor->merge.rank > 0) SW_TRY(merge_into(list, index, first, count));
    if (list->must_be_finite) SW_TRY(check_finite(list->values, count, tensor->name));
    return list->dtype == SW_F32 ? SW_OK : narrow(list->values, count, list->dtype, tensor->name);
}

static sw_status read_bytes(void *context, size_t index, int64_t first_byte, int64_t size_bytes,
                            void *to)
{
    sw_tensor_list *list = context;
    const sw_listed_tensor *tensor = &list->tensors[index];
    if (tensor->raw_dtype)
        return list->read(list->context, tensor->handle, first_byte, size_bytes, to);
    int64_t width = (int64_t)sw_dtype_size(list->dtype), end_byte = first_byte + size_bytes;
    for (int64_t at = first_byte, end; at < end_byte; at = end) {
        int64_t first = at / width;
        int64_t count = sw_min(sw_ceil_div(end_byte, width) - first, STRETCH_ELEMS);
        end = sw_min((first + count) * width, end_byte);
        SW_TRY(make_stretch(list, index, first, count));
        memcpy((char *)to + (at - first_byte), (char *)list->values + at % width,
               (size_t)(end - at));
    }
    return SW_OK;
}

sw_status sw_tensor_list_add(sw_tensor_list *list, sw_listed_tensor tensor)
{
    static const char *const dtypes[] = {[SW_F32] = "F32", [SW_BF16] = "BF16", [SW_F16] = "F16"};
    size_t index = list->writer.tensor_count;
    SW_TRY(sw_reserve(&list->tensors, &list->capacity, index + 1, sizeof tensor));
    tensor.name = sw_strdup(tensor.name);
    if (!tensor.name) return SW_ERR_MEMORY;
    list->tensors[index] = tensor;
    list->tensors[index].shape = NULL;
    return sw_safetensors_writer_add(&list->writer, tensor.name,
                                     tensor.raw_dtype ? tensor.raw_dtype : dtypes[list->dtype],
                                     tensor.ndim, tensor.shape);
}

static int64_t file_limit_bytes(void)
{
    const char *asked = getenv("SHARDWRIGHT_TEST_FILE_BYTES");
    int64_t limit_bytes = asked ? strtoll(asked, NULL, 10) : 0;
    return limit_bytes > 0 ? limit_bytes : SW_SAFETENSORS_FILE_LIMIT_BYTES;
}

sw_status sw_tensor_list_lay_out(sw_tensor_list *list, const char *single_file)
{
    sw_safetensors_writer *writer = &list->writer;
    writer->read = read_bytes;
    writer->context = list;
    SW_TRY(sw_safetensors_writer_lay_out(writer, single_file ? INT64_MAX : file_limit_bytes()));
    if (single_file) snprintf(writer->files->name, sizeof writer->files->name, "%s", single_file);
    list->values = sw_pages_alloc(STRETCH_ELEMS * F32_BYTES);
    return list->values ? SW_OK : SW_ERR_MEMORY;
}

void sw_tensor_list_free(sw_tensor_list *list)
{
    for (size_t i = 0; i < list->capacity; i++) sw_free((char *)list->tensors[i].name);
    sw_free(list->tensors);
    sw_free(list->factors);
    if (list->values) sw_pages_free(list->values, STRETCH_ELEMS * F32_BYTES);
    sw_safetensors_writer_free(&list->writer);
}
