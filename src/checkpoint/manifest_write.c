#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <xxhash.h>

#include "base/numbers.h"
#include "checkpoint/manifest.h"

#define SEAL_START "  \"checksum\": \""
#define SEAL_END "\"\n}\n"
#define SEAL_BYTES (sizeof SEAL_START - 1 + SW_CHECKSUM_DIGITS + sizeof SEAL_END - 1)
/* What lies deeper stays on one line, which makes it a line a tensor. */
#define SPREAD_DEPTH 3

typedef struct seal {
    char text[SEAL_BYTES + 1];
} seal;

uint64_t sw_checksum(const void *bytes, size_t size)
{
    return XXH3_64bits(bytes, size);
}

sw_checksum_text sw_checksum_format(uint64_t checksum)
{
    sw_checksum_text result;
    snprintf(result.text, sizeof result.text, "%016" PRIx64, checksum);
    return result;
}

static seal seal_of(const char *text, size_t size)
{
    seal result;
    snprintf(result.text, sizeof result.text, SEAL_START "%s" SEAL_END,
             sw_checksum_format(sw_checksum(text, size)).text);
    return result;
}

sw_status sw_manifest_seal(sw_buffer *text)
{
    return sw_buffer_append_text(text, seal_of(text->data, text->size).text);
}

bool sw_manifest_is_sealed(const char *text, size_t size)
{
    if (size < SEAL_BYTES) return false;
    size -= SEAL_BYTES;
    return memcmp(text + size, seal_of(text, size).text, SEAL_BYTES) == 0;
}

sw_status sw_manifest_set(json_t *object, const char *key, json_t *value)
{
    if (json_object_set_new(object, key, value) == 0) return SW_OK;
    return SW_FAIL(SW_ERR_ARGUMENT, "cannot store \"%s\": not UTF-8, or out of memory", key);
}

sw_status sw_manifest_append(json_t *array, json_t *value)
{
    if (json_array_append_new(array, value) == 0) return SW_OK;
    return SW_FAIL(SW_ERR_MEMORY, "out of memory while making the manifest");
}

json_t *sw_manifest_file_json(const char *name, int64_t size_bytes, const uint64_t *checksums)
{
    sw_buffer digits = {0};
    sw_status status = sw_buffer_resize(&digits, 0);
    for (int64_t i = 0; status == SW_OK && i < sw_ceil_div(size_bytes, SW_CHECKED_BLOCK_BYTES); i++)
        status = sw_buffer_append_text(&digits, sw_checksum_format(checksums[i]).text);
    json_t *entry = NULL;
    if (status == SW_OK)
        entry = json_pack("{ss sI ss}", "name", name, "bytes", (json_int_t)size_bytes, "checksums",
                          digits.data);
    sw_buffer_free(&digits);
    return entry;
}

static sw_status start_line(int depth, sw_buffer *out)
{
    return sw_buffer_append(out, "\n      ", 1 + 2 * (size_t)depth);
}

static sw_status dump_key(const char *key, sw_buffer *out)
{
    json_t *quoted = json_string(key);
    sw_status status = sw_json_dump(quoted, 0, out);
    json_decref(quoted);
    return status == SW_OK ? sw_buffer_append_text(out, ": ") : status;
}

static sw_status dump_value(const json_t *value, int depth, sw_buffer *out);

/* Leaves the object or array open. */
static sw_status dump_members(const json_t *value, int depth, sw_buffer *out)
{
    SW_TRY(sw_buffer_append_text(out, json_is_object(value) ? "{" : "["));
    void *member = json_object_iter((json_t *)value);
    for (size_t i = 0; member || i < json_array_size(value); i++) {
        if (i > 0) SW_TRY(sw_buffer_append_text(out, ","));
        SW_TRY(start_line(depth + 1, out));
        if (member) SW_TRY(dump_key(json_object_iter_key(member), out));
        SW_TRY(dump_value(member ? json_object_iter_value(member) : json_array_get(value, i),
                          depth + 1, out));
        member = json_object_iter_next((json_t *)value, member);
    }
    return SW_OK;
}

static sw_status dump_value(const json_t *value, int depth, sw_buffer *out)
{
    if (depth == SPREAD_DEPTH || json_object_size(value) + json_array_size(value) == 0)
        return sw_json_dump(value, JSON_COMPACT, out);
    SW_TRY(dump_members(value, depth, out));
    SW_TRY(start_line(depth, out));
    return sw_buffer_append_text(out, json_is_object(value) ? "}" : "]");
}

sw_status sw_manifest_format(const json_t *root, sw_buffer *out)
{
    SW_TRY(dump_members(root, 0, out));
    SW_TRY(sw_buffer_append_text(out, ",\n"));
    SW_TRY(sw_manifest_seal(out));
    if (out->size <= SW_MANIFEST_LIMIT_BYTES) return SW_OK;
    return SW_FAIL(SW_ERR_UNSUPPORTED, "the manifest would be larger than the limit of %d bytes",
                   SW_MANIFEST_LIMIT_BYTES);
}
