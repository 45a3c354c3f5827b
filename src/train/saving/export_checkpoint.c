/* From a checkpoint to a Hugging Face folder, a chunk at a time. */
#include <string.h>

#include "base/memory.h"
#include "base/numbers.h"
#include "safetensors/safetensors.h"
#include "train/saving/export.h"
#include "train/saving/saver.h"

#define CHUNK_BYTES (16 << 20)

typedef struct source {
    sw_checkpoint *checkpoint;
    const char *part;
} source;

/* NULL if it is not exported. */
static const sw_tensor_info *tensor_at(const source *self, int index)
{
    const sw_tensor_info *info = sw_checkpoint_tensor(self->checkpoint, index);
    bool is_carried = strcmp(info->part, SW_PART_CARRIED) == 0;
    return is_carried || strcmp(info->part, self->part) == 0 ? info : NULL;
}

static sw_status copy_tensors(const source *self, sw_safetensors_writer *writer, char *chunk)
{
    int count = sw_checkpoint_tensor_count(self->checkpoint);
    for (int i = 0; i < count; i++) {
        const sw_tensor_info *info = tensor_at(self, i);
        if (!info) continue;
        SW_TRY(sw_safetensors_writer_declare(writer, info->name, info->dtype, info->ndim,
                                             info->shape));
    }
    for (int i = 0; i < count; i++) {
        const sw_tensor_info *info = tensor_at(self, i);
        for (int64_t at = 0; info && at < info->size_bytes; at += CHUNK_BYTES) {
            int64_t size = sw_min(CHUNK_BYTES, info->size_bytes - at);
            SW_TRY(sw_checkpoint_read(self->checkpoint, i, at, size, chunk));
            SW_TRY(sw_safetensors_writer_append(writer, chunk, (size_t)size));
        }
    }
    return sw_safetensors_writer_finish(writer);
}

static sw_status copy_files(const source *self, const char *folder)
{
    const char *name, *bytes;
    for (int i = 0; (name = sw_checkpoint_file_name(self->checkpoint, i)); i++) {
        if (strcmp(name, SW_STATE_FILE) == 0) continue;
        size_t size;
        SW_TRY(sw_checkpoint_file(self->checkpoint, name, &bytes, &size));
        SW_TRY(sw_export_file(folder, name, bytes, size));
    }
    return SW_OK;
}

static sw_status write_folder(void *context, const char *folder)
{
    sw_path path;
    SW_TRY(sw_path_format(&path, "%s/" SW_SAFETENSORS_FILE, folder));
    sw_safetensors_writer *writer = NULL;
    char *chunk = sw_pages_alloc(CHUNK_BYTES);
    sw_status status = chunk ? sw_safetensors_writer_create(path.text, &writer) : SW_ERR_MEMORY;
    if (status == SW_OK) status = copy_tensors(context, writer, chunk);
    sw_safetensors_writer_destroy(writer);
    sw_pages_free(chunk, CHUNK_BYTES);
    return status == SW_OK ? copy_files(context, folder) : status;
}

typedef struct target {
    const source *source;
    const char *folder;
    bool overwrite;
    const char *inside; /* the folder in `folder` that is being checked */
} target;

static sw_status refuse_stranger(const target *self, const char *path)
{
    return SW_FAIL(SW_ERR_INPUT,
                   "--out %s holds %s, which is no part of this model; choose another folder",
                   self->folder, path);
}

static sw_status check_inner_entry(void *context, const char *file)
{
    const target *self = context;
    const char *bytes;
    sw_path name;
    SW_TRY(sw_carried_name(self->inside, file, &name));
    SW_TRY(sw_checkpoint_file(self->source->checkpoint, name.text, &bytes, NULL));
    return bytes ? SW_OK : refuse_stranger(self, self->inside);
}

/* Files of another model would be mixed with this one's. */
static sw_status check_entry(void *context, const char *name)
{
    target *self = context;
    const char *bytes;
    sw_path path;
    SW_TRY(sw_path_format(&path, "%s/%s", self->folder, name));
    SW_TRY(sw_checkpoint_file(self->source->checkpoint, name, &bytes, NULL));
    self->inside = name;
    if (sw_path_is_dir(path.text))
        SW_TRY(sw_dir_visit(path.text, check_inner_entry, self));
    else if (strcmp(name, SW_SAFETENSORS_FILE) != 0 && (!bytes || strcmp(name, SW_STATE_FILE) == 0))
        return refuse_stranger(self, name);
    if (self->overwrite) return SW_OK;
    return SW_FAIL(SW_ERR_INPUT,
                   "--out %s is not empty; choose another folder, or pass --overwrite",
                   self->folder);
}

static sw_status check_part(const source *self)
{
    for (int i = 0; i < sw_checkpoint_tensor_count(self->checkpoint); i++)
        if (strcmp(sw_checkpoint_tensor(self->checkpoint, i)->part, self->part) == 0) return SW_OK;
    return SW_FAIL(SW_ERR_INPUT, "%s has no part named \"%s\"%s",
                   sw_checkpoint_path(self->checkpoint), self->part,
                   strcmp(self->part, SW_PART_EMA) ? "" : ": its run had no --ema");
}

static sw_status export_to_new(source *self, const char *folder)
{
    sw_path bare;
    int length = (int)strnlen(folder, SW_PATH_CAPACITY);
    while (length > 1 && folder[length - 1] == '/') length--;
    SW_TRY(sw_path_format(&bare, "%.*s", length, folder));
    return sw_publish_folder(bare.text, write_folder, self);
}

sw_status sw_export_checkpoint(sw_checkpoint *checkpoint, const char *part, const char *folder,
                               bool overwrite)
{
    source self = {checkpoint, part};
    SW_TRY(check_part(&self));
    if (!sw_path_exists(folder)) return export_to_new(&self, folder);
    if (!sw_path_is_dir(folder)) return SW_FAIL(SW_ERR_INPUT, "--out %s is not a folder", folder);
    SW_TRY(sw_dir_visit(folder, check_entry, &(target){&self, folder, overwrite, NULL}));

    /* It may be a mount point or a shell's folder, so it stays, and gets one whole file at a time.
     * Damage must show before the first of them. */
    const char *name, *bytes;
    for (int i = 0; (name = sw_checkpoint_file_name(checkpoint, i)); i++)
        SW_TRY(sw_checkpoint_file(checkpoint, name, &bytes, NULL));
    return write_folder(&self, folder);
}
