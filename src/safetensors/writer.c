#include "safetensors/safetensors.h"

#include <inttypes.h>
#include <string.h>

#include "base/file.h"
#include "base/memory.h"
#include "safetensors/header.h"

typedef enum writer_state {
    DECLARING,
    APPENDING,
    CLOSED /* finished, or a write failed and the file has a gap */
} writer_state;

struct sw_safetensors_writer {
    sw_file *file;
    json_t *header; /* Jansson keeps keys in the order of insertion */
    writer_state state;
    int64_t declared_bytes, appended_bytes;
};

static sw_status misplaced(const sw_safetensors_writer *writer, const char *what)
{
    return SW_FAIL(SW_ERR_STATE, "%s: it is too late to %s", sw_file_path(writer->file), what);
}

/* Takes `value`, which is NULL if it could not be made. */
static sw_status set_member(json_t *object, const char *key, json_t *value)
{
    if (json_object_set_new(object, key, value) == 0) return SW_OK;
    return SW_FAIL(SW_ERR_ARGUMENT, "cannot store \"%s\": not UTF-8, or out of memory", key);
}

sw_status sw_safetensors_writer_create(const char *path, sw_safetensors_writer **out)
{
    *out = NULL;
    sw_safetensors_writer *writer = sw_calloc(1, sizeof *writer);
    if (!writer) return SW_ERR_MEMORY;
    writer->header = json_object();
    sw_status status =
        set_member(writer->header, SW_SAFETENSORS_METADATA_KEY, json_pack("{ss}", "format", "pt"));
    if (status == SW_OK) status = sw_file_open_replacement(path, &writer->file);
    if (status == SW_OK)
        *out = writer;
    else
        sw_safetensors_writer_destroy(writer);
    return status;
}

json_t *sw_safetensors_shape_json(int dim_count, const int64_t *shape)
{
    json_t *array = json_array();
    for (int dim = 0; dim < dim_count; dim++) {
        if (json_array_append_new(array, json_integer(shape[dim])) == 0) continue;
        json_decref(array);
        return NULL;
    }
    return array;
}

sw_status sw_safetensors_header_add(json_t *header, const sw_stored_tensor *tensor, int64_t begin)
{
    return set_member(header, tensor->name,
                      json_pack("{ss so s[II]}", "dtype", tensor->dtype, "shape",
                                sw_safetensors_shape_json(tensor->dim_count, tensor->shape),
                                "data_offsets", (json_int_t)begin,
                                (json_int_t)begin + tensor->size_bytes));
}

sw_status sw_safetensors_writer_declare(sw_safetensors_writer *writer, const char *name,
                                        const char *dtype, int dim_count, const int64_t *shape)
{
    if (writer->state != DECLARING) return misplaced(writer, "declare a tensor");
    if (json_object_get(writer->header, name))
        return SW_FAIL(SW_ERR_ARGUMENT, "the name %s is taken", name);
    if (dim_count < 0 || dim_count > SW_SAFETENSORS_MAX_DIMS)
        return SW_FAIL(SW_ERR_ARGUMENT, "%s has %d dimensions, and the limit is %d", name,
                       dim_count, SW_SAFETENSORS_MAX_DIMS);
    sw_stored_tensor tensor = {.name = name, .dtype = dtype, .dim_count = dim_count};
    for (int dim = 0; dim < dim_count; dim++) tensor.shape[dim] = shape[dim];
    if (sw_stored_tensor_measure(&tensor) != SW_OK) return SW_ERR_ARGUMENT;

    int64_t begin = writer->declared_bytes, end;
    if (__builtin_add_overflow(begin, tensor.size_bytes, &end))
        return SW_FAIL(SW_ERR_ARGUMENT, "%s makes the file too large", name);
    SW_TRY(sw_safetensors_header_add(writer->header, &tensor, begin));
    writer->declared_bytes = end;
    return SW_OK;
}

sw_status sw_safetensors_writer_set_metadata(sw_safetensors_writer *writer, const char *key,
                                             const char *value)
{
    if (writer->state != DECLARING) return misplaced(writer, "set metadata");
    return set_member(json_object_get(writer->header, SW_SAFETENSORS_METADATA_KEY), key,
                      json_string(value));
}

sw_status sw_safetensors_header_format(const json_t *header, sw_buffer *out)
{
    SW_TRY(sw_buffer_resize(out, SW_SAFETENSORS_PREFIX_BYTES));
    SW_TRY(sw_json_dump(header, JSON_COMPACT, out));
    while (out->size % 8 != 0) SW_TRY(sw_buffer_append_text(out, " "));
    uint64_t json_size = out->size - SW_SAFETENSORS_PREFIX_BYTES;
    if (json_size > SW_SAFETENSORS_MAX_HEADER_BYTES)
        return SW_FAIL(SW_ERR_ARGUMENT, "the header is longer than the format's limit of %d bytes",
                       SW_SAFETENSORS_MAX_HEADER_BYTES);
    memcpy(out->data, &json_size, sizeof json_size);
    return SW_OK;
}

static sw_status write_header(sw_safetensors_writer *writer)
{
    sw_buffer header = {0};
    sw_status status = sw_safetensors_header_format(writer->header, &header);
    if (status == SW_OK) status = sw_file_append(writer->file, header.data, header.size);
    sw_buffer_free(&header);
    return status;
}

sw_status sw_safetensors_writer_append(sw_safetensors_writer *writer, const void *bytes,
                                       size_t size_bytes)
{
    if (writer->state == CLOSED) return misplaced(writer, "write");
    if (size_bytes > (uint64_t)(writer->declared_bytes - writer->appended_bytes))
        return SW_FAIL(SW_ERR_ARGUMENT, "%s: more data than the %" PRId64 " bytes declared",
                       sw_file_path(writer->file), writer->declared_bytes);
    sw_status status = writer->state == DECLARING ? write_header(writer) : SW_OK;
    if (status == SW_OK) status = sw_file_append(writer->file, bytes, size_bytes);
    writer->appended_bytes += (int64_t)size_bytes;
    writer->state = status == SW_OK ? APPENDING : CLOSED;
    return status;
}

sw_status sw_safetensors_writer_finish(sw_safetensors_writer *writer)
{
    SW_TRY(sw_safetensors_writer_append(writer, NULL, 0)); /* a file with no data has a header */
    if (writer->appended_bytes != writer->declared_bytes)
        return SW_FAIL(SW_ERR_STATE, "%s has %" PRId64 " of the %" PRId64 " bytes declared",
                       sw_file_path(writer->file), writer->appended_bytes, writer->declared_bytes);
    writer->state = CLOSED;
    return sw_file_commit(writer->file);
}

void sw_safetensors_writer_destroy(sw_safetensors_writer *writer)
{
    if (!writer) return;
    sw_file_close(writer->file);
    json_decref(writer->header);
    sw_free(writer);
}
