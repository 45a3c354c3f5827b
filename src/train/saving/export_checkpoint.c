/* From a checkpoint to a Hugging Face folder, a chunk at a time. */
#include <string.h>

#include "checkpoint/series.h"
#include "train/saving/export.h"
#include "train/saving/saver.h"
#include "train/saving/weight_files.h"

typedef struct source {
    sw_checkpoint *checkpoint;
    const char *part;
    sw_safetensors_writer writer;
} source;

static sw_status read_tensor(void *context, size_t tensor, int64_t first_byte, int64_t size_bytes,
                             void *to)
{
    const source *self = context;
    const char *name = self->writer.tensors[tensor].name;
    int index = sw_checkpoint_find(self->checkpoint, self->part, name);
    if (index < 0) index = sw_checkpoint_find(self->checkpoint, SW_PART_CARRIED, name);
    return sw_checkpoint_read(self->checkpoint, index, first_byte, size_bytes, to);
}

static sw_status lay_out(source *self)
{
    for (int i = 0; i < sw_checkpoint_tensor_count(self->checkpoint); i++) {
        const sw_tensor_info *info = sw_checkpoint_tensor(self->checkpoint, i);
        if (strcmp(info->part, self->part) == 0 || strcmp(info->part, SW_PART_CARRIED) == 0)
            SW_TRY(sw_safetensors_writer_add(&self->writer, info->name, info->dtype, info->ndim,
                                             info->shape));
    }
    return sw_safetensors_writer_lay_out(&self->writer, sw_weight_file_limit_bytes());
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

static sw_status write_folder(source *self, const char *folder)
{
    SW_TRY(sw_safetensors_write_all(&self->writer, folder));
    /* Readers would take an earlier export's single file before the index. */
    sw_path single;
    SW_TRY(sw_path_format(&single, "%s/" SW_SAFETENSORS_FILE, folder));
    if (self->writer.file_count > 1) SW_TRY(sw_path_remove(single.text));
    return copy_files(self, folder);
}

static bool names_weights(const source *self, const char *name)
{
    for (size_t i = 0; i < self->writer.file_count; i++)
        if (strcmp(name, self->writer.files[i].name) == 0) return true;
    return strcmp(name, SW_SAFETENSORS_FILE) == 0 ||
           (self->writer.file_count > 1 && strcmp(name, SW_SAFETENSORS_INDEX_FILE) == 0);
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
    else if (!names_weights(self->source, name) && (!bytes || strcmp(name, SW_STATE_FILE) == 0))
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
    sw_path bare, partial;
    int length = (int)strnlen(folder, SW_PATH_CAPACITY);
    while (length > 1 && folder[length - 1] == '/') length--;
    SW_TRY(sw_path_format(&bare, "%.*s", length, folder));
    SW_TRY(sw_path_format(&partial, "%s" SW_PARTIAL_SUFFIX, bare.text));
    sw_status status = sw_export_begin(partial.text);
    if (status == SW_OK) status = write_folder(self, partial.text);
    return sw_export_end(partial.text, bare.text, status);
}

static sw_status export_to(source *self, const char *folder, bool overwrite)
{
    sw_checkpoint *checkpoint = self->checkpoint;
    SW_TRY(check_part(self));
    SW_TRY(lay_out(self));
    if (!sw_path_exists(folder)) return export_to_new(self, folder);
    if (!sw_path_is_dir(folder)) return SW_FAIL(SW_ERR_INPUT, "--out %s is not a folder", folder);
    SW_TRY(sw_dir_visit(folder, check_entry, &(target){self, folder, overwrite, NULL}));

    /* It may be a mount point or a shell's folder, so it stays, and gets one whole file at a time.
     * Damage must show before the first of them. */
    const char *name, *bytes;
    for (int i = 0; (name = sw_checkpoint_file_name(checkpoint, i)); i++)
        SW_TRY(sw_checkpoint_file(checkpoint, name, &bytes, NULL));
    return write_folder(self, folder);
}

sw_status sw_export_checkpoint(sw_checkpoint *checkpoint, const char *part, const char *folder,
                               bool overwrite)
{
    source self = {checkpoint, part, {.read = read_tensor, .context = &self}};
    sw_status status = export_to(&self, folder, overwrite);
    sw_safetensors_writer_free(&self.writer);
    return status;
}
