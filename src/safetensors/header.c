#include "safetensors/header.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/memory.h"
#include "base/numbers.h"

static int dtype_bits(const char *dtype)
{
    static const struct {
        const char *name;
        int bits;
    } dtypes[] = {{"F32", 32},    {"BF16", 16},       {"F16", 16},        {"F64", 64},
                  {"I64", 64},    {"U64", 64},        {"C64", 64},        {"I32", 32},
                  {"U32", 32},    {"I16", 16},        {"U16", 16},        {"I8", 8},
                  {"U8", 8},      {"BOOL", 8},        {"F8_E4M3", 8},     {"F8_E5M2", 8},
                  {"F8_E8M0", 8}, {"F8_E4M3FNUZ", 8}, {"F8_E5M2FNUZ", 8}, {"F6_E2M3", 6},
                  {"F6_E3M2", 6}, {"F4", 4}};
    for (size_t i = 0; i < SW_COUNT_OF(dtypes); i++)
        if (strcmp(dtype, dtypes[i].name) == 0) return dtypes[i].bits;
    return 0;
}

sw_status sw_stored_tensor_measure(sw_stored_tensor *tensor)
{
    int64_t elem_bits = dtype_bits(tensor->dtype), bits = elem_bits;
    if (elem_bits == 0)
        return SW_FAIL(SW_ERR_INPUT, "%s has the unknown dtype \"%s\"", tensor->name,
                       tensor->dtype);
    for (int dim = 0; dim < tensor->dim_count; dim++)
        if (tensor->shape[dim] < 0 || __builtin_mul_overflow(bits, tensor->shape[dim], &bits))
            return SW_FAIL(SW_ERR_INPUT, "%s has a shape that is negative or too large",
                           tensor->name);
    if (bits % 8 != 0) return SW_FAIL(SW_ERR_INPUT, "%s does not fill whole bytes", tensor->name);
    tensor->elem_count = bits / elem_bits;
    tensor->size_bytes = bits / 8;
    return SW_OK;
}

sw_status sw_safetensors_check_length(uint64_t json_size, int64_t file_size)
{
    if (file_size < SW_SAFETENSORS_PREFIX_BYTES)
        return SW_FAIL(SW_ERR_INPUT, "the file is empty or cut off: it has %" PRId64 " bytes",
                       file_size);
    if (json_size > SW_SAFETENSORS_MAX_HEADER_BYTES)
        return SW_FAIL(SW_ERR_INPUT,
                       "not a safetensors file: its header would be %" PRIu64
                       " bytes long, and the limit is %d",
                       json_size, SW_SAFETENSORS_MAX_HEADER_BYTES);
    if ((int64_t)json_size > file_size - SW_SAFETENSORS_PREFIX_BYTES)
        return SW_FAIL(SW_ERR_INPUT, "the file is cut off inside its header");
    return SW_OK;
}

int sw_safetensors_read_counts(const json_t *array, int64_t *out, size_t capacity)
{
    if (!json_is_array(array) || json_array_size(array) > capacity) return -1;
    for (size_t i = 0; i < json_array_size(array); i++) {
        const json_t *item = json_array_get(array, i);
        if (!json_is_integer(item) || json_integer_value(item) < 0) return -1;
        out[i] = json_integer_value(item);
    }
    return (int)json_array_size(array);
}

/* Leaves offset_bytes counted from the start of the data. */
static sw_status parse_tensor(const char *name, const json_t *entry, sw_stored_tensor *tensor)
{
    tensor->name = name;
    tensor->dtype = json_string_value(json_object_get(entry, "dtype"));
    if (!tensor->dtype) return SW_FAIL(SW_ERR_INPUT, "%s has no dtype", name);
    tensor->dim_count = sw_safetensors_read_counts(json_object_get(entry, "shape"), tensor->shape,
                                                   SW_SAFETENSORS_MAX_DIMS);
    if (tensor->dim_count < 0)
        return SW_FAIL(SW_ERR_INPUT, "%s needs a shape of at most %d whole numbers", name,
                       SW_SAFETENSORS_MAX_DIMS);
    int64_t range[2] = {0};
    if (sw_safetensors_read_counts(json_object_get(entry, "data_offsets"), range, 2) != 2)
        return SW_FAIL(SW_ERR_INPUT, "%s needs data_offsets of two whole numbers", name);
    SW_TRY(sw_stored_tensor_measure(tensor));
    if (range[1] - range[0] != tensor->size_bytes)
        return SW_FAIL(SW_ERR_INPUT,
                       "%s has %" PRId64 " bytes by its offsets, and %" PRId64 " by its shape",
                       name, range[1] - range[0], tensor->size_bytes);
    tensor->offset_bytes = range[0];
    return SW_OK;
}

static int by_position(const void *left, const void *right)
{
    const sw_stored_tensor *a = left, *b = right;
    if (a->offset_bytes != b->offset_bytes) return a->offset_bytes < b->offset_bytes ? -1 : 1;
    return (a->size_bytes > b->size_bytes) - (a->size_bytes < b->size_bytes);
}

static sw_status place_tensors(sw_safetensors_header *header, int64_t data_start, int64_t file_size)
{
    qsort(header->tensors, header->tensor_count, sizeof *header->tensors, by_position);
    int64_t end = 0, data_size = file_size - data_start;
    for (size_t i = 0; i < header->tensor_count; i++) {
        sw_stored_tensor *tensor = &header->tensors[i];
        if (tensor->offset_bytes != end)
            return SW_FAIL(SW_ERR_INPUT, "%s %s", tensor->name,
                           tensor->offset_bytes < end ? "overlaps another tensor"
                                                      : "follows a hole in the data");
        if (tensor->size_bytes > data_size - end)
            return SW_FAIL(SW_ERR_INPUT, "the file is cut off inside %s", tensor->name);
        end += tensor->size_bytes;
        tensor->offset_bytes += data_start;
    }
    if (end != data_size)
        return SW_FAIL(SW_ERR_INPUT, "%" PRId64 " bytes follow the last tensor", data_size - end);
    return SW_OK;
}

sw_status sw_safetensors_header_parse(const char *json, size_t json_size, int64_t file_size,
                                      sw_safetensors_header *header)
{
    *header = (sw_safetensors_header){0};
    SW_TRY(sw_safetensors_check_length(json_size, file_size));
    SW_TRY(sw_json_parse(json, json_size, "the header", &header->json));
    SW_TRY(sw_json_get_object(header->json, SW_SAFETENSORS_METADATA_KEY, "the header",
                              &header->metadata));
    const char *key;
    json_t *value;
    json_object_foreach (header->metadata, key, value)
        if (!json_is_string(value))
            return SW_FAIL(SW_ERR_INPUT, "the metadata \"%s\" is not a string", key);

    header->tensors = sw_calloc(json_object_size(header->json), sizeof *header->tensors);
    if (!header->tensors) return SW_ERR_MEMORY;
    json_object_foreach (header->json, key, value)
        if (strcmp(key, SW_SAFETENSORS_METADATA_KEY) != 0)
            SW_TRY(parse_tensor(key, value, &header->tensors[header->tensor_count++]));
    return place_tensors(header, SW_SAFETENSORS_PREFIX_BYTES + (int64_t)json_size, file_size);
}

void sw_safetensors_header_free(sw_safetensors_header *header)
{
    json_decref(header->json);
    sw_free(header->tensors);
    *header = (sw_safetensors_header){0};
}
