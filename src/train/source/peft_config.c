#include "train/source/peft_config.h"

#include <math.h>
#include <string.h>

#include "base/json.h"
#include "base/numbers.h"
#include "hub/companions.h"

/* By sw_head_kind. PEFT has no task for masked tokens. */
static const struct {
    const char *type, *class_name;
} tasks[SW_HEAD_KIND_COUNT] = {
    [SW_HEAD_NEXT_TOKEN] = {"CAUSAL_LM", "PeftModelForCausalLM"},
    [SW_HEAD_SEQUENCE] = {"SEQ_CLS", "PeftModelForSequenceClassification"},
    [SW_HEAD_TOKEN] = {"TOKEN_CLS", "PeftModelForTokenClassification"}};

static bool is_among(const char *text, const char *const *list)
{
    while (text && *list && strcmp(text, *list) != 0) list++;
    return text && *list;
}

static bool is_unset(const json_t *value)
{
    return !value || json_is_null(value) || json_is_false(value) ||
           (json_is_array(value) && json_array_size(value) == 0) ||
           (json_is_object(value) && json_object_size(value) == 0);
}

static bool is_implemented(const char *key, const json_t *value)
{
    /* clang-format off */
    static const char *const read[] = {
        "r", "lora_alpha", "lora_dropout", "use_rslora", "base_model_name_or_path", "revision",
        "auto_mapping", "target_modules", "exclude_modules", "layers_to_transform",
        "layers_pattern", "modules_to_save", NULL};
    /* The layers tell fan_in_fan_out. The last ones only tune an option that is looked at itself. */
    static const char *const harmless[] = {
        "peft_version", "inference_mode", "runtime_config", "fan_in_fan_out", "megatron_core",
        "qalora_group_size", "loftq_config", "eva_config", "corda_config", "astra_config",
        "lora_ga_config", NULL};
    /* clang-format on */
    /* The others change the base's weights, or how the adapter computes. */
    static const char *const starts[] = {"gaussian", "eva", "orthogonal", NULL};
    const char *text = json_string_value(value);
    if (is_unset(value) || is_among(key, read) || is_among(key, harmless)) return true;
    if (strcmp(key, "init_lora_weights") == 0) return json_is_true(value) || is_among(text, starts);
    if (!text) return false;
    if (strcmp(key, "peft_type") == 0) return strcmp(text, "LORA") == 0;
    if (strcmp(key, "bias") == 0) return strcmp(text, "none") == 0;
    if (strcmp(key, "task_type") != 0) return false;
    for (int head = 0; head < SW_HEAD_KIND_COUNT; head++)
        if (tasks[head].type && strcmp(text, tasks[head].type) == 0) return true;
    return strcmp(text, "FEATURE_EXTRACTION") == 0;
}

static sw_status check_option(const char *path, const char *key, const json_t *value)
{
    if (is_implemented(key, value)) return SW_OK;
    sw_buffer text = {0};
    sw_status status = sw_json_dump(value, JSON_ENCODE_ANY | JSON_ENSURE_ASCII, &text);
    if (status == SW_OK)
        status = SW_FAIL(SW_ERR_UNSUPPORTED,
                         "%s: \"%s\" is %.80s, which is not implemented; " SW_MERGE_ADVICE, path,
                         key, text.data);
    sw_buffer_free(&text);
    return status;
}

static sw_status read_numbers(const json_t *json, const char *path, sw_lora *lora)
{
    *lora = (sw_lora){.rank = 8, .alpha = 8};
    SW_TRY(sw_json_get_int(json, "r", path, 1, SW_LORA_MAX_RANK, &lora->rank));
    SW_TRY(sw_json_get_number(json, "lora_alpha", path, &lora->alpha));
    SW_TRY(sw_json_get_number(json, "lora_dropout", path, &lora->dropout));
    if (!(lora->alpha > 0 && isfinite((float)lora->alpha)))
        return SW_FAIL(SW_ERR_INPUT, "%s: \"lora_alpha\" must be above 0, and fit fp32", path);
    if (!(lora->dropout >= 0 && lora->dropout < 1))
        return SW_FAIL(SW_ERR_INPUT, "%s: \"lora_dropout\" must be from 0 to below 1", path);
    return sw_json_get_bool(json, "use_rslora", path, &lora->uses_rslora);
}

static sw_status read_names(const json_t *json, const char *key, const char *path, json_t **out)
{
    SW_TRY(sw_json_get_array(json, key, path, out));
    for (size_t i = 0; i < json_array_size(*out); i++)
        if (!json_is_string(json_array_get(*out, i)))
            return SW_FAIL(SW_ERR_INPUT, "%s: \"%s\" must be a list of names", path, key);
    return SW_OK;
}

static sw_status read_task(const char *path, sw_peft_config *config)
{
    const char *type = json_string_value(json_object_get(config->json, "task_type"));
    config->head = SW_HEAD_FROM_CONFIG;
    for (int head = 0; type && head < SW_HEAD_KIND_COUNT; head++) {
        if (!tasks[head].type || strcmp(type, tasks[head].type) != 0) continue;
        config->head = head;
        config->class_name = tasks[head].class_name;
        return SW_OK;
    }
    json_t *mapping = NULL;
    SW_TRY(sw_json_get_object(config->json, "auto_mapping", path, &mapping));
    return sw_json_get_string(mapping, "base_model_class", path, &config->class_name);
}

sw_status sw_peft_config_parse(json_t *json, const char *path, sw_peft_config *config)
{
    *config = (sw_peft_config){.json = json};
    SW_TRY(sw_json_require(json, "peft_type", path));
    SW_TRY(check_option(path, "peft_type", json_object_get(json, "peft_type")));
    const char *key;
    json_t *value;
    json_object_foreach (json, key, value) SW_TRY(check_option(path, key, value));

    SW_TRY(read_numbers(json, path, &config->lora));
    SW_TRY(sw_json_get_string(json, "base_model_name_or_path", path, &config->base));
    SW_TRY(sw_json_get_string(json, "revision", path, &config->revision));
    if (!json_is_string(json_object_get(json, "target_modules")))
        SW_TRY(read_names(json, "target_modules", path, &config->targets));
    config->spares_some_targets = !is_unset(json_object_get(json, "exclude_modules")) ||
                                  !is_unset(json_object_get(json, "layers_to_transform"));
    SW_TRY(read_names(json, "modules_to_save", path, &config->saved_modules));
    return read_task(path, config);
}

sw_status sw_peft_config_read(const char *folder, sw_peft_config *config)
{
    sw_path path;
    *config = (sw_peft_config){0};
    SW_TRY(sw_path_format(&path, "%s/" SW_ADAPTER_CONFIG_FILE, folder));
    SW_TRY(sw_json_read(path.text, &config->json));
    return sw_peft_config_parse(config->json, path.text, config);
}

sw_status sw_peft_config_check(const char *folder)
{
    sw_peft_config config;
    sw_status status = sw_peft_config_read(folder, &config);
    json_decref(config.json);
    return status;
}

/* Of the name of the module around the first `length` bytes of `name`, or 0. */
static size_t outer_length(const char *name, size_t length)
{
    while (length > 0 && name[--length] != '.') {
    }
    return length;
}

bool sw_peft_names_module(const json_t *names, const char *tensor, bool or_outer)
{
    for (size_t length = strlen(tensor); (length = outer_length(tensor, length)) > 0;) {
        for (size_t i = 0; i < json_array_size(names); i++) {
            const json_t *name = json_array_get(names, i);
            if (sw_lora_has_ending(tensor, length, json_string_value(name),
                                   json_string_length(name)))
                return true;
        }
        if (!or_outer) break;
    }
    return false;
}

/* Whether PEFT would take the ending to mean a module that has no adapter. */
static bool selects_others(const sw_arch *arch, const char *ending, size_t size)
{
    const sw_layout *layout = sw_arch_layout(arch);
    for (int param = 0; param < sw_layout_param_count(layout); param++) {
        const char *name = sw_layout_param(layout, param)->name;
        size_t length = outer_length(name, strlen(name));
        bool is_plain = !sw_arch_adapted_layer(arch, param) && !strcmp(name + length, ".weight");
        if (is_plain && sw_lora_has_ending(name, length, ending, size)) return true;
        while ((length = outer_length(name, length)) > 0)
            if (!sw_arch_is_adapter(arch, param) && sw_lora_has_ending(name, length, ending, size))
                return true;
    }
    return false;
}

json_t *sw_peft_targets(const sw_arch *arch)
{
    const sw_layout *layout = sw_arch_layout(arch);
    json_t *targets = json_array();
    for (int param = 0; param < sw_layout_param_count(layout); param++) {
        const char *name = sw_layout_param(layout, param)->name;
        if (!sw_arch_is_adapted(arch, param) || sw_peft_names_module(targets, name, false))
            continue;
        size_t end = outer_length(name, strlen(name)), dot = outer_length(name, end);
        while (dot > 0 && selects_others(arch, name + dot + 1, end - dot - 1))
            dot = outer_length(name, dot);
        size_t start = dot > 0 ? dot + 1 : 0;
        if (json_array_append_new(targets, json_stringn(name + start, end - start)) == 0) continue;
        json_decref(targets);
        return NULL;
    }
    return targets;
}

static bool has_inputs_first(const sw_arch *arch)
{
    for (int param = 0; param < sw_layout_param_count(sw_arch_layout(arch)); param++)
        if (sw_arch_is_adapted(arch, param) && sw_arch_adapted_layer(arch, param)->inputs_first)
            return true;
    return false;
}

sw_status sw_peft_config_make(const sw_arch *arch, const char *base, json_t *saved_modules,
                              json_t **out)
{
    const sw_lora *lora = sw_arch_lora(arch);
    const char *type = tasks[sw_arch_get_facts(arch)->head].type;
    const char *at = base[0] == '/' ? NULL : strchr(base, '@');
    json_t *class_name = json_array_get(json_object_get(sw_arch_config(arch), "architectures"), 0);
    json_t *mapping = type || !class_name ? json_null()
                                          : json_pack("{sO ss}", "base_model_class", class_name,
                                                      "parent_library", "transformers");
    bool is_whole = lora->alpha == floor(lora->alpha) && lora->alpha <= INT32_MAX;
    /* clang-format off */
    *out = json_pack("{ss ss? so ss% ss? sI so sf so sO? sb sb ss sb}",
        "peft_type", "LORA",
        "task_type", type,
        "auto_mapping", mapping,
        "base_model_name_or_path", base, at ? (size_t)(at - base) : strlen(base),
        "revision", at ? at + 1 : NULL,
        "r", (json_int_t)lora->rank,
        "lora_alpha", is_whole ? json_integer((json_int_t)lora->alpha) : json_real(lora->alpha),
        "lora_dropout", lora->dropout,
        "target_modules", sw_peft_targets(arch),
        "modules_to_save", json_array_size(saved_modules) ? saved_modules : NULL,
        "fan_in_fan_out", has_inputs_first(arch),
        "use_rslora", lora->uses_rslora,
        "bias", "none",
        "inference_mode", true);
    /* clang-format on */
    if (*out) return SW_OK;
    return SW_FAIL(
        SW_ERR_INPUT,
        "cannot name %s in " SW_ADAPTER_CONFIG_FILE ": it is not UTF-8, or memory ran out", base);
}
