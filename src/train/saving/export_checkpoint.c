/* From a checkpoint to a Hugging Face folder, a chunk at a time. */
#include <string.h>

#include "checkpoint/reader.h"
#include "checkpoint/series.h"
#include "hub/companions.h"
#include "train/saving/export.h"
#include "train/saving/joined.h"
#include "train/saving/model_tensors.h"
#include "train/saving/output.h"
#include "train/saving/saver.h"

/* Within a folder that exists, where the files are written before any of them takes its place. */
#define STAGING_FOLDER ".export" SW_PARTIAL_SUFFIX

/* A handle is a parameter of `joined`, or past those a tensor of the checkpoint. */
typedef struct source {
    sw_checkpoint *checkpoint;
    const char *part;
    sw_base_record base;
    sw_joined joined; /* these two are zeros without an adapter */
    int param_count;
    sw_tensor_list list, adapter;
} source;

static sw_status read_tensor(void *context, int handle, int64_t first_byte, int64_t size_bytes,
                             void *to)
{
    const source *self = context;
    if (handle < self->param_count)
        return sw_joined_read(&self->joined, handle, first_byte, size_bytes, to);
    return sw_checkpoint_read(self->checkpoint, handle - self->param_count, first_byte, size_bytes,
                              to);
}

static sw_status lay_out(source *self)
{
    const sw_arch *arch = self->joined.arch;
    if (arch) {
        self->param_count = sw_layout_param_count(sw_arch_layout(arch));
        SW_TRY(sw_list_adapter(&self->adapter, arch, self->joined.holds));
        SW_TRY(sw_list_model(&self->list, arch));
    }
    for (int i = 0; i < sw_checkpoint_tensor_count(self->checkpoint); i++) {
        const sw_tensor_info *info = sw_checkpoint_tensor(self->checkpoint, i);
        sw_listed_tensor tensor = {info->name, info->ndim, info->shape,
                                   .handle = self->param_count + i};
        if (strcmp(info->dtype, "F32") != 0) tensor.raw_dtype = info->dtype;
        if ((!arch && !strcmp(info->part, self->part)) || !strcmp(info->part, SW_PART_CARRIED))
            SW_TRY(sw_tensor_list_add(&self->list, tensor));
    }
    return sw_tensor_list_lay_out(&self->list, NULL);
}

static bool is_adapters_own(const source *self, const char *name)
{
    sw_path start;
    return self->base.json && sw_carried_name(SW_OUTPUT_ADAPTER, "", &start) == SW_OK &&
           strncmp(name, start.text, strlen(start.text)) == 0;
}

/* Whether a file of the checkpoint belongs in the model's folder. */
static bool is_models(const source *self, const char *name)
{
    return strcmp(name, SW_STATE_FILE) != 0 && !is_adapters_own(self, name) &&
           !(self->base.json && strcmp(name, SW_BASE_FILE) == 0);
}

/* `adapter` is the folder of that, or NULL. */
static sw_status copy_file(const source *self, const char *name, const char *folder,
                           const char *adapter)
{
    const char *bytes;
    size_t size;
    if (!is_models(self, name) && !is_adapters_own(self, name)) return SW_OK;
    SW_TRY(sw_checkpoint_file(self->checkpoint, name, &bytes, &size));
    if (strcmp(name, SW_CONFIG_FILE) == 0)
        return sw_export_config(folder, bytes, size, self->list.dtype);
    if (adapter && is_models(self, name)) SW_TRY(sw_export_file(adapter, name, bytes, size));
    return sw_export_file(folder, name, bytes, size);
}

static sw_status write_folder(source *self, const char *folder)
{
    sw_path adapter;
    SW_TRY(sw_path_format(&adapter, "%s/" SW_OUTPUT_ADAPTER, folder));
    SW_TRY(sw_safetensors_write_all(&self->list.writer, folder));
    const char *name;
    for (int i = 0; (name = sw_checkpoint_file_name(self->checkpoint, i)); i++)
        SW_TRY(copy_file(self, name, folder, self->base.json ? adapter.text : NULL));
    return self->base.json ? sw_safetensors_write_all(&self->adapter.writer, adapter.text) : SW_OK;
}

static sw_status move_adapter(const char *staging, const char *folder)
{
    sw_path from, to;
    SW_TRY(sw_path_format(&from, "%s/" SW_OUTPUT_ADAPTER, staging));
    SW_TRY(sw_path_format(&to, "%s/" SW_OUTPUT_ADAPTER, folder));
    return sw_dir_replace(from.text, to.text);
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
        if (is_models(self, name)) SW_TRY(move_file(staging, folder, name));
    if (self->base.json) SW_TRY(move_adapter(staging, folder));
    for (size_t i = 0; i < self->list.writer.file_count; i++)
        SW_TRY(move_file(staging, folder, self->list.writer.files[i].name));
    if (self->list.writer.file_count == 1) return SW_OK;
    return move_file(staging, folder, SW_SAFETENSORS_INDEX_FILE);
}

static bool names_weights(const source *self, const char *name)
{
    for (size_t i = 0; i < self->list.writer.file_count; i++)
        if (strcmp(name, self->list.writer.files[i].name) == 0) return true;
    return strcmp(name, SW_SAFETENSORS_FILE) == 0 ||
           (self->list.writer.file_count > 1 && strcmp(name, SW_SAFETENSORS_INDEX_FILE) == 0);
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

/* That folder is replaced whole. */
static sw_status check_adapter_entry(void *context, const char *file)
{
    const target *self = context;
    const char *name;
    if (strcmp(file, SW_ADAPTER_WEIGHTS_FILE) == 0) return SW_OK;
    for (int i = 0; (name = sw_checkpoint_file_name(self->source->checkpoint, i)); i++) {
        sw_path inside;
        SW_TRY(sw_carried_path(name, &inside));
        inside.text[strcspn(inside.text, "/")] = '\0';
        if (is_models(self->source, name) && strcmp(inside.text, file) == 0) return SW_OK;
    }
    return check_inner_entry(context, file);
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
    bool is_adapter = self->source->base.json && strcmp(name, SW_OUTPUT_ADAPTER) == 0;
    if (sw_path_is_dir(path.text))
        SW_TRY(sw_dir_visit(path.text, is_adapter ? check_adapter_entry : check_inner_entry, self));
    else if (!names_weights(self->source, name) && (!bytes || !is_models(self->source, name)))
        return refuse_stranger(self, name);
    if (self->overwrite) return SW_OK;
    return SW_FAIL(SW_ERR_INPUT,
                   "--out %s is not empty; choose another folder, or pass --overwrite",
                   self->folder);
}

static sw_status open_weights(source *self, bool takes_ema, const sw_settings *settings,
                              const sw_observer *observer)
{
    const char *path = sw_checkpoint_path(self->checkpoint);
    SW_TRY(sw_base_record_read(self->checkpoint, &self->base));
    self->part = self->base.json ? (takes_ema ? SW_PART_ADAPTER_EMA : SW_PART_ADAPTER)
                                 : (takes_ema ? SW_PART_EMA : SW_PART_MODEL);
    if (!sw_checkpoint_has_part(self->checkpoint, self->part))
        return SW_FAIL(SW_ERR_INPUT, "%s has no part named \"%s\"%s", path, self->part,
                       takes_ema ? ": its run had no --ema" : "");
    if (!self->base.json && settings->model)
        return SW_FAIL(SW_ERR_ARGUMENT,
                       "--model names an adapter's base, and %s has no adapter; leave it out",
                       path);
    if (!self->base.json) return SW_OK;
    SW_TRY(sw_joined_open(&self->joined, self->checkpoint, self->part, &self->base, settings->model,
                          observer));
    if (!sw_path_is_same(self->joined.folder.text, settings->out)) return SW_OK;
    return SW_FAIL(SW_ERR_ARGUMENT, "--out %s is the adapter's base; choose another folder",
                   settings->out);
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
    SW_TRY(lay_out(self));
    if (!sw_path_exists(folder)) return export_to_new(self, folder);
    if (!sw_path_is_dir(folder)) return SW_FAIL(SW_ERR_INPUT, "--out %s is not a folder", folder);
    SW_TRY(sw_dir_visit(folder, check_entry, &(target){self, folder, overwrite, NULL}));
    return export_into(self, folder);
}

sw_status sw_export_checkpoint(sw_checkpoint *checkpoint, bool takes_ema,
                               const sw_settings *settings, const sw_observer *observer)
{
    source self = {.checkpoint = checkpoint};
    self.list = self.adapter = (sw_tensor_list){read_tensor, &self, .dtype = settings->save_dtype};
    sw_status status = open_weights(&self, takes_ema, settings, observer);
    if (status == SW_OK) status = export_to(&self, settings->out, settings->overwrite);
    sw_tensor_list_free(&self.list);
    sw_tensor_list_free(&self.adapter);
    sw_joined_close(&self.joined);
    json_decref(self.base.json);
    return status;
}
