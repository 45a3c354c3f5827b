#include "safetensors/safetensors.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/file.h"
#include "base/half.h"
#include "base/memory.h"
#include "base/numbers.h"
#include "safetensors/header.h"

#define WIDEN_CHUNK_ELEMS 16384

typedef struct member {
    sw_file *file;
    sw_safetensors_header header;
} member;

struct sw_safetensors {
    member *members;
    size_t member_count, member_capacity;
    const sw_stored_tensor **by_name;
    size_t tensor_count;
    const sw_buffer *known; /* these two are for opening, and may be NULL */
    sw_buffer *learned;
};

/* Precedes a header's text in those buffers. */
typedef struct known_header {
    sw_file_identity file;
    uint64_t json_size;
} known_header;

/* The text for the file in `wanted`, which gets its size, or NULL. */
static const char *find_known(const sw_buffer *known, known_header *wanted)
{
    known_header head;
    for (size_t at = 0; known && at < known->size; at += sizeof head + head.json_size) {
        memcpy(&head, known->data + at, sizeof head);
        if (memcmp(&head.file, &wanted->file, sizeof head.file) != 0) continue;
        *wanted = head;
        return known->data + at + sizeof head;
    }
    return NULL;
}

static sw_status read_header(const sw_safetensors *set, member *from)
{
    int64_t file_size = sw_file_size(from->file);
    known_header head = {0};
    SW_TRY(sw_path_identify(sw_file_path(from->file), &head.file));
    const char *known = find_known(set->known, &head);
    if (known) return sw_safetensors_header_parse(known, head.json_size, file_size, &from->header);

    if (file_size >= SW_SAFETENSORS_PREFIX_BYTES)
        SW_TRY(sw_file_read_at(from->file, 0, &head.json_size, sizeof head.json_size));
    size_t size = head.json_size;
    SW_TRY(sw_safetensors_check_length(size, file_size));
    char *json = sw_calloc(size, 1);
    if (!json) return SW_ERR_MEMORY;
    sw_status status = sw_file_read_at(from->file, SW_SAFETENSORS_PREFIX_BYTES, json, size);
    if (status == SW_OK) status = sw_safetensors_header_parse(json, size, file_size, &from->header);
    if (status == SW_OK && set->learned)
        status = sw_buffer_append(set->learned, &head, sizeof head);
    if (status == SW_OK && set->learned) status = sw_buffer_append(set->learned, json, size);
    sw_free(json);
    return status;
}

static sw_status add_file(sw_safetensors *set, const char *path)
{
    for (size_t i = 0; i < set->member_count; i++)
        if (strcmp(sw_file_path(set->members[i].file), path) == 0) return SW_OK;
    size_t index = set->member_count;
    SW_TRY(sw_reserve(&set->members, &set->member_capacity, index + 1, sizeof *set->members));
    member *added = &set->members[set->member_count++];
    SW_TRY(sw_file_open(path, &added->file));
    sw_status status = read_header(set, added);
    if (status != SW_OK) return SW_FAIL_WITHIN(status, "%s", path);
    for (size_t i = 0; i < added->header.tensor_count; i++)
        added->header.tensors[i].file_index = index;
    set->tensor_count += added->header.tensor_count;
    return SW_OK;
}

static int compare_names(const void *left, const void *right)
{
    const sw_stored_tensor *const *a = left, *const *b = right;
    return strcmp((*a)->name, (*b)->name);
}

static sw_status sort_names(sw_safetensors *set)
{
    set->by_name = sw_calloc(set->tensor_count, sizeof *set->by_name);
    if (!set->by_name) return SW_ERR_MEMORY;
    size_t count = 0;
    for (size_t m = 0; m < set->member_count; m++)
        for (size_t i = 0; i < set->members[m].header.tensor_count; i++)
            set->by_name[count++] = &set->members[m].header.tensors[i];
    qsort(set->by_name, count, sizeof *set->by_name, compare_names);
    for (size_t i = 1; i < count; i++)
        if (compare_names(&set->by_name[i - 1], &set->by_name[i]) == 0)
            return SW_FAIL(SW_ERR_INPUT, "%s is in both %s and %s", set->by_name[i]->name,
                           sw_safetensors_path(set, set->by_name[i - 1]),
                           sw_safetensors_path(set, set->by_name[i]));
    return SW_OK;
}

static sw_status add_indexed_files(sw_safetensors *set, const char *index_path, const json_t *index)
{
    json_t *weight_map = NULL, *value;
    const char *name;
    sw_path folder, path;
    SW_TRY(sw_json_get_object(index, "weight_map", index_path, &weight_map));
    if (json_object_size(weight_map) == 0)
        return SW_FAIL(SW_ERR_INPUT, "%s: \"weight_map\" is missing or empty", index_path);
    SW_TRY(sw_path_parent(index_path, &folder));
    json_object_foreach (weight_map, name, value) {
        if (!json_is_string(value) || !sw_path_is_plain_name(json_string_value(value)))
            return SW_FAIL(SW_ERR_INPUT, "%s: %s must name a file in the same folder", index_path,
                           name);
        SW_TRY(sw_path_format(&path, "%s/%s", folder.text, json_string_value(value)));
        SW_TRY(add_file(set, path.text));
    }
    SW_TRY(sort_names(set));
    json_object_foreach (weight_map, name, value)
        if (!sw_safetensors_find(set, name))
            return SW_FAIL(SW_ERR_INPUT, "%s lists %s, which %s does not hold", index_path, name,
                           json_string_value(value));
    return SW_OK;
}

static sw_status open_path(sw_safetensors *set, const char *path)
{
    sw_path inside;
    if (sw_path_is_dir(path)) {
        bool indexed =
            !sw_dir_has(path, SW_SAFETENSORS_FILE) && sw_dir_has(path, SW_SAFETENSORS_INDEX_FILE);
        SW_TRY(sw_path_format(&inside, "%s/%s", path,
                              indexed ? SW_SAFETENSORS_INDEX_FILE : SW_SAFETENSORS_FILE));
        path = inside.text;
    }
    const char *extension = strrchr(path, '.');
    if (!extension || strcmp(extension, ".json") != 0) {
        SW_TRY(add_file(set, path));
        return sort_names(set);
    }
    json_t *index;
    SW_TRY(sw_json_read(path, &index));
    sw_status status = add_indexed_files(set, path, index);
    json_decref(index);
    return status;
}

bool sw_safetensors_in_folder(const char *folder)
{
    return sw_dir_has(folder, SW_SAFETENSORS_FILE) || sw_dir_has(folder, SW_SAFETENSORS_INDEX_FILE);
}

static sw_status open_set(const char *path, sw_safetensors start, sw_safetensors **out)
{
    *out = sw_calloc(1, sizeof **out);
    if (*out) **out = start;
    sw_status status = *out ? open_path(*out, path) : SW_ERR_MEMORY;
    if (status != SW_OK) {
        sw_safetensors_close(*out);
        *out = NULL;
    }
    return status;
}

sw_status sw_safetensors_open(const char *path, sw_safetensors **out)
{
    return sw_safetensors_open_knowing(path, NULL, out);
}

sw_status sw_safetensors_open_knowing(const char *path, const sw_buffer *headers,
                                      sw_safetensors **out)
{
    return open_set(path, (sw_safetensors){.known = headers}, out);
}

sw_status sw_safetensors_read_headers(const char *path, sw_buffer *headers)
{
    sw_safetensors *set;
    sw_status status = open_set(path, (sw_safetensors){.learned = headers}, &set);
    sw_safetensors_close(set);
    if (status != SW_OK) sw_buffer_free(headers);
    return status;
}

void sw_safetensors_close(sw_safetensors *set)
{
    if (!set) return;
    for (size_t i = 0; i < set->member_count; i++) {
        sw_file_close(set->members[i].file);
        sw_safetensors_header_free(&set->members[i].header);
    }
    sw_free(set->members);
    sw_free(set->by_name);
    sw_free(set);
}

size_t sw_safetensors_count(const sw_safetensors *set)
{
    return set->tensor_count;
}

const sw_stored_tensor *sw_safetensors_at(const sw_safetensors *set, size_t index)
{
    return set->by_name[index];
}

const sw_stored_tensor *sw_safetensors_find(const sw_safetensors *set, const char *name)
{
    const sw_stored_tensor wanted = {.name = name}, *key = &wanted;
    const sw_stored_tensor **found =
        bsearch(&key, set->by_name, set->tensor_count, sizeof key, compare_names);
    return found ? *found : NULL;
}

const char *sw_safetensors_metadata(const sw_safetensors *set, const char *key)
{
    for (size_t i = 0; i < set->member_count; i++) {
        const json_t *value = json_object_get(set->members[i].header.metadata, key);
        if (value) return json_string_value(value);
    }
    return NULL;
}

const char *sw_safetensors_path(const sw_safetensors *set, const sw_stored_tensor *tensor)
{
    return sw_file_path(set->members[tensor->file_index].file);
}

static sw_status check_range(const sw_stored_tensor *tensor, int64_t first, int64_t count,
                             int64_t total, const char *unit)
{
    if (first >= 0 && count >= 0 && first <= total && count <= total - first) return SW_OK;
    return SW_FAIL(SW_ERR_ARGUMENT,
                   "%s has %" PRId64 " %s; cannot read %" PRId64 " of them from %" PRId64,
                   tensor->name, total, unit, count, first);
}

sw_status sw_safetensors_read_bytes(const sw_safetensors *set, const sw_stored_tensor *tensor,
                                    int64_t first_byte, int64_t size_bytes, void *out)
{
    SW_TRY(check_range(tensor, first_byte, size_bytes, tensor->size_bytes, "bytes"));
    return sw_file_read_at(set->members[tensor->file_index].file, tensor->offset_bytes + first_byte,
                           out, (size_t)size_bytes);
}

sw_status sw_safetensors_read_f32(const sw_safetensors *set, const sw_stored_tensor *tensor,
                                  int64_t first, int64_t count, float *out)
{
    SW_TRY(check_range(tensor, first, count, tensor->elem_count, "elements"));
    if (strcmp(tensor->dtype, "F32") == 0)
        return sw_safetensors_read_bytes(set, tensor, 4 * first, 4 * count, out);
    bool is_bf16 = strcmp(tensor->dtype, "BF16") == 0;
    if (!is_bf16 && strcmp(tensor->dtype, "F16") != 0)
        return SW_FAIL(SW_ERR_INPUT, "%s: %s is stored as %s, and must be F32, BF16 or F16",
                       sw_safetensors_path(set, tensor), tensor->name, tensor->dtype);

    uint16_t narrow[WIDEN_CHUNK_ELEMS];
    for (int64_t done = 0; done < count; done += WIDEN_CHUNK_ELEMS) {
        int64_t chunk = sw_min(count - done, WIDEN_CHUNK_ELEMS);
        SW_TRY(sw_safetensors_read_bytes(set, tensor, 2 * (first + done), 2 * chunk, narrow));
        for (int64_t i = 0; i < chunk; i++)
            out[done + i] = is_bf16 ? sw_bf16_to_f32(narrow[i]) : sw_f16_to_f32(narrow[i]);
    }
    return SW_OK;
}
