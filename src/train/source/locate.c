#include "train/source/locate.h"

#include <string.h>
#include <xxhash.h>

#include "base/memory.h"
#include "checkpoint/manifest.h"
#include "checkpoint/series.h"
#include "hub/companions.h"
#include "train/job/lead.h"
#include "train/saving/output.h"
#include "train/source/source.h"

static sw_status advise_export(const char *model, const char *what, const char *operand)
{
    return SW_FAIL(SW_ERR_INPUT,
                   "--model %s %s; 'shardwright export %s --out DIR' makes a model folder, and "
                   "--resume goes on with a run",
                   model, what, operand);
}

static bool holds_checkpoints(const char *folder)
{
    sw_series series = {0};
    bool found = sw_series_list(folder, &series) == SW_OK && series.count > 0;
    sw_series_free(&series);
    return found;
}

static bool is_run_with_checkpoints(const char *folder)
{
    sw_path inside;
    return sw_path_format(&inside, "%s/" SW_OUTPUT_CHECKPOINTS, folder) == SW_OK &&
           holds_checkpoints(inside.text);
}

/* What `train` writes is easily taken for a model. A checkpoint's config and tokenizer do serve. */
static sw_status refuse_other_output(const char *model, bool needs_weights)
{
    bool has_config = sw_dir_has(model, "config.json");
    if (sw_dir_has(model, SW_MANIFEST_FILE) && !sw_safetensors_in_folder(model) &&
        (needs_weights || !has_config)) {
        sw_checkpoint *checkpoint;
        sw_status status = sw_checkpoint_open(model, &checkpoint);
        sw_checkpoint_close(checkpoint);
        if (status == SW_ERR_MEMORY) return status;
        if (status == SW_OK) return advise_export(model, "is a checkpoint", model);
    }
    if (has_config || sw_tokenizer_in_folder(model)) return SW_OK;
    if (sw_dir_has(model, SW_OUTPUT_MODEL "/config.json"))
        return SW_FAIL(SW_ERR_INPUT,
                       "--model %s is a run's folder; its model is %s%s" SW_OUTPUT_MODEL, model,
                       model, model[strlen(model) - 1] == '/' ? "" : "/");
    if (is_run_with_checkpoints(model))
        return advise_export(model, "is a run that has saved only checkpoints", model);
    if (holds_checkpoints(model)) return advise_export(model, "is a folder of checkpoints", model);
    return SW_OK;
}

/* RUN/model has the form of a hub name too. */
static sw_status refuse_unsaved_model(const char *model)
{
    sw_path run;
    const char *name = sw_path_name(model);
    const char *const *saved = sw_output_models;
    while (*saved && strcmp(name, *saved) != 0) saved++;
    if (!*saved) return SW_OK;
    SW_TRY(sw_path_parent(model, &run));
    if (!is_run_with_checkpoints(run.text)) return SW_OK;
    return advise_export(model, "has not been saved by its run", run.text);
}

static sw_status locate(const char *model, const sw_hub_options *options, sw_path *folder)
{
    folder->text[0] = '\0';
    if (sw_names_preset(model)) return SW_OK;
    if (sw_path_is_dir(model)) {
        SW_TRY(refuse_other_output(model, !options->skip_weights));
        return sw_path_format(folder, "%s", model);
    }
    if (sw_path_exists(model))
        return SW_FAIL(SW_ERR_INPUT, "--model %s is a file; give the folder that holds config.json",
                       model);
    SW_TRY(refuse_unsaved_model(model));
    if (!sw_hub_is_name(model)) return SW_FAIL(SW_ERR_INPUT, "--model %s: no such folder", model);

    char *snapshot = NULL;
    sw_hub_options checked = *options;
    checked.check = sw_source_check;
    sw_status status = sw_hub_resolve(model, &checked, &snapshot);
    if (status == SW_ERR_UNSUPPORTED) return status;
    if (status != SW_OK)
        return SW_FAIL_WITHIN(status,
                              "--model is not a folder, bert-tiny or mlp, so the hub was asked");
    status = sw_path_format(folder, "%s", snapshot);
    sw_free(snapshot);
    return status;
}

static sw_status locate_base(const char *name, const sw_hub_options *options, sw_path *folder)
{
    if (sw_path_is_dir(name)) return sw_path_format(folder, "%s", name);
    if (!sw_hub_is_name(name)) return SW_FAIL(SW_ERR_INPUT, "there is no such folder");
    char *snapshot = NULL;
    sw_hub_options checked = *options;
    checked.check = sw_source_check;
    checked.check_context = NULL; /* the adapter decides the task */
    sw_status status = sw_hub_resolve(name, &checked, &snapshot);
    if (status == SW_OK) status = sw_path_format(folder, "%s", snapshot);
    sw_free(snapshot);
    return status;
}

/* An adapter that names no base may lie beside it. */
static sw_status read_base_name(const char *adapter, sw_path *name)
{
    sw_peft_config config;
    sw_status status = sw_peft_config_read(adapter, &config);
    const char *base = config.base && config.base[0] ? config.base : NULL;
    if (status == SW_OK && !base && !sw_dir_has(adapter, "config.json"))
        status = SW_FAIL(SW_ERR_INPUT,
                         "the adapter in %s names no base model; set \"base_model_name_or_path\" "
                         "in its " SW_ADAPTER_CONFIG_FILE,
                         adapter);
    if (status == SW_OK && base && config.revision && !sw_path_is_dir(base))
        status = sw_path_format(name, "%s@%s", base, config.revision);
    else if (status == SW_OK)
        status = sw_path_format(name, "%s", base ? base : adapter);
    json_decref(config.json);
    return status;
}

sw_status sw_locate_base(const char *adapter, const sw_hub_options *options, sw_path *name,
                         sw_path *folder)
{
    SW_TRY(read_base_name(adapter, name));
    sw_status status = locate_base(name->text, options, folder);
    if (status == SW_OK && sw_adapter_in_folder(folder->text) &&
        !(sw_path_is_same(adapter, folder->text) && sw_safetensors_in_folder(adapter)))
        status = SW_FAIL(SW_ERR_UNSUPPORTED, "that is an adapter too");
    if (status == SW_OK) return SW_OK;
    return SW_FAIL_WITHIN(status,
                          "the adapter in %s needs the base %s, which \"base_model_name_or_path\" "
                          "in its " SW_ADAPTER_CONFIG_FILE " names",
                          adapter, name->text);
}

sw_status sw_locate_model(const char *model, const sw_hub_options *options, sw_path *folder)
{
    SW_TRY(locate(model, options, folder));
    if (options->skip_weights || !folder->text[0] || !sw_adapter_in_folder(folder->text))
        return SW_OK;
    sw_path name, base;
    return sw_locate_base(folder->text, options, &name, &base);
}

typedef struct search {
    const char *model;
    sw_hub_options options;
    sw_path *folder;
} search;

static sw_status locate_for_host(void *context, const sw_observer *observer)
{
    search *wanted = context;
    wanted->options.observer = *observer;
    return sw_locate_model(wanted->model, &wanted->options, wanted->folder);
}

sw_status sw_locate_model_together(sw_comm *comm, const char *model, const sw_hub_options *options,
                                   sw_path *folder)
{
    SW_TRY(sw_lead(comm, locate_for_host, &(search){model, *options, folder}, &options->observer));

    sw_status status = SW_OK;
    struct {
        uint64_t model_digest;
        sw_path folder;
    } mine = {XXH3_64bits(model, strlen(model)), *folder}, first = mine;
    SW_TRY(sw_comm_broadcast(comm, &first, sizeof first, 0));
    /* One hub name means one snapshot, even if the hub has moved on between two hosts' questions.
     */
    bool is_same_name = first.model_digest == mine.model_digest && !sw_path_exists(model);
    if (is_same_name && sw_path_is_dir(first.folder.text))
        *folder = first.folder;
    else if (sw_comm_local_rank(comm) != 0)
        status = sw_locate_model(model, options, folder);
    return sw_comm_agree(comm, status);
}
