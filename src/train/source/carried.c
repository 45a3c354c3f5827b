#include "train/source/carried.h"

#include <string.h>

#include "base/json.h"
#include "base/memory.h"
#include "checkpoint/manifest.h"
#include "data/chat_template.h"
#include "hub/companions.h"

#define FOLDER_MARK "in-folder--"
#define SEPARATOR "--"

sw_status sw_carried_name(const char *folder, const char *file, sw_path *name)
{
    return sw_path_format(name, FOLDER_MARK "%s" SEPARATOR "%s", folder, file);
}

sw_status sw_carried_path(const char *name, sw_path *path)
{
    if (strncmp(name, FOLDER_MARK, strlen(FOLDER_MARK)) != 0)
        return sw_path_format(path, "%s", name);
    const char *folder = name + strlen(FOLDER_MARK), *end = strstr(folder, SEPARATOR);
    const char *file = end ? end + strlen(SEPARATOR) : "";
    /* A checkpoint from elsewhere must not name a place outside the model. */
    if (end == folder || folder[0] == '.' || !sw_path_is_plain_name(file))
        return sw_path_format(path, "%s", name);
    return sw_path_format(path, "%.*s/%s", (int)(end - folder), folder, file);
}

sw_buffer *sw_carried_find(const sw_carried *carried, const char *name)
{
    for (size_t i = 0; i < carried->file_count; i++)
        if (strcmp(carried->files[i].name, name) == 0) return &carried->files[i].contents;
    return NULL;
}

static sw_status begin_file(sw_carried *carried, const char *name, sw_buffer **contents)
{
    *contents = sw_carried_find(carried, name);
    if (*contents) return sw_buffer_resize(*contents, 0);
    SW_TRY(sw_reserve(&carried->files, &carried->file_capacity, carried->file_count + 1,
                      sizeof *carried->files));
    sw_carried_file *file = &carried->files[carried->file_count++];
    *file = (sw_carried_file){.name = sw_strdup(name)};
    *contents = &file->contents;
    return file->name ? SW_OK : SW_ERR_MEMORY;
}

sw_status sw_carried_set_json(sw_carried *carried, const char *name, const json_t *value)
{
    sw_buffer *file;
    SW_TRY(begin_file(carried, name, &file));
    return sw_json_dump_file(value, file);
}

static void free_file(sw_carried_file *file)
{
    sw_free(file->name);
    sw_buffer_free(&file->contents);
}

typedef struct reader {
    sw_carried *carried;
    const char *folder;
    const sw_observer *observer;
    const char *inside; /* the folder in `folder` that is being read */
} reader;

static sw_status leave_behind(const reader *self, const char *path)
{
    sw_observer_noticef(self->observer, "warning: %s/%s is not carried over to the saved model",
                        self->folder, path);
    return SW_OK;
}

static sw_status read_file(const reader *self, const char *name, const char *path)
{
    sw_carried *carried = self->carried;
    sw_path whole;
    SW_TRY(sw_path_format(&whole, "%s/%s", self->folder, path));
    if (!sw_path_exists(whole.text) || sw_carried_find(carried, name)) return SW_OK;
    sw_file *probe;
    sw_status status = sw_file_open(whole.text, &probe);
    bool fits = status == SW_OK && sw_file_size(probe) <= SW_SMALL_FILE_LIMIT_BYTES;
    sw_file_close(probe);
    if (status == SW_ERR_MEMORY) return status;
    if (!fits) return leave_behind(self, path);

    sw_buffer *contents;
    SW_TRY(begin_file(carried, name, &contents));
    return sw_file_read_all(whole.text, SW_SMALL_FILE_LIMIT_BYTES, contents);
}

static sw_status read_entry(void *context, const char *file)
{
    const reader *self = context;
    sw_path name, path, restored;
    if (file[0] == '.') return SW_OK;
    SW_TRY(sw_path_format(&path, "%s/%s", self->inside, file));
    SW_TRY(sw_carried_name(self->inside, file, &name));
    SW_TRY(sw_carried_path(name.text, &restored));
    if (!sw_is_label(name.text) || strcmp(restored.text, path.text) != 0)
        return leave_behind(self, path.text);
    return read_file(self, name.text, path.text);
}

static sw_status read_folder(void *context, const char *inside)
{
    reader *self = context;
    sw_path path;
    if (!sw_is_label(inside)) return leave_behind(self, inside);
    SW_TRY(sw_path_format(&path, "%s/%s", self->folder, inside));
    self->inside = inside;
    return sw_path_is_dir(path.text) ? sw_dir_visit(path.text, read_entry, self) : SW_OK;
}

sw_status sw_carried_read_files(sw_carried *carried, const char *folder,
                                const sw_observer *observer)
{
    reader self = {.carried = carried, .folder = folder, .observer = observer};
    for (const char *const *file = sw_companion_files; *file; file++)
        if (sw_path_is_plain_name(*file)) SW_TRY(read_file(&self, *file, *file));
    SW_TRY(read_folder(&self, SW_TEMPLATES_FOLDER));
    return sw_companions_visit_modules(folder, read_folder, &self);
}

sw_status sw_carried_replace_template(sw_carried *carried, const char *path)
{
    size_t kept_count = 0;
    for (size_t i = 0; i < carried->file_count; i++) {
        if (strstr(carried->files[i].name, "chat_template"))
            free_file(&carried->files[i]);
        else
            carried->files[kept_count++] = carried->files[i];
    }
    carried->file_count = kept_count;
    sw_buffer *contents;
    SW_TRY(begin_file(carried, SW_CHAT_TEMPLATE_FILE, &contents));
    return sw_chat_template_read(path, contents);
}

sw_status sw_carried_set_tokenizer_option(sw_carried *carried, const char *folder, const char *key,
                                          json_t *value)
{
    static const char name[] = "tokenizer_config.json";
    const sw_buffer *changed = sw_carried_find(carried, name);
    json_t *settings = NULL;
    sw_path path;
    sw_status status = sw_path_format(&path, "%s/%s", folder, name);
    if (status == SW_OK && changed)
        status = sw_json_parse_file(changed, name, &settings);
    else if (status == SW_OK && sw_path_exists(path.text))
        status = sw_json_read(path.text, &settings);
    if (!settings) settings = json_object();
    if (status == SW_OK && !json_equal(json_object_get(settings, key), value))
        status = json_object_set(settings, key, value) == 0
                     ? sw_carried_set_json(carried, name, settings)
                     : SW_FAIL(SW_ERR_MEMORY, "out of memory");
    json_decref(settings);
    json_decref(value);
    return status;
}

/* Gives it room for its values, which `carried` owns. */
static sw_status add_tensor(sw_carried *carried, sw_carried_tensor *tensor)
{
    SW_TRY(sw_reserve(&carried->tensors, &carried->tensor_capacity, carried->tensor_count + 1,
                      sizeof *carried->tensors));
    tensor->values = sw_calloc((size_t)tensor->elem_count, sizeof *tensor->values);
    if (!tensor->values) return SW_ERR_MEMORY;
    carried->tensors[carried->tensor_count++] = *tensor;
    return SW_OK;
}

sw_status sw_carried_read_tensors(sw_carried *carried, const sw_stored *stored, const sw_arch *arch)
{
    sw_spellings spellings;
    for (int i = 0; sw_arch_carried_spellings(arch, i, &spellings); i++) {
        const sw_stored_tensor *found = sw_stored_find(stored, &spellings);
        if (!found) continue;
        sw_carried_tensor tensor = {.ndim = found->dim_count, .elem_count = found->elem_count};
        memcpy(tensor.name, spellings.names[0], sizeof tensor.name);
        memcpy(tensor.shape, found->shape, sizeof tensor.shape);
        SW_TRY(add_tensor(carried, &tensor));
        SW_TRY(sw_safetensors_read_f32(stored->files, found, 0, found->elem_count, tensor.values));
    }
    return SW_OK;
}

sw_status sw_carried_pack_tensors(const sw_carried *carried, sw_buffer *out)
{
    for (size_t i = 0; i < carried->tensor_count; i++) {
        const sw_carried_tensor *tensor = &carried->tensors[i];
        SW_TRY(sw_buffer_append(out, tensor, sizeof *tensor));
        SW_TRY(sw_buffer_append(out, tensor->values, (size_t)tensor->elem_count * sizeof(float)));
    }
    return SW_OK;
}

sw_status sw_carried_unpack_tensors(sw_carried *carried, const sw_buffer *packed)
{
    for (size_t at = 0; at < packed->size;) {
        sw_carried_tensor tensor;
        memcpy(&tensor, packed->data + at, sizeof tensor);
        SW_TRY(add_tensor(carried, &tensor));
        size_t size_bytes = (size_t)tensor.elem_count * sizeof(float);
        memcpy(tensor.values, packed->data + at + sizeof tensor, size_bytes);
        at += sizeof tensor + size_bytes;
    }
    return SW_OK;
}

void sw_carried_free(sw_carried *carried)
{
    for (size_t i = 0; i < carried->file_count; i++) free_file(&carried->files[i]);
    for (size_t i = 0; i < carried->tensor_count; i++) sw_free(carried->tensors[i].values);
    sw_free(carried->files);
    sw_free(carried->tensors);
}
