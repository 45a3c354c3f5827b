/* From a checkpoint to a Hugging Face folder, a chunk at a time. */
#include <string.h>

#include "checkpoint/series.h"
#include "train/saving/export.h"
#include "train/saving/saver.h"
#include "train/saving/weight_files.h"

/* Within a folder that exists, where the files are written before any of them takes its place. */
#define STAGING_FOLDER ".export" SW_PARTIAL_SUFFIX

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
    return copy_files(self, folder);
}

static sw_status move_file(const char *staging, const char *folder, const char *name)
{
    sw_path inside, from, to, parent;
    SW_TRY(sw_carried_path(name, &inside));
    SW_TRY(sw_path_format(&from, "%s/%s", staging, inside.text));
    SW_TRY(sw_path_format(&to, "%s/%s", folder, inside.text));
    SW_TRY(sw_path_parent(to.text, &parent));
    SW_TRY(sw_dir_create(parent.text));
    return sw_path_rename(from.text, to.text);
}

static sw_status remove_file(const char *folder, const char *name)
{
    sw_path path;
    SW_TRY(sw_path_format(&path, "%s/%s", folder, name));
    return sw_path_remove(path.text);
}

/* Readers start from the single file or the index. The old one goes first and the new one comes
 * last, so that a mix of two models never loads. */
static sw_status move_in(const source *self, const char *staging, const char *folder)
{
    SW_TRY(remove_file(folder, SW_SAFETENSORS_INDEX_FILE));
    SW_TRY(remove_file(folder, SW_SAFETENSORS_FILE));
    SW_TRY(sw_dir_sync(folder));
    const char *name;
    for (int i = 0; (name = sw_checkpoint_file_name(self->checkpoint, i)); i++)
        if (strcmp(name, SW_STATE_FILE) != 0) SW_TRY(move_file(staging, folder, name));
    for (size_t i = 0; i < self->writer.file_count; i++)
        SW_TRY(move_file(staging, folder, self->writer.files[i].name));
    if (self->writer.file_count == 1) return SW_OK;
    return move_file(staging, folder, SW_SAFETENSORS_INDEX_FILE);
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
    if (strcmp(name, STAGING_FOLDER) == 0) return SW_OK; /* left by an export that was killed */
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

/* The folder may be a mount point or a shell's folder, so it stays. */
static sw_status export_into(source *self, const char *folder)
{
    sw_path staging;
    SW_TRY(sw_path_format(&staging, "%s/" STAGING_FOLDER, folder));
    sw_status status = sw_export_begin(staging.text);
    if (status == SW_OK) status = write_folder(self, staging.text);
    if (status == SW_OK) status = move_in(self, staging.text, folder);
    return status == SW_OK ? sw_path_remove(staging.text)
                           : sw_export_end(staging.text, folder, status);
}

static sw_status export_to(source *self, const char *folder, bool overwrite)
{
    SW_TRY(check_part(self));
    SW_TRY(lay_out(self));
    if (!sw_path_exists(folder)) return export_to_new(self, folder);
    if (!sw_path_is_dir(folder)) return SW_FAIL(SW_ERR_INPUT, "--out %s is not a folder", folder);
    SW_TRY(sw_dir_visit(folder, check_entry, &(target){self, folder, overwrite, NULL}));
    return export_into(self, folder);
}

sw_status sw_export_checkpoint(sw_checkpoint *checkpoint, const char *part, const char *folder,
                               bool overwrite)
{
    source self = {checkpoint, part, {.read = read_tensor, .context = &self}};
    sw_status status = export_to(&self, folder, overwrite);
    sw_safetensors_writer_free(&self.writer);
    return status;
}
