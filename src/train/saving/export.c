#include "train/saving/export.h"

#include <stdio.h>
#include <string.h>

#include "base/json.h"
#include "checkpoint/series.h"
#include "hub/companions.h"
#include "train/saving/base_record.h"
#include "train/saving/output.h"
#include "train/saving/saver.h"
#include "train/saving/weight_files.h"
#include "train/source/end_token.h"

static sw_status visit_json(const char *name, const json_t *value, sw_tokenizer_file_fn visit,
                            void *context)
{
    sw_buffer text = {0};
    sw_status status = sw_json_dump_file(value, &text);
    if (status == SW_OK) status = visit(context, name, &text);
    sw_buffer_free(&text);
    return status;
}

/* Whether transformers' generate() would run past the end token under this config. */
static bool lacks_end_token(const sw_source *source, const json_t *config)
{
    return source->task->head == SW_HEAD_NEXT_TOKEN && source->end_id != SW_NO_TOKEN &&
           source->end_id < sw_arch_get_facts(source->arch)->vocab_size &&
           !sw_end_token_is_listed(config, source->end_id);
}

static sw_status name_end_token(const sw_source *source, json_t *config)
{
    if (!lacks_end_token(source, config)) return SW_OK;
    if (json_is_array(json_object_get(config, SW_END_TOKEN_KEY)))
        return sw_end_token_add(config, source->tokenizer, source->end_id);
    if (json_object_set_new(config, SW_END_TOKEN_KEY, json_integer(source->end_id)) == 0)
        return SW_OK;
    return SW_FAIL(SW_ERR_MEMORY, "out of memory");
}

static sw_status visit_config(const sw_source *source, sw_dtype dtype, sw_tokenizer_file_fn visit,
                              void *context)
{
    json_t *config = json_deep_copy(sw_arch_config(source->arch));
    sw_status status = sw_set_config_dtype(config, dtype) ? name_end_token(source, config)
                                                          : SW_FAIL(SW_ERR_MEMORY, "out of memory");
    if (status == SW_OK) status = visit_json(SW_CONFIG_FILE, config, visit, context);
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

/* What a model and its adapter both have. */
static sw_status visit_common(const sw_source *source, sw_tokenizer_file_fn visit, void *context)
{
    if (source->tokenizer) SW_TRY(sw_tokenizer_visit_files(source->tokenizer, visit, context));
    for (size_t i = 0; i < source->carried.file_count; i++)
        SW_TRY(visit_carried(source, &source->carried.files[i], visit, context));
    return SW_OK;
}

/* All but the weights. */
static sw_status visit_files(const sw_source *source, sw_dtype dtype, sw_tokenizer_file_fn visit,
                             void *context)
{
    SW_TRY(visit_config(source, dtype, visit, context));
    return visit_common(source, visit, context);
}

/* transformers would take a folder with a config.json for the base, so this has another name. */
static sw_status visit_head_config(const sw_arch *arch, sw_tokenizer_file_fn visit, void *context)
{
    json_t *head = json_object();
    int failed = 0;
    for (const char *const *key = sw_adapter_head_keys; *key; key++) {
        json_t *value = sw_json_member(sw_arch_config(arch), *key);
        if (value) failed |= json_object_set(head, *key, value);
    }
    sw_status status = visit_json(SW_ADAPTER_HEAD_FILE, failed ? NULL : head, visit, context);
    json_decref(head);
    return status;
}

static sw_status visit_adapter_configs(const sw_source *source, sw_tokenizer_file_fn visit,
                                       void *context)
{
    const sw_source_adapter *adapter = &source->adapter;
    json_t *config;
    sw_status status =
        sw_peft_config_make(source->arch, adapter->base_name.text, adapter->saved_modules, &config);
    if (status == SW_OK) status = visit_json(SW_ADAPTER_CONFIG_FILE, config, visit, context);
    json_decref(config);
    if (status != SW_OK || !source->labels) return status;
    return visit_head_config(source->arch, visit, context);
}

static sw_status set_file(void *state, const char *name, const sw_buffer *file)
{
    return sw_state_set_file(state, name, file->data, file->size);
}

static sw_status set_adapter_file(void *state, const char *name, const sw_buffer *file)
{
    sw_path flat;
    SW_TRY(sw_carried_name(SW_OUTPUT_ADAPTER, name, &flat));
    return set_file(state, flat.text, file);
}

sw_status sw_export_prepare_unloaded(const sw_source *source, sw_state *state)
{
    for (size_t i = 0; i < source->carried.tensor_count; i++) {
        const sw_carried_tensor *tensor = &source->carried.tensors[i];
        SW_TRY(sw_state_add_tensor(state, SW_PART_CARRIED, tensor->name, "F32", tensor->ndim,
                                   tensor->shape, tensor->values));
    }
    if (source->adapter.holds) SW_TRY(visit_adapter_configs(source, set_adapter_file, state));
    return visit_files(source, SW_F32, set_file, state);
}

sw_status sw_export_prepare(const sw_source *source, sw_state *state)
{
    SW_TRY(sw_export_prepare_unloaded(source, state));
    if (!source->adapter.holds) return SW_OK;
    json_t *base;
    sw_status status = sw_base_record_make(source, &base);
    if (status == SW_OK) status = visit_json(SW_BASE_FILE, base, set_file, state);
    json_decref(base);
    return status;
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

static sw_status write_file(void *folder, const char *name, const sw_buffer *file)
{
    return sw_export_file(folder, name, file->data, file->size);
}

sw_status sw_export_config(const char *folder, const char *text, size_t size, sw_dtype dtype)
{
    if (dtype == SW_F32) return sw_export_file(folder, SW_CONFIG_FILE, text, size);
    json_t *config;
    SW_TRY(sw_json_parse(text, size, SW_CONFIG_FILE, &config));
    sw_status status = sw_set_config_dtype(config, dtype)
                           ? visit_json(SW_CONFIG_FILE, config, write_file, (void *)folder)
                           : SW_FAIL(SW_ERR_MEMORY, "out of memory");
    json_decref(config);
    return status;
}

sw_status sw_export_begin(const char *partial)
{
    SW_TRY(sw_path_remove(partial)); /* left by a run that was killed here */
    return sw_dir_create(partial);
}

sw_status sw_export_end(const char *partial, const char *folder, sw_status status)
{
    if (status == SW_OK) return sw_dir_replace(partial, folder);
    char message[SW_ERROR_CAPACITY];
    snprintf(message, sizeof message, "%s", sw_last_error());
    (void)sw_path_remove(partial);
    return sw_set_error(status, message);
}

sw_status sw_export_model(const sw_source *source, sw_model *model, const char *folder,
                          sw_dtype dtype, bool is_shared)
{
    sw_comm *comm = sw_model_comm(model);
    bool leads = sw_comm_rank(comm) == 0;
    sw_path partial;
    SW_TRY(sw_comm_agree(comm, sw_path_format(&partial, "%s" SW_PARTIAL_SUFFIX, folder)));
    sw_status status = leads ? sw_export_begin(partial.text) : SW_OK;
    if (leads && status == SW_OK) status = visit_files(source, dtype, write_file, partial.text);
    status = sw_comm_agree(comm, status);
    if (status == SW_OK)
        status = sw_weight_files_write(source, model, partial.text, dtype, is_shared);
    return sw_comm_agree(comm, leads ? sw_export_end(partial.text, folder, status) : status);
}

static sw_status write_adapter(const sw_source *source, sw_model *model, const char *folder,
                               sw_dtype dtype)
{
    sw_path partial;
    SW_TRY(sw_path_format(&partial, "%s" SW_PARTIAL_SUFFIX, folder));
    sw_status status = sw_export_begin(partial.text);
    if (status == SW_OK) status = visit_adapter_configs(source, write_file, partial.text);
    if (status == SW_OK) status = visit_common(source, write_file, partial.text);
    if (status == SW_OK) status = sw_adapter_file_write(source, model, partial.text, dtype);
    return sw_export_end(partial.text, folder, status);
}

sw_status sw_export_adapter(const sw_source *source, sw_model *model, const char *folder,
                            sw_dtype dtype, bool is_shared)
{
    (void)is_shared;
    sw_comm *comm = sw_model_comm(model);
    return sw_comm_agree(comm, sw_comm_rank(comm) == 0 ? write_adapter(source, model, folder, dtype)
                                                       : SW_OK);
}
