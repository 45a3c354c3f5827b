#include "train/source/adapter.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

#include "base/json.h"
#include "base/memory.h"
#include "base/numbers.h"
#include "hub/companions.h"
#include "train/source/locate.h"
#include "train/source/source.h"

#define A_ENDING ".lora_A.weight"

const char *const sw_adapter_head_keys[] = {"id2label",     "label2id",     "num_labels",
                                            "problem_type", "pad_token_id", NULL};

bool sw_adapter_in_folder(const char *folder)
{
    return sw_dir_has(folder, SW_ADAPTER_CONFIG_FILE) ||
           sw_dir_has(folder, SW_ADAPTER_WEIGHTS_FILE) ||
           sw_dir_has(folder, SW_ADAPTER_PICKLE_FILE);
}

static bool ends_with(const char *name, const char *ending)
{
    size_t length = strlen(name), size = strlen(ending);
    return length >= size && strcmp(name + length - size, ending) == 0;
}

/* The file says which layers have adapters, however the config selects them. */
static sw_status read_targets(sw_source_adapter *adapter)
{
    const char *name;
    json_t *place, *modules = adapter->modules = json_array();
    json_object_foreach (adapter->weights.places, name, place)
        if (ends_with(name, A_ENDING) &&
            json_array_append_new(modules, json_stringn(name, strlen(name) - strlen(A_ENDING))))
            return SW_FAIL(SW_ERR_MEMORY, "out of memory");
    size_t count = adapter->lora.target_count = json_array_size(modules);
    if (count == 0)
        return SW_FAIL(SW_ERR_UNSUPPORTED,
                       "%s/" SW_ADAPTER_WEIGHTS_FILE
                       " adapts no linear layer: no tensor's name ends in " A_ENDING,
                       adapter->folder.text);
    const char **targets = sw_calloc(count, sizeof *targets);
    if (!targets) return SW_ERR_MEMORY;
    for (size_t i = 0; i < count; i++) targets[i] = json_string_value(json_array_get(modules, i));
    adapter->lora.targets = targets;
    return SW_OK;
}

static sw_status check_flag(const sw_source_adapter *adapter, const char *flag, double given,
                            double own)
{
    if (given == SW_AUTO || given == own) return SW_OK;
    return SW_FAIL(SW_ERR_ARGUMENT,
                   "%s %g contradicts the adapter in %s, which has %g; leave the flag out, or give "
                   "a merged model to start a new adapter",
                   flag, given, adapter->folder.text, own);
}

static sw_status check_flags(const sw_source_adapter *adapter, const sw_settings *settings)
{
    const sw_lora *lora = &adapter->lora;
    int head = adapter->config.head;
    if (settings->task != SW_AUTO && head != SW_HEAD_FROM_CONFIG && settings->task != head)
        return SW_FAIL(SW_ERR_ARGUMENT,
                       "--task %s contradicts the adapter in %s, which is for %s; leave the flag "
                       "out, or give a merged model",
                       sw_task_names[settings->task], adapter->folder.text, sw_task_names[head]);
    if (settings->lora_rank)
        SW_TRY(check_flag(adapter, "--lora-rank", (double)settings->lora_rank, (double)lora->rank));
    SW_TRY(check_flag(adapter, "--lora-alpha", settings->lora_alpha, lora->alpha));
    return check_flag(adapter, "--lora-dropout", settings->lora_dropout, lora->dropout);
}

static sw_status open_weights(sw_source_adapter *adapter)
{
    const char *folder = adapter->folder.text;
    sw_path path;
    SW_TRY(sw_path_format(&path, "%s/" SW_ADAPTER_WEIGHTS_FILE, folder));
    if (!sw_path_exists(path.text))
        return SW_FAIL(SW_ERR_INPUT,
                       "the adapter in %s has no " SW_ADAPTER_WEIGHTS_FILE
                       "; load it with PEFT, and save_pretrained() writes one",
                       folder);
    SW_TRY(sw_stored_open_adapter(path.text, &adapter->weights));
    return read_targets(adapter);
}

static sw_status name_base(sw_source *source, const char *name)
{
    sw_path *out = &source->adapter.base_name;
    if (sw_path_is_dir(name) && realpath(name, out->text)) return SW_OK;
    return sw_path_format(out, "%s", name);
}

static sw_status open_files(sw_source *source, const sw_settings *settings,
                            const sw_observer *observer)
{
    sw_source_adapter *adapter = &source->adapter;
    const char *folder = adapter->folder.text;
    adapter->folder = source->folder;
    if (settings->from_scratch)
        return SW_FAIL(SW_ERR_ARGUMENT,
                       "--from-scratch has no use for the adapter in %s; give its base model",
                       folder);
    SW_TRY(sw_peft_config_read(folder, &adapter->config));
    adapter->lora = adapter->config.lora;
    SW_TRY(check_flags(adapter, settings));
    SW_TRY(open_weights(adapter));

    /* For a job that needs the base's weights, sw_locate_model() has fetched them. */
    sw_hub_options hub = {.skip_weights = true, .prefers_cache = true, .observer = *observer};
    sw_path name;
    SW_TRY(sw_locate_base(folder, &hub, &name, &source->folder));
    SW_TRY(name_base(source, name.text));
    if (sw_safetensors_in_folder(folder) && !sw_path_is_same(folder, source->folder.text))
        sw_observer_noticef(observer,
                            "warning: the adapter in %s goes on its base %s, as in PEFT, and the "
                            "weights beside it are not used",
                            folder, name.text);
    return SW_OK;
}

static sw_status refuse_stray_flags(const sw_settings *settings)
{
    const char *flag = settings->lora_alpha != SW_AUTO     ? "--lora-alpha"
                       : settings->lora_dropout != SW_AUTO ? "--lora-dropout"
                       : settings->lora_targets.count      ? "--lora-targets"
                                                           : NULL;
    if (!flag) return SW_OK;
    return SW_FAIL(SW_ERR_ARGUMENT, "%s needs --lora-rank, or an adapter as --model", flag);
}

static sw_status take_flags(sw_source *source, const sw_settings *settings)
{
    if (!settings->lora_rank) return refuse_stray_flags(settings);
    if (settings->from_scratch || !source->folder.text[0])
        return SW_FAIL(
            SW_ERR_ARGUMENT,
            "--lora-rank adapts a model's stored weights, and %s starts from random ones",
            settings->from_scratch ? "--from-scratch" : "a preset");
    source->adapter.lora =
        (sw_lora){.rank = settings->lora_rank,
                  .alpha = settings->lora_alpha == SW_AUTO ? 2 * (double)settings->lora_rank
                                                           : settings->lora_alpha,
                  .dropout = settings->lora_dropout == SW_AUTO ? 0 : settings->lora_dropout,
                  .targets = settings->lora_targets.items,
                  .target_count = settings->lora_targets.count};
    return name_base(source, settings->model);
}

sw_status sw_adapter_open(sw_source *source, const sw_settings *settings,
                          const sw_observer *observer)
{
    const char *folder = source->folder.text;
    bool is_adapter = folder[0] && sw_adapter_in_folder(folder) &&
                      !(settings->from_scratch && sw_dir_has(folder, "config.json"));
    return is_adapter ? open_files(source, settings, observer) : take_flags(source, settings);
}

/* Of the file's tensor that has one of the endings, or 0. */
static int64_t count_rows(const sw_source_adapter *adapter, const char *const *endings)
{
    const char *name;
    json_t *place;
    json_object_foreach (adapter->weights.places, name, place)
        for (const char *const *ending = endings; *ending; ending++)
            if (ends_with(name, *ending) && !strstr(name, "pre_classifier."))
                return sw_safetensors_at(adapter->weights.files, (size_t)json_integer_value(place))
                    ->shape[0];
    return 0;
}

static sw_status set(json_t *config, const char *key, json_t *value)
{
    return json_object_set_new(config, key, value) ? SW_FAIL(SW_ERR_MEMORY, "out of memory")
                                                   : SW_OK;
}

static void forget_labels(json_t *config)
{
    static const char *const keys[] = {"id2label", "label2id", "problem_type", "num_labels"};
    for (size_t i = 0; i < SW_COUNT_OF(keys); i++) json_object_del(config, keys[i]);
}

/* PEFT stores a classifier's head, but not what its outputs mean. */
static sw_status adjust_labels(const sw_source_adapter *adapter, json_t *config, int64_t count)
{
    const char *folder = adapter->folder.text;
    bool is_ours = sw_dir_has(folder, SW_ADAPTER_HEAD_FILE);
    sw_path path;
    json_t *head = NULL;
    SW_TRY(sw_path_format(&path, "%s/%s", folder, is_ours ? SW_ADAPTER_HEAD_FILE : "config.json"));
    if (sw_path_exists(path.text)) SW_TRY(sw_json_read(path.text, &head));
    sw_status status = SW_OK;
    if (head) forget_labels(config);
    for (const char *const *key = sw_adapter_head_keys; status == SW_OK && *key; key++)
        if (json_object_get(head, *key))
            status = set(config, *key, json_incref(json_object_get(head, *key)));
    json_decref(head);
    int64_t named_count = (int64_t)json_object_size(json_object_get(config, "id2label"));
    if (status != SW_OK || named_count == count) return status;
    if (is_ours && named_count > 0)
        return SW_FAIL(SW_ERR_INPUT, "%s names %" PRId64 " labels, but the head has %" PRId64,
                       path.text, named_count, count);
    if (!head || named_count > 0) forget_labels(config);
    return set(config, "num_labels", json_integer(count));
}

sw_status sw_adapter_adjust_config(sw_source *source, json_t *config)
{
    static const char *const heads[] = {"score.weight", "classifier.weight",
                                        "classifier.out_proj.weight", NULL};
    static const char *const embeddings[] = {"embed_tokens.weight", "wte.weight",
                                             "word_embeddings.weight", "tok_embeddings.weight",
                                             NULL};
    const sw_source_adapter *adapter = &source->adapter;
    const char *class_name = adapter->config.class_name;
    if (!adapter->folder.text[0]) return SW_OK;
    if (class_name) SW_TRY(set(config, "architectures", json_pack("[s]", class_name)));
    int64_t label_count = count_rows(adapter, heads), token_count = count_rows(adapter, embeddings);
    if (label_count > 0) SW_TRY(adjust_labels(adapter, config, label_count));
    if (token_count > 0) {
        source->is_resized =
            token_count != json_integer_value(json_object_get(config, "vocab_size"));
        SW_TRY(set(config, "vocab_size", json_integer(token_count)));
    }
    /* PEFT trains a copy of such a module, which is tied to nothing. */
    if (sw_peft_names_module(adapter->config.saved_modules, "lm_head.weight", false))
        SW_TRY(set(config, "tie_word_embeddings", json_false()));
    return SW_OK;
}

void sw_adapter_close(sw_source_adapter *adapter)
{
    if (adapter->modules) sw_free((void *)adapter->lora.targets);
    sw_free(adapter->holds);
    json_decref(adapter->saved_modules);
    json_decref(adapter->config.json);
    json_decref(adapter->modules);
    sw_stored_close(&adapter->weights);
}

uint64_t sw_base_digest(const char *name, int64_t first, int64_t count, const float *values)
{
    uint64_t seed = XXH3_64bits(name, strlen(name)), digest = 0;
    for (int64_t at = 0; at < count; at += SW_BLOCK_ELEMS) {
        size_t size = (size_t)sw_min(count - at, SW_BLOCK_ELEMS) * sizeof *values;
        const uint64_t block[] = {XXH3_64bits(values + at, size), seed, (uint64_t)(first + at)};
        digest += XXH3_64bits(block, sizeof block);
    }
    return digest;
}
