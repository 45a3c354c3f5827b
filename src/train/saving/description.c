#include "train/saving/description.h"

#include "checkpoint/reader.h"
#include "train/saving/base_record.h"
#include "train/saving/saver.h"

static sw_status add_parts(json_t *parts, const sw_manifest *manifest)
{
    for (int i = 0; i < manifest->tensor_count; i++) {
        const sw_tensor_info *info = &manifest->tensors[i].info;
        const json_t *part = json_object_get(parts, info->part);
        json_int_t count = json_integer_value(json_object_get(part, "tensors")) + 1;
        json_int_t bytes = json_integer_value(json_object_get(part, "bytes")) + info->size_bytes;
        SW_TRY(sw_manifest_set(parts, info->part,
                               json_pack("{sI sI}", "tensors", count, "bytes", bytes)));
    }
    return SW_OK;
}

static sw_status add_optimizers(json_t *optimizers, const sw_manifest *manifest)
{
    const char *name;
    json_t *record;
    json_object_foreach (manifest->optimizers, name, record) {
        SW_TRY(sw_manifest_set(optimizers, name, json_copy(record)));
        json_object_del(json_object_get(optimizers, name), "params");
    }
    return SW_OK;
}

/* A caller's own state may be any text, and is left out unless it is a JSON object. */
static sw_status add_state(json_t *description, sw_checkpoint *checkpoint)
{
    const char *text;
    size_t size;
    json_t *state = NULL;
    SW_TRY(sw_checkpoint_file(checkpoint, SW_STATE_FILE, &text, &size));
    sw_status status = text ? sw_json_parse(text, size, SW_STATE_FILE, &state) : SW_ERR_INPUT;
    if (status != SW_OK) return status == SW_ERR_MEMORY ? status : SW_OK;
    return sw_manifest_set(description, "state", state);
}

static sw_status add_base(json_t *description, sw_checkpoint *checkpoint)
{
    sw_base_record base;
    sw_status status = sw_base_record_read(checkpoint, &base);
    if (status == SW_OK && base.json) return sw_manifest_set(description, "base", base.json);
    json_decref(base.json);
    return status;
}

sw_status sw_describe_checkpoint(sw_checkpoint *checkpoint, json_t **out)
{
    const sw_manifest *manifest = &checkpoint->manifest;
    json_int_t bytes = 0;
    for (int file = 0; file < manifest->file_count; file++)
        bytes += manifest->files[file].size_bytes;
    /* clang-format off */
    *out = json_pack("{so* si ss si sI s{} s{} s[]}",
        "path", json_string(checkpoint->path.text), /* absent unless it is UTF-8 */
        "format_version", manifest->version,
        "written_by", manifest->written_by,
        "ranks", manifest->shard_count,
        "bytes", bytes,
        "parts", "optimizers", "files");
    /* clang-format on */
    if (!*out) return SW_FAIL(SW_ERR_MEMORY, "out of memory");
    SW_TRY(add_parts(json_object_get(*out, "parts"), manifest));
    SW_TRY(add_optimizers(json_object_get(*out, "optimizers"), manifest));
    for (int i = 0; sw_checkpoint_file_name(checkpoint, i); i++)
        SW_TRY(sw_manifest_append(json_object_get(*out, "files"),
                                  json_string(sw_checkpoint_file_name(checkpoint, i))));
    SW_TRY(add_base(*out, checkpoint));
    return add_state(*out, checkpoint);
}
