#include "train/saving/export.h"

#include <math.h>
#include <string.h>

#include "base/json.h"
#include "base/memory.h"
#include "hub/companions.h"
#include "safetensors/safetensors.h"
#include "train/source/end_token.h"

static sw_status declare_unit(sw_safetensors_writer *writer, const sw_layout *layout, int unit)
{
    for (int param = 0; param < sw_layout_param_count(layout); param++) {
        const sw_param_info *info = sw_layout_param(layout, param);
        if (info->unit == unit)
            SW_TRY(
                sw_safetensors_writer_declare(writer, info->name, "F32", info->ndim, info->shape));
    }
    return SW_OK;
}

static sw_status append_tensor(sw_safetensors_writer *writer, const sw_param_info *info,
                               const float *weights)
{
    /* The last step has no later loss that would show this. */
    for (int64_t i = 0; i < info->elem_count; i++)
        if (!isfinite(weights[i]))
            return SW_FAIL(SW_ERR_NUMERIC, "%s is not finite, so the model was not saved",
                           info->name);
    return sw_safetensors_writer_append(writer, weights, (size_t)info->elem_count * sizeof(float));
}

static sw_status append_unit(sw_safetensors_writer *writer, sw_model *model, int unit)
{
    const sw_layout *layout = sw_model_layout(model);
    for (int param = 0; param < sw_layout_param_count(layout); param++) {
        const sw_param_info *info = sw_layout_param(layout, param);
        if (info->unit != unit) continue;
        float *weights = sw_calloc((size_t)info->elem_count, sizeof *weights);
        sw_status status = weights ? sw_param_read(model, param, weights) : SW_ERR_MEMORY;
        if (status == SW_OK) status = append_tensor(writer, info, weights);
        sw_free(weights);
        SW_TRY(status);
    }
    return SW_OK;
}

static sw_status write_weights(sw_model *model, const sw_carried *carried, const char *path)
{
    const sw_layout *layout = sw_model_layout(model);
    int unit_count = sw_layout_unit_count(layout);
    sw_safetensors_writer *writer = NULL;
    sw_status status = sw_safetensors_writer_create(path, &writer);
    for (int unit = 0; status == SW_OK && unit < unit_count; unit++)
        status = declare_unit(writer, layout, unit);
    for (size_t i = 0; status == SW_OK && i < carried->tensor_count; i++) {
        const sw_carried_tensor *tensor = &carried->tensors[i];
        status =
            sw_safetensors_writer_declare(writer, tensor->name, "F32", tensor->ndim, tensor->shape);
    }
    for (int unit = 0; status == SW_OK && unit < unit_count; unit++)
        status = append_unit(writer, model, unit);
    for (size_t i = 0; status == SW_OK && i < carried->tensor_count; i++) {
        const sw_carried_tensor *tensor = &carried->tensors[i];
        status = sw_safetensors_writer_append(writer, tensor->values,
                                              (size_t)tensor->elem_count * sizeof(float));
    }
    if (status == SW_OK) status = sw_safetensors_writer_finish(writer);
    sw_safetensors_writer_destroy(writer);
    return status;
}

static sw_status visit_json(const char *name, const json_t *value, sw_tokenizer_file_fn visit,
                            void *context)
{
    sw_buffer text = {0};
    sw_status status = sw_json_dump(value, JSON_INDENT(2), &text);
    if (status == SW_OK) status = sw_buffer_append_text(&text, "\n");
    if (status == SW_OK) status = visit(context, name, &text);
    sw_buffer_free(&text);
    return status;
}

/* Whether transformers' generate() would run past the end token under this config. */
static bool lacks_end_token(const sw_source *source, const json_t *config)
{
    return source->task == SW_TASK_CAUSAL_LM && source->end_id != SW_NO_TOKEN &&
           source->end_id < sw_arch_get_facts(source->arch)->vocab_size &&
           !sw_end_token_is_listed(config, source->end_id);
}

static sw_status visit_config(const sw_source *source, sw_tokenizer_file_fn visit, void *context)
{
    json_t *config = json_deep_copy(sw_arch_config(source->arch));
    bool failed = lacks_end_token(source, config) &&
                  json_object_set_new(config, SW_END_TOKEN_KEY, json_integer(source->end_id)) != 0;
    sw_status status = failed ? SW_FAIL(SW_ERR_MEMORY, "out of memory")
                              : visit_json("config.json", config, visit, context);
    json_decref(config);
    return status;
}

static sw_status visit_carried(const sw_source *source, const sw_carried_file *file,
                               sw_tokenizer_file_fn visit, void *context)
{
    /* generate() takes this file before config.json, unless it can't be parsed. */
    json_t *config = NULL;
    sw_status status = SW_OK;
    if (strcmp(file->name, SW_GENERATION_CONFIG_FILE) == 0)
        status = sw_json_parse_file(&file->contents, file->name, &config);
    if (status == SW_ERR_MEMORY) return status;
    if (config && lacks_end_token(source, config)) {
        status = sw_end_token_add(config, source->tokenizer, source->end_id);
        if (status == SW_OK) status = visit_json(file->name, config, visit, context);
    } else {
        status = visit(context, file->name, &file->contents);
    }
    json_decref(config);
    return status;
}

/* All but the weights. */
static sw_status visit_files(const sw_source *source, sw_tokenizer_file_fn visit, void *context)
{
    SW_TRY(visit_config(source, visit, context));
    if (source->tokenizer) SW_TRY(sw_tokenizer_visit_files(source->tokenizer, visit, context));
    for (size_t i = 0; i < source->carried.file_count; i++)
        SW_TRY(visit_carried(source, &source->carried.files[i], visit, context));
    return SW_OK;
}

static sw_status set_file(void *state, const char *name, const sw_buffer *file)
{
    return sw_state_set_file(state, name, file->data, file->size);
}

sw_status sw_export_prepare(const sw_source *source, sw_state *state)
{
    for (size_t i = 0; i < source->carried.tensor_count; i++) {
        const sw_carried_tensor *tensor = &source->carried.tensors[i];
        SW_TRY(sw_state_add_tensor(state, SW_PART_CARRIED, tensor->name, "F32", tensor->ndim,
                                   tensor->shape, tensor->values));
    }
    return visit_files(source, set_file, state);
}

sw_status sw_export_file(const char *folder, const char *name, const void *bytes, size_t size)
{
    sw_path inside, path, parent;
    SW_TRY(sw_carried_path(name, &inside));
    SW_TRY(sw_path_format(&path, "%s/%s", folder, inside.text));
    SW_TRY(sw_path_parent(path.text, &parent));
    SW_TRY(sw_dir_create(parent.text));
    return sw_file_replace(path.text, bytes, size);
}

typedef struct contents {
    const sw_source *source;
    sw_model *model;
} contents;

static sw_status write_file(void *folder, const char *name, const sw_buffer *file)
{
    return sw_export_file(folder, name, file->data, file->size);
}

static sw_status write_folder(void *context, const char *folder)
{
    const contents *self = context;
    sw_path weights;
    SW_TRY(sw_path_format(&weights, "%s/" SW_SAFETENSORS_FILE, folder));
    SW_TRY(visit_files(self->source, write_file, (void *)folder));
    return write_weights(self->model, &self->source->carried, weights.text);
}

sw_status sw_publish_folder(const char *folder,
                            sw_status (*fill)(void *context, const char *folder), void *context)
{
    sw_path partial;
    SW_TRY(sw_path_format(&partial, "%s.partial", folder));
    SW_TRY(sw_path_remove(partial.text)); /* left by a run that was killed here */
    sw_status status = sw_dir_create(partial.text);
    if (status == SW_OK) status = fill(context, partial.text);
    if (status == SW_OK) return sw_dir_replace(partial.text, folder);
    (void)sw_path_remove(partial.text);
    return status;
}

sw_status sw_export_model(const sw_source *source, sw_model *model, const char *folder)
{
    sw_comm *comm = sw_model_comm(model);
    if (sw_comm_rank(comm) != 0) return sw_comm_agree(comm, SW_OK);
    return sw_comm_agree(comm, sw_publish_folder(folder, write_folder, &(contents){source, model}));
}
