/* Holds an adapter against an architecture, and divides the parameters between it and its base. */
#include <string.h>

#include "base/json.h"
#include "base/memory.h"
#include "hub/companions.h"
#include "train/saving/output.h"
#include "train/source/added_tokens.h"

static sw_status out_of_memory(void)
{
    return SW_FAIL(SW_ERR_MEMORY, "out of memory");
}

static bool has_name(const json_t *names, const char *name, size_t size)
{
    for (size_t i = 0; i < json_array_size(names); i++) {
        const json_t *own = json_array_get(names, i);
        if (json_string_length(own) == size && memcmp(json_string_value(own), name, size) == 0)
            return true;
    }
    return false;
}

/* The name of a matrix on which the targets and the adapter's file disagree, or NULL. */
static const char *find_disagreement(const sw_source *source, const json_t *targets,
                                     bool may_be_spared)
{
    const sw_arch *arch = source->arch;
    const sw_layout *layout = sw_arch_layout(arch);
    bool means_all = has_name(targets, SW_LORA_ALL_LINEAR, strlen(SW_LORA_ALL_LINEAR));
    for (int param = 0; param < sw_layout_param_count(layout); param++) {
        const sw_param_info *info = sw_layout_param(layout, param);
        if (info->ndim != 2 || sw_arch_is_adapter(arch, param)) continue;
        bool is_adapted = sw_arch_adapted_layer(arch, param) != NULL;
        bool is_target =
            sw_peft_names_module(targets, info->name, false) ||
            (means_all && (is_adapted || sw_arch_param_role(arch, param) == SW_ROLE_HIDDEN_MATRIX));
        /* Outside the blocks, PEFT may have had another head or none. */
        bool is_spared =
            may_be_spared || info->unit == SW_ROOT_UNIT ||
            sw_peft_names_module(source->adapter.config.saved_modules, info->name, true);
        if (is_adapted ? !is_target : is_target && !is_spared) return info->name;
    }
    return NULL;
}

static sw_status check_targets(const sw_source *source, const sw_paths *flag)
{
    const sw_source_adapter *adapter = &source->adapter;
    const sw_peft_config *config = &adapter->config;
    const char *name = config->targets
                           ? find_disagreement(source, config->targets, config->spares_some_targets)
                           : NULL;
    if (name)
        return SW_FAIL(SW_ERR_INPUT,
                       "%s: \"target_modules\" in " SW_ADAPTER_CONFIG_FILE
                       " and the tensors in " SW_ADAPTER_WEIGHTS_FILE " disagree about %s",
                       adapter->folder.text, name);
    if (flag->count == 0) return SW_OK;
    json_t *asked = json_array();
    int failed = 0;
    for (size_t i = 0; i < flag->count; i++)
        failed |= json_array_append_new(asked, json_string_nocheck(flag->items[i]));
    name = find_disagreement(source, asked, false);
    json_decref(asked);
    if (failed) return out_of_memory();
    if (!name) return SW_OK;
    return SW_FAIL(SW_ERR_ARGUMENT,
                   "--lora-targets contradicts the adapter in %s about %s; leave the flag out, or "
                   "give a merged model to start a new adapter",
                   adapter->folder.text, name);
}

static sw_status check_ties(const sw_source *source)
{
    const sw_source_adapter *adapter = &source->adapter;
    const char *name = NULL, *param_name = NULL;
    SW_TRY(sw_stored_find_untied(&adapter->weights, source->arch, &name, &param_name));
    for (int param = 0; param < sw_layout_param_count(sw_arch_layout(source->arch)); param++) {
        sw_spellings spellings;
        sw_arch_param_spellings(source->arch, param, &spellings);
        const json_t *saved = adapter->config.saved_modules;
        if (spellings.tied_name && (sw_peft_names_module(saved, spellings.names[0], true) ||
                                    sw_peft_names_module(saved, spellings.tied_name, true)))
            name = spellings.tied_name;
    }
    if (!name) return SW_OK;
    return SW_FAIL(SW_ERR_UNSUPPORTED,
                   "%s: the adapter parts %s from the tensor that it is tied to, which is "
                   "implemented only with lm_head in \"modules_to_save\"; " SW_MERGE_ADVICE,
                   adapter->folder.text, name);
}

static sw_status check_files(const sw_source *source, const sw_settings *settings)
{
    const sw_source_adapter *adapter = &source->adapter;
    sw_names unused = {0};
    SW_TRY(sw_stored_find_unused(&adapter->weights, source->arch, false, &unused));
    if (unused.count > 0)
        return SW_FAIL(SW_ERR_UNSUPPORTED,
                       "%s/" SW_ADAPTER_WEIGHTS_FILE
                       " has tensors that this %s model has no place for: %s; give the --task that "
                       "it is for, or " SW_MERGE_ADVICE,
                       adapter->folder.text, sw_task_names[sw_arch_get_facts(source->arch)->head],
                       unused.text);
    SW_TRY(check_targets(source, &settings->lora_targets));
    return check_ties(source);
}

static sw_status add_saved_module(json_t *saved, const json_t *usual, const char *tensor)
{
    if (sw_peft_names_module(saved, tensor, true)) return SW_OK;
    size_t size = strcspn(tensor, ".");
    if (!has_name(usual, tensor, size)) size = (size_t)(strrchr(tensor, '.') - tensor);
    return json_array_append_new(saved, json_stringn(tensor, size)) ? out_of_memory() : SW_OK;
}

/* Whether PEFT can train the parameter's module whole, and so saves it again: it must have no
 * adapter, and a language model's head is tied. */
static bool can_be_saved_module(const sw_source *source, const char *tensor)
{
    const sw_layout *layout = sw_arch_layout(source->arch);
    size_t size = (size_t)(strrchr(tensor, '.') + 1 - tensor);
    for (int param = 0; param < sw_layout_param_count(layout); param++)
        if (sw_arch_is_adapter(source->arch, param) &&
            strncmp(sw_layout_param(layout, param)->name, tensor, size) == 0)
            return false;
    return source->task->has_named_labels;
}

/* `base` is NULL if its weights can't be looked at. */
static sw_status place_param(sw_source *source, const sw_stored *base, const json_t *usual,
                             int param)
{
    sw_source_adapter *adapter = &source->adapter;
    const sw_param_info *info = sw_layout_param(sw_arch_layout(source->arch), param);
    sw_spellings spellings;
    sw_arch_param_spellings(source->arch, param, &spellings);
    const sw_stored_tensor *own = sw_stored_find(&adapter->weights, &spellings);
    bool is_factor = sw_arch_is_adapter(source->arch, param);
    bool is_module = !is_factor && !info->frozen;
    if (!is_factor && adapter->folder.text[0])
        is_module = sw_peft_names_module(adapter->config.saved_modules, info->name, true) ||
                    (is_module && sw_peft_names_module(usual, info->name, true));
    bool is_in_new_head = !is_factor && (source->awaits_labels || source->has_new_labels) &&
                          sw_arch_param_is_in_head(source->arch, param);
    if (adapter->folder.text[0] && !own && (is_factor || is_module) && !is_in_new_head)
        return SW_FAIL(SW_ERR_INPUT, "%s/" SW_ADAPTER_WEIGHTS_FILE " lacks %s",
                       adapter->folder.text, info->name);
    if (is_module) SW_TRY(add_saved_module(adapter->saved_modules, usual, info->name));

    /* Values that come from no file would be of no use untrained. */
    const sw_stored_tensor *stored = own || !base ? own : sw_stored_find(base, &spellings);
    bool is_new = stored ? sw_source_outgrows(source, param, stored) : base && spellings.optional;
    if (is_new && !stored && can_be_saved_module(source, info->name))
        SW_TRY(add_saved_module(adapter->saved_modules, usual, info->name));
    bool is_trained = is_factor || is_module || is_new;
    adapter->holds[param] = is_trained || own;
    return sw_arch_set_frozen(source->arch, param, !is_trained);
}

static sw_status place_params(sw_source *source)
{
    sw_source_adapter *adapter = &source->adapter;
    int count = sw_layout_param_count(sw_arch_layout(source->arch));
    sw_free(adapter->holds);
    json_decref(adapter->saved_modules);
    adapter->holds = sw_calloc((size_t)count, sizeof *adapter->holds);
    adapter->saved_modules = json_array();
    json_t *usual = json_pack("[sss]", SW_LORA_CLASSIFIER_MODULES);
    sw_status status = adapter->holds && adapter->saved_modules && usual ? SW_OK : out_of_memory();
    /* A plan needs no weights, and the other commands report damage when they load them. */
    sw_stored base;
    sw_status opened = sw_stored_open(source->folder.text, &source->headers, &base);
    if (opened == SW_ERR_MEMORY) status = opened;
    for (int param = 0; status == SW_OK && param < count; param++)
        status = place_param(source, opened == SW_OK ? &base : NULL, usual, param);
    sw_stored_close(&base);
    json_decref(usual);
    return status;
}

/* The saved adapter names its base, which must stay a plain model. */
static sw_status check_base_lasts(const sw_source *source, const char *out)
{
    if (sw_adapter_in_folder(source->folder.text))
        return SW_FAIL(
            SW_ERR_INPUT,
            "%s holds both an adapter and its base; to train on, move the adapter's files "
            "to a folder of their own",
            source->folder.text);
    for (const char *const *name = sw_output_models; *name; name++) {
        sw_path folder;
        SW_TRY(sw_path_format(&folder, "%s/%s", out, *name));
        if (sw_path_lies_within(source->folder.text, folder.text))
            return SW_FAIL(SW_ERR_ARGUMENT,
                           "the run would replace %s, which its adapter needs as its base; choose "
                           "another --out",
                           source->folder.text);
    }
    return SW_OK;
}

sw_status sw_adapter_fit(sw_source *source, const sw_settings *settings)
{
    if (!source->adapter.lora.rank) return SW_OK;
    if (settings->out) SW_TRY(check_base_lasts(source, settings->out));
    if (source->adapter.folder.text[0]) SW_TRY(check_files(source, settings));
    return place_params(source);
}
