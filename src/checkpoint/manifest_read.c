#include <inttypes.h>
#include <string.h>

#include "base/memory.h"
#include "base/numbers.h"
#include "checkpoint/manifest.h"
#include "checkpoint/optimizer_record.h"
#include "safetensors/header.h"

#define MAX_LABEL_BYTES 100
#define MAX_FILE_BYTES ((int64_t)1 << 56)
/* Added to each tensor's object after parsing, so that Jansson's table finds tensors by name. */
#define INDEX_KEY "index"

_Static_assert(SW_MAX_DIMS == SW_SAFETENSORS_MAX_DIMS, "shapes are copied from one to the other");

bool sw_is_label(const char *name)
{
    size_t length =
        strspn(name, "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789._-");
    return name[length] == '\0' && length >= 1 && length <= MAX_LABEL_BYTES && name[0] != '.';
}

static sw_status read_file(const json_t *entry, int64_t limit_bytes, json_t *names,
                           sw_saved_file *file)
{
    file->name = json_string_value(json_object_get(entry, "name"));
    file->checksums = json_string_value(json_object_get(entry, "checksums"));
    if (!file->name || !file->checksums)
        return SW_FAIL(SW_ERR_INPUT, "a file has no name or no checksums");
    if (!sw_is_label(file->name))
        return SW_FAIL(SW_ERR_INPUT, "\"%s\" is not the name of a file in the checkpoint's folder",
                       file->name);
    if (json_object_get(names, file->name))
        return SW_FAIL(SW_ERR_INPUT, "%s is listed twice", file->name);
    if (json_object_set_new(names, file->name, json_true()) != 0)
        return SW_FAIL(SW_ERR_MEMORY, "out of memory");
    SW_TRY(sw_json_require(entry, "bytes", file->name));
    SW_TRY(sw_json_get_int(entry, "bytes", file->name, 0, limit_bytes, &file->size_bytes));
    int64_t block_count = sw_ceil_div(file->size_bytes, SW_CHECKED_BLOCK_BYTES);
    if ((int64_t)strlen(file->checksums) != block_count * SW_CHECKSUM_DIGITS)
        return SW_FAIL(SW_ERR_INPUT, "%s needs %" PRId64 " checksums", file->name, block_count);
    return SW_OK;
}

static sw_status read_files(sw_manifest *self)
{
    const json_t *shards = json_object_get(self->json, "shards");
    const json_t *others = json_object_get(self->json, "files");
    if (!json_is_array(shards) || !json_is_array(others))
        return SW_FAIL(SW_ERR_INPUT, "\"shards\" and \"files\" must be arrays");
    size_t shard_count = json_array_size(shards), count = shard_count + json_array_size(others);
    self->files = sw_calloc(count, sizeof *self->files);
    if (!self->files) return SW_ERR_MEMORY;
    self->shard_count = (int)shard_count;
    self->file_count = (int)count;

    json_t *names = json_pack("{sb}", SW_MANIFEST_FILE, true);
    sw_status status = SW_OK;
    for (size_t i = 0; status == SW_OK && i < count; i++)
        status = i < shard_count
                     ? read_file(json_array_get(shards, i), MAX_FILE_BYTES, names, &self->files[i])
                     : read_file(json_array_get(others, i - shard_count), SW_SMALL_FILE_LIMIT_BYTES,
                                 names, &self->files[i]);
    json_decref(names);
    return status;
}

/* `used` counts each shard's bytes, so that tensors can't add up to more than the files hold. */
static sw_status read_pieces(sw_manifest *self, const json_t *pieces, int64_t *used,
                             sw_saved_tensor *tensor)
{
    const char *name = tensor->info.name;
    if (!json_is_array(pieces)) return SW_FAIL(SW_ERR_INPUT, "%s has no list of pieces", name);
    tensor->first_piece = self->piece_count;
    tensor->piece_count = json_array_size(pieces);
    SW_TRY(sw_reserve(&self->pieces, &self->piece_capacity, self->piece_count + tensor->piece_count,
                      sizeof *self->pieces));
    int64_t missing = tensor->info.size_bytes;
    for (size_t i = 0; i < tensor->piece_count && missing >= 0; i++) {
        int64_t numbers[3];
        if (sw_safetensors_read_counts(json_array_get(pieces, i), numbers, 3) != 3 ||
            numbers[0] >= self->shard_count)
            return SW_FAIL(SW_ERR_INPUT, "a piece of %s is not a shard, an offset and a size",
                           name);
        sw_piece piece = {(int)numbers[0], numbers[1], numbers[2]};
        const sw_saved_file *file = &self->files[piece.file];
        if (piece.size_bytes > file->size_bytes - sw_max(piece.offset_bytes, used[piece.file]))
            return SW_FAIL(SW_ERR_INPUT, "a piece of %s doesn't fit in %s", name, file->name);
        used[piece.file] += piece.size_bytes;
        missing -= piece.size_bytes;
        self->pieces[self->piece_count++] = piece;
    }
    if (missing == 0) return SW_OK;
    return SW_FAIL(SW_ERR_INPUT, "the pieces of %s don't add up to its shape", name);
}

static sw_status read_tensor(sw_manifest *self, const char *part, const char *name, json_t *entry,
                             int64_t *used)
{
    sw_stored_tensor whole = {.name = name,
                              .dtype = json_string_value(json_object_get(entry, "dtype"))};
    whole.dim_count =
        sw_safetensors_read_counts(json_object_get(entry, "shape"), whole.shape, SW_MAX_DIMS);
    if (!whole.dtype || whole.dim_count < 0)
        return SW_FAIL(SW_ERR_INPUT, "%s needs a dtype and a shape of at most %d whole numbers",
                       name, SW_MAX_DIMS);
    SW_TRY(sw_stored_tensor_measure(&whole));
    SW_TRY(sw_reserve(&self->tensors, &self->tensor_capacity, (size_t)self->tensor_count + 1,
                      sizeof *self->tensors));
    sw_saved_tensor *tensor = &self->tensors[self->tensor_count];
    tensor->info =
        (sw_tensor_info){part, name, whole.dtype, whole.dim_count, {0}, whole.size_bytes};
    memcpy(tensor->info.shape, whole.shape, sizeof whole.shape);
    if (used) SW_TRY(read_pieces(self, json_object_get(entry, "pieces"), used, tensor));
    json_object_del(entry, "pieces"); /* from thousands of ranks, they are most of the memory */
    if (json_object_set_new(entry, INDEX_KEY, json_integer(self->tensor_count++)) != 0)
        return SW_FAIL(SW_ERR_MEMORY, "out of memory");
    return SW_OK;
}

static sw_status read_parts(sw_manifest *self, int64_t *used)
{
    const char *part, *name;
    json_t *tensors, *entry;
    json_object_foreach (self->parts, part, tensors) {
        if (!sw_is_label(part) || !json_is_object(tensors))
            return SW_FAIL(SW_ERR_INPUT, "\"%s\" is not a part with tensors", part);
        json_object_foreach (tensors, name, entry)
            SW_TRY(read_tensor(self, part, name, entry, used));
    }
    return SW_OK;
}

static sw_status read_contents(sw_manifest *self)
{
    self->written_by = json_string_value(json_object_get(self->json, "written_by"));
    self->checksum = json_string_value(json_object_get(self->json, "checksum"));
    self->parts = json_object_get(self->json, "tensors");
    self->optimizers = json_object_get(self->json, "optimizers");
    if (!self->written_by || !self->checksum || !json_is_object(self->parts) ||
        !json_is_object(self->optimizers))
        return SW_FAIL(SW_ERR_INPUT, "\"written_by\", \"tensors\" or \"optimizers\" is missing");
    SW_TRY(read_files(self));

    const char *name;
    json_t *record;
    json_object_foreach (self->optimizers, name, record)
        SW_TRY(sw_optimizer_record_check(record, name));

    int64_t *used = sw_calloc((size_t)self->shard_count, sizeof *used);
    sw_status status = used ? read_parts(self, used) : SW_ERR_MEMORY;
    sw_free(used);
    return status;
}

sw_status sw_manifest_parse(const char *text, size_t size, const char *source,
                            sw_manifest *manifest)
{
    *manifest = (sw_manifest){0};
    SW_TRY(sw_json_parse(text, size, source, &manifest->json));
    const char *format = json_string_value(json_object_get(manifest->json, "format"));
    if (!format || strcmp(format, SW_MANIFEST_FORMAT) != 0)
        return SW_FAIL(SW_ERR_INPUT, "%s is not the manifest of a shardwright checkpoint", source);

    /* The version comes before the seal, which a later format may make in another way. */
    int64_t version = 0;
    SW_TRY(sw_json_require(manifest->json, "format_version", source));
    SW_TRY(sw_json_get_int(manifest->json, "format_version", source, 1, INT64_MAX, &version));
    if (version > SW_MANIFEST_VERSION)
        return SW_FAIL(SW_ERR_UNSUPPORTED,
                       "%s has format version %" PRId64 ", and shardwright %s reads up to version "
                       "%d; use a newer release",
                       source, version, sw_version(), SW_MANIFEST_VERSION);
    manifest->version = (int)version;
    if (!sw_manifest_is_sealed(text, size))
        return SW_FAIL(SW_ERR_INPUT, "%s is damaged: it doesn't match its checksum", source);
    sw_status status = read_contents(manifest);
    return status == SW_OK ? SW_OK : SW_FAIL_WITHIN(status, "%s", source);
}

sw_status sw_manifest_parse_outline(const char *text, size_t size, const char *source,
                                    sw_manifest *manifest)
{
    *manifest = (sw_manifest){.written_by = "shardwright", .version = SW_MANIFEST_VERSION};
    SW_TRY(sw_json_parse(text, size, source, &manifest->json));
    manifest->parts = json_object_get(manifest->json, "tensors");
    manifest->optimizers = json_object_get(manifest->json, "optimizers");
    return read_parts(manifest, NULL);
}

void sw_manifest_free(sw_manifest *manifest)
{
    json_decref(manifest->json);
    sw_free(manifest->files);
    sw_free(manifest->tensors);
    sw_free(manifest->pieces);
    *manifest = (sw_manifest){0};
}

int sw_manifest_find(const sw_manifest *manifest, const char *part, const char *name)
{
    const json_t *entry = json_object_get(json_object_get(manifest->parts, part), name);
    return entry ? (int)json_integer_value(json_object_get(entry, INDEX_KEY)) : -1;
}
