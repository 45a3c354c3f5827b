#include "train/source/source.h"

#include <inttypes.h>

#include "base/json.h"
#include "base/numbers.h"
#include "hub/companions.h"
#include "tasks/labels.h"
#include "train/source/added_tokens.h"
#include "train/source/end_token.h"
#include "train/source/freeze.h"
#include "train/source/masters.h"

#define DEFAULT_SEQ_LEN 512

bool sw_source_takes_tokens(const sw_source *source)
{
    return sw_arch_get_facts(source->arch)->vocab_size > 0;
}

bool sw_source_trains(const sw_source *source, const sw_settings *settings)
{
    return settings->out || source->shows_training;
}

sw_status sw_source_check_text(const sw_source *source, const sw_ids *ids)
{
    const sw_arch_facts *facts = sw_arch_get_facts(source->arch);
    for (size_t i = 0; i < ids->count; i++)
        if (ids->items[i] >= facts->vocab_size)
            return SW_FAIL(SW_ERR_INPUT,
                           "the token %s is outside the model's vocabulary of %" PRId64
                           " tokens; " SW_RESIZE_ADVICE,
                           sw_tokenizer_token(source->tokenizer, ids->items[i]), facts->vocab_size);
    int64_t positions = facts->max_positions;
    if ((int64_t)ids->count <= positions) return SW_OK;
    return SW_FAIL(SW_ERR_INPUT, "the text has %zu tokens, but the model has %" PRId64 " positions",
                   ids->count, positions);
}

static sw_status create_arch(sw_source *source, const sw_settings *settings, const json_t *config)
{
    sw_arch_options options = SW_ARCH_OPTIONS_INIT;
    if (settings->dropout != SW_AUTO) options.dropout = settings->dropout;
    if (settings->task != SW_AUTO) options.head = settings->task;
    options.has_new_labels = source->has_new_labels || settings->new_head;
    if (source->adapter.lora.rank) options.lora = &source->adapter.lora;
    sw_arch_destroy(source->arch);
    sw_status status = sw_arch_create(config, options, &source->arch);
    if (status != SW_ERR_UNSUPPORTED || settings->task == SW_AUTO) return status;
    return SW_FAIL_WITHIN(status, "--task %s", sw_task_names[settings->task]);
}

/* Replaces the source's architecture, and releases `config`. */
static sw_status adopt_config(sw_source *source, const sw_settings *settings, json_t *config)
{
    sw_status status = create_arch(source, settings, config);
    json_decref(config);
    SW_TRY(status);
    source->task = sw_task_of(sw_arch_get_facts(source->arch));
    sw_free(source->labels);
    source->labels = NULL;
    return source->task->has_named_labels ? sw_labels_read(source->arch, &source->labels) : SW_OK;
}

const char *sw_source_tokenizer_folder(const sw_source *source)
{
    const char *adapter = source->adapter.folder.text;
    return adapter[0] && sw_tokenizer_in_folder(adapter) ? adapter : source->folder.text;
}

static sw_status read_config_and_tokenizer(sw_source *source, const sw_settings *settings)
{
    const char *folder = sw_source_tokenizer_folder(source);
    sw_path path;
    json_t *config = NULL;
    SW_TRY(sw_path_format(&path, "%s/config.json", source->folder.text));
    SW_TRY(sw_json_read(path.text, &config));
    sw_status status = sw_adapter_adjust_config(source, config);
    if (status != SW_OK) {
        json_decref(config);
        return status;
    }
    status = adopt_config(source, settings, config);
    if (status != SW_OK && source->adapter.folder.text[0])
        return SW_FAIL_WITHIN(status, "the adapter in %s, on %s", source->adapter.folder.text,
                              path.text);
    if (status != SW_OK) return SW_FAIL_WITHIN(status, "%s", path.text);

    if (!sw_source_takes_tokens(source) || !sw_tokenizer_in_folder(folder)) return SW_OK;
    return sw_tokenizer_load_for(folder, source->folder.text, &source->tokenizer);
}

static sw_status untie(sw_source *source, const sw_settings *settings)
{
    json_t *config = json_deep_copy(sw_arch_config(source->arch));
    if (json_object_set_new(config, "tie_word_embeddings", json_false()) != 0) {
        json_decref(config);
        return SW_FAIL(SW_ERR_MEMORY, "out of memory");
    }
    source->is_untied = true;
    return adopt_config(source, settings, config);
}

/* As in transformers, a stored head that differs from the embedding outweighs the config. */
static sw_status untie_if_stored_so(sw_source *source, const sw_settings *settings,
                                    const sw_stored *stored, const sw_observer *observer)
{
    const char *name = NULL, *param_name = NULL;
    SW_TRY(sw_stored_find_untied(stored, source->arch, &name, &param_name));
    if (!name) return SW_OK;
    sw_status status = untie(source, settings);
    if (status == SW_ERR_INPUT)
        return SW_FAIL(SW_ERR_UNSUPPORTED,
                       "%s: the stored %s differs from %s, and an untied head is not implemented "
                       "for this model; remove the first from the weights to tie them",
                       source->folder.text, name, param_name);
    SW_TRY(status);
    sw_observer_noticef(observer,
                        "warning: config.json ties %s to %s, but they are stored with different "
                        "values, so they stay untied",
                        name, param_name);
    return SW_OK;
}

static sw_status look_at_weights(sw_source *source, const sw_settings *settings,
                                 const sw_observer *observer)
{
    if (settings->from_scratch || !sw_safetensors_in_folder(source->folder.text)) return SW_OK;
    sw_stored stored;
    sw_status status = sw_stored_open(source->folder.text, &source->headers, &stored);
    /* A plan needs no weights, and the other commands report damage when they load them. */
    if (status == SW_ERR_INPUT) {
        status = SW_OK;
    } else if (status == SW_OK) {
        status = untie_if_stored_so(source, settings, &stored, observer);
        if (status == SW_OK && settings->out)
            status = sw_carried_read_tensors(&source->carried, &stored, source->arch);
    }
    sw_stored_close(&stored);
    return status;
}

static sw_status check_head(sw_source *source, const sw_settings *settings)
{
    const sw_arch_facts *facts = sw_arch_get_facts(source->arch);
    const char *task = sw_task_names[facts->head];
    if (facts->other_class[0] && settings->task == SW_AUTO)
        return SW_FAIL(SW_ERR_UNSUPPORTED,
                       "the model is a %s, whose head is not implemented; --task %s drops the head "
                       "and uses the rest as a language model",
                       facts->other_class, task);
    if (settings->new_head && !source->task->has_named_labels)
        return SW_FAIL(SW_ERR_ARGUMENT,
                       "--new-head is for a classifier of texts or tokens, and the task is %s",
                       task);
    source->awaits_labels = source->task->has_named_labels && sw_source_trains(source, settings) &&
                            (settings->new_head || !facts->is_configs_head);
    return SW_OK;
}

static sw_status open_preset(sw_source *source, const sw_settings *settings,
                             const sw_observer *observer, sw_buffer *vocab)
{
    json_t *config = NULL;
    SW_TRY(sw_adapter_open(source, settings, observer));
    SW_TRY(sw_arch_preset(settings->model, settings->vocab_size, &config));
    SW_TRY(adopt_config(source, settings, config));
    SW_TRY(check_head(source, settings));
    if (!sw_source_takes_tokens(source) || settings->data.count == 0) return SW_OK;

    sw_data_source text = sw_data_source_of(settings, &settings->data, observer);
    text.observer.notice = NULL; /* the feed reads the files again, and tells the same */
    if (source->task->head == SW_HEAD_SEQUENCE) text.kind = SW_SAMPLES_LABELLED_TEXT;
    if (source->task->head == SW_HEAD_TOKEN) text.kind = SW_SAMPLES_LABELLED_TOKENS;
    if (!vocab->size) SW_TRY(sw_vocab_learn(&text, (int32_t)settings->vocab_size, vocab));
    SW_TRY(sw_tokenizer_from_vocab(vocab, &source->tokenizer));
    const sw_tokenizer_info *learned = sw_tokenizer_get_info(source->tokenizer);
    if ((size_t)learned->vocab_size == learned->special.count) { /* the data is tokenized */
        sw_tokenizer_destroy(source->tokenizer);
        source->tokenizer = NULL;
        return SW_OK;
    }
    SW_TRY(sw_arch_preset(settings->model, learned->vocab_size, &config));
    return adopt_config(source, settings, config);
}

/* Only text that has such a token is refused. */
static void warn_of_added_tokens(const sw_source *source, const sw_observer *observer)
{
    int64_t row_count = sw_arch_get_facts(source->arch)->vocab_size;
    int32_t token_count = sw_tokenizer_get_info(source->tokenizer)->vocab_size;
    if (token_count <= row_count) return;
    sw_observer_noticef(observer,
                        "warning: the tokenizer has %" PRId32 " tokens and the model %" PRId64
                        ", so text with %s is refused; " SW_RESIZE_ADVICE,
                        token_count, row_count,
                        sw_tokenizer_token(source->tokenizer, token_count - 1));
}

static sw_status carry_tokenizer_options(sw_source *source)
{
    const sw_tokenizer_info *info = sw_tokenizer_get_info(source->tokenizer);
    const char *folder = sw_source_tokenizer_folder(source);
    /* So that the pipeline gives a text's first word the space that it is trained with. */
    if (source->task->head == SW_HEAD_TOKEN && info->spaces_words)
        SW_TRY(sw_carried_set_tokenizer_option(&source->carried, folder, "add_prefix_space",
                                               json_true()));
    /* An adapter's folder has no config.json to tell the class by. */
    if (!source->adapter.lora.rank || !info->class_name[0]) return SW_OK;
    return sw_carried_set_tokenizer_option(&source->carried, folder, "tokenizer_class",
                                           json_string_nocheck(info->class_name));
}

static sw_status open_folder(sw_source *source, const sw_settings *settings,
                             const sw_observer *observer)
{
    SW_TRY(sw_adapter_open(source, settings, observer));
    SW_TRY(read_config_and_tokenizer(source, settings));
    SW_TRY(check_head(source, settings));
    if (source->is_follower) return SW_OK;
    SW_TRY(look_at_weights(source, settings, observer));
    if (source->tokenizer && !sw_source_trains(source, settings))
        warn_of_added_tokens(source, observer);
    if (!settings->out) return SW_OK;
    if (source->adapter.folder.text[0])
        SW_TRY(sw_carried_read_files(&source->carried, source->adapter.folder.text, observer));
    SW_TRY(sw_carried_read_files(&source->carried, source->folder.text, observer));
    if (source->tokenizer) SW_TRY(carry_tokenizer_options(source));
    const char *chat_template = settings->reading.chat_template;
    return chat_template ? sw_carried_replace_template(&source->carried, chat_template) : SW_OK;
}

sw_status sw_source_check(const void *settings, const char *folder, const sw_observer *observer)
{
    sw_settings used =
        settings ? *(const sw_settings *)settings : sw_settings_default(NULL, SW_ADAMW);
    if (sw_dir_has(folder, SW_ADAPTER_CONFIG_FILE)) return sw_peft_config_check(folder);
    sw_source source = {0};
    sw_status status = sw_path_format(&source.folder, "%s", folder);
    if (status == SW_OK) status = sw_adapter_open(&source, &used, observer);
    if (status == SW_OK) status = read_config_and_tokenizer(&source, &used);
    if (status == SW_OK && settings)
        status = check_head(&source, &used);
    else if (status == SW_OK && check_head(&source, &used) != SW_OK)
        sw_observer_noticef(observer, "warning: %s", sw_last_error());
    sw_source_close(&source);
    return status;
}

static sw_status apply_settings(sw_source *source, const sw_settings *settings,
                                const sw_observer *observer)
{
    SW_TRY(sw_adapter_fit(source, settings));
    SW_TRY(sw_freeze_matching(source->arch, &settings->freeze));
    SW_TRY(sw_masters_drop(source, settings));
    source->end_id = sw_end_token_choose(source->arch, source->tokenizer, observer);

    const sw_arch_facts *facts = sw_arch_get_facts(source->arch);
    int64_t positions = facts->max_positions;
    if (settings->seq_len > positions)
        return SW_FAIL(SW_ERR_ARGUMENT,
                       "--seq-len %" PRId64 " is more than the model's %" PRId64 " positions%s",
                       settings->seq_len, positions,
                       facts->positions_note ? facts->positions_note : "");
    source->seq_len =
        settings->seq_len == SW_AUTO ? sw_min(positions, DEFAULT_SEQ_LEN) : settings->seq_len;
    return SW_OK;
}

sw_status sw_source_open_preset(sw_source *source, const sw_settings *settings,
                                const sw_observer *observer, sw_buffer *vocab)
{
    SW_TRY(open_preset(source, settings, observer, vocab));
    return apply_settings(source, settings, observer);
}

sw_status sw_source_open(sw_source *source, const sw_settings *settings,
                         const sw_observer *observer)
{
    sw_buffer vocab = {0};
    sw_status status = source->folder.text[0] ? open_folder(source, settings, observer)
                                              : open_preset(source, settings, observer, &vocab);
    sw_buffer_free(&vocab);
    return status == SW_OK ? apply_settings(source, settings, observer) : status;
}

sw_status sw_source_untie(sw_source *source, const sw_settings *settings)
{
    SW_TRY(untie(source, settings));
    return apply_settings(source, settings, &(sw_observer){0});
}

sw_status sw_source_adopt_labels(sw_source *source, const sw_settings *settings,
                                 const sw_label_set *labels)
{
    json_t *config = json_deep_copy(sw_arch_config(source->arch));
    sw_status status = sw_labels_write(labels, source->task->head, config);
    if (status != SW_OK) {
        json_decref(config);
        return status;
    }
    source->awaits_labels = false;
    source->has_new_labels = true;
    SW_TRY(adopt_config(source, settings, config));
    return apply_settings(source, settings, &(sw_observer){0});
}

sw_status sw_source_grow(sw_source *source, const sw_settings *settings)
{
    json_t *config = json_deep_copy(sw_arch_config(source->arch));
    json_t *count = json_integer(sw_tokenizer_get_info(source->tokenizer)->vocab_size);
    if (json_object_set_new(config, "vocab_size", count) != 0) {
        json_decref(config);
        return SW_FAIL(SW_ERR_MEMORY, "out of memory");
    }
    source->is_resized = true;
    SW_TRY(adopt_config(source, settings, config));
    return apply_settings(source, settings, &(sw_observer){0});
}

void sw_source_close(sw_source *source)
{
    sw_adapter_close(&source->adapter);
    sw_free(source->labels);
    sw_buffer_free(&source->headers);
    sw_carried_free(&source->carried);
    sw_tokenizer_destroy(source->tokenizer);
    sw_arch_destroy(source->arch);
}
