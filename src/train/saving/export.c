#include "train/saving/export.h"

#include <stdio.h>
#include <string.h>

#include "base/json.h"
#include "checkpoint/series.h"
#include "hub/companions.h"
#include "train/saving/weight_files.h"
#include "train/source/end_token.h"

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

static sw_status write_file(void *folder, const char *name, const sw_buffer *file)
{
    return sw_export_file(folder, name, file->data, file->size);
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
                          bool is_shared)
{
    sw_comm *comm = sw_model_comm(model);
    bool leads = sw_comm_rank(comm) == 0;
    sw_path partial;
    SW_TRY(sw_comm_agree(comm, sw_path_format(&partial, "%s" SW_PARTIAL_SUFFIX, folder)));
    sw_status status = leads ? sw_export_begin(partial.text) : SW_OK;
    if (leads && status == SW_OK) status = visit_files(source, write_file, partial.text);
    status = sw_comm_agree(comm, status);
    if (status == SW_OK)
        status = sw_weight_files_write(model, &source->carried, partial.text, is_shared);
    return sw_comm_agree(comm, leads ? sw_export_end(partial.text, folder, status) : status);
}
