#include "safetensors/writer.h"

#include <stdio.h>
#include <string.h>
#include <xxhash.h>

#include "base/memory.h"
#include "base/numbers.h"
#include "safetensors/header.h"

#define CHUNK_BYTES ((int64_t)8 << 20)

/* Takes `value`, which is NULL if it could not be made. */
static sw_status set_member(json_t *object, const char *key, json_t *value)
{
    if (json_object_set_new(object, key, value) == 0) return SW_OK;
    return SW_FAIL(SW_ERR_ARGUMENT, "cannot store \"%s\": not UTF-8, or out of memory", key);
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

sw_status sw_safetensors_writer_add(sw_safetensors_writer *writer, const char *name,
                                    const char *dtype, int dim_count, const int64_t *shape)
{
    if (dim_count < 0 || dim_count > SW_SAFETENSORS_MAX_DIMS)
        return SW_FAIL(SW_ERR_ARGUMENT, "%s has %d dimensions, and the limit is %d", name,
                       dim_count, SW_SAFETENSORS_MAX_DIMS);
    sw_stored_tensor tensor = {.name = name, .dtype = dtype, .dim_count = dim_count};
    for (int dim = 0; dim < dim_count; dim++) tensor.shape[dim] = shape[dim];
    if (sw_stored_tensor_measure(&tensor) != SW_OK) return SW_ERR_ARGUMENT;
    SW_TRY(sw_reserve(&writer->tensors, &writer->tensor_capacity, writer->tensor_count + 1,
                      sizeof tensor));
    writer->tensors[writer->tensor_count++] = tensor;
    return SW_OK;
}

static sw_status check_names(const sw_safetensors_writer *writer)
{
    json_t *taken = json_pack("{sn}", SW_SAFETENSORS_METADATA_KEY);
    sw_status status = SW_OK;
    for (size_t i = 0; status == SW_OK && i < writer->tensor_count; i++) {
        const char *name = writer->tensors[i].name;
        status = json_object_get(taken, name)
                     ? SW_FAIL(SW_ERR_ARGUMENT, "the name %s is taken", name)
                     : set_member(taken, name, json_null());
    }
    json_decref(taken);
    return status;
}

/* Adds a file with as many tensors from `first` on as fit, and at least one if any is left. */
static sw_status add_file(sw_safetensors_writer *writer, size_t first, int64_t limit_bytes)
{
    SW_TRY(sw_reserve(&writer->files, &writer->file_capacity, writer->file_count + 1,
                      sizeof *writer->files));
    sw_planned_file *file = &writer->files[writer->file_count++];
    *file = (sw_planned_file){.first_tensor = first};
    json_t *header = json_pack("{s{ss}}", SW_SAFETENSORS_METADATA_KEY, "format", "pt");
    sw_status status = SW_OK;
    for (size_t i = first; status == SW_OK && i < writer->tensor_count; i++) {
        sw_stored_tensor *tensor = &writer->tensors[i];
        if (i > first && tensor->size_bytes > limit_bytes - file->size_bytes) break;
        tensor->file_index = writer->file_count - 1;
        tensor->offset_bytes = file->size_bytes;
        status = sw_safetensors_header_add(header, tensor, tensor->offset_bytes);
        file->size_bytes += tensor->size_bytes;
        file->tensor_count++;
    }
    if (status == SW_OK) status = sw_safetensors_header_format(header, &file->header);
    json_decref(header);
    file->size_bytes += (int64_t)file->header.size;
    for (size_t i = first; i < first + file->tensor_count; i++)
        writer->tensors[i].offset_bytes += (int64_t)file->header.size;
    return status;
}

sw_status sw_safetensors_writer_lay_out(sw_safetensors_writer *writer, int64_t file_limit_bytes)
{
    SW_TRY(check_names(writer));
    size_t placed_count = 0;
    do {
        SW_TRY(add_file(writer, placed_count, file_limit_bytes));
        placed_count += writer->files[writer->file_count - 1].tensor_count;
    } while (placed_count < writer->tensor_count);
    for (size_t i = 0; i < writer->file_count; i++) {
        sw_planned_file *file = &writer->files[i];
        if (writer->file_count == 1)
            snprintf(file->name, sizeof file->name, SW_SAFETENSORS_FILE);
        else
            snprintf(file->name, sizeof file->name, "model-%05zu-of-%05zu.safetensors", i + 1,
                     writer->file_count);
    }
    writer->chunk = sw_pages_alloc(CHUNK_BYTES);
    return writer->chunk ? SW_OK : SW_ERR_MEMORY;
}

static sw_status fill_chunk(sw_safetensors_writer *writer, const sw_planned_file *file,
                            int64_t start, int64_t end)
{
    int64_t header_end = sw_min((int64_t)file->header.size, end);
    if (start < header_end)
        memcpy(writer->chunk, file->header.data + start, (size_t)(header_end - start));
    for (size_t i = file->first_tensor; i < file->first_tensor + file->tensor_count; i++) {
        const sw_stored_tensor *tensor = &writer->tensors[i];
        int64_t from = sw_max(start, tensor->offset_bytes);
        int64_t to = sw_min(end, tensor->offset_bytes + tensor->size_bytes);
        if (from < to)
            SW_TRY(writer->read(writer->context, i, from - tensor->offset_bytes, to - from,
                                writer->chunk + (from - start)));
    }
    return SW_OK;
}

static uint64_t digest_chunk(const sw_safetensors_writer *writer, int64_t at, int64_t size)
{
    return XXH3_64bits_withSeed(writer->chunk, (size_t)size, (uint64_t)at);
}

sw_status sw_safetensors_write_range(sw_safetensors_writer *writer, size_t file, int64_t start,
                                     int64_t end, sw_file *to)
{
    for (int64_t at = start; at < end; at += CHUNK_BYTES) {
        int64_t size = sw_min(CHUNK_BYTES, end - at);
        SW_TRY(fill_chunk(writer, &writer->files[file], at, at + size));
        SW_TRY(sw_file_write_at(to, at, writer->chunk, (size_t)size));
        sw_file_start_flush(to, at, size);
        writer->digest += digest_chunk(writer, at, size);
    }
    return SW_OK;
}

sw_status sw_safetensors_digest_range(sw_safetensors_writer *writer, int64_t start, int64_t end,
                                      const sw_file *from, uint64_t *digest)
{
    for (int64_t at = start; at < end; at += CHUNK_BYTES) {
        int64_t size = sw_min(CHUNK_BYTES, end - at);
        SW_TRY(sw_file_read_at(from, at, writer->chunk, (size_t)size));
        *digest += digest_chunk(writer, at, size);
    }
    return SW_OK;
}

sw_status sw_safetensors_write_index(const sw_safetensors_writer *writer, const char *folder)
{
    if (writer->file_count == 1) return SW_OK;
    sw_path path;
    SW_TRY(sw_path_format(&path, "%s/" SW_SAFETENSORS_INDEX_FILE, folder));
    json_t *map = json_object();
    json_int_t total_bytes = 0;
    sw_status status = SW_OK;
    for (size_t i = 0; status == SW_OK && i < writer->tensor_count; i++) {
        const sw_stored_tensor *tensor = &writer->tensors[i];
        total_bytes += tensor->size_bytes;
        status = set_member(map, tensor->name, json_string(writer->files[tensor->file_index].name));
    }
    json_t *index =
        json_pack("{s{sI} so}", "metadata", "total_size", total_bytes, "weight_map", map);
    if (status == SW_OK) status = sw_json_write(path.text, index);
    json_decref(index);
    return status;
}

sw_status sw_safetensors_write_all(sw_safetensors_writer *writer, const char *folder)
{
    for (size_t i = 0; i < writer->file_count; i++) {
        sw_path path;
        sw_file *file;
        SW_TRY(sw_path_format(&path, "%s/%s", folder, writer->files[i].name));
        SW_TRY(sw_file_open_replacement(path.text, &file));
        sw_status status =
            sw_safetensors_write_range(writer, i, 0, writer->files[i].size_bytes, file);
        if (status == SW_OK) status = sw_file_commit(file);
        sw_file_close(file);
        SW_TRY(status);
    }
    return sw_safetensors_write_index(writer, folder);
}

void sw_safetensors_writer_free(sw_safetensors_writer *writer)
{
    for (size_t i = 0; i < writer->file_count; i++) sw_buffer_free(&writer->files[i].header);
    sw_free(writer->files);
    sw_free(writer->tensors);
    sw_pages_free(writer->chunk, CHUNK_BYTES);
}
