#include "train/source/source.h"

#include <inttypes.h>

#include "base/json.h"
#include "base/numbers.h"
#include "hub/companions.h"
#include "train/source/end_token.h"
#include "train/source/freeze.h"
#include "train/source/masters.h"

#define DEFAULT_SEQ_LEN 512

bool sw_source_takes_tokens(const sw_source *source)
{
    return sw_arch_get_facts(source->arch)->vocab_size > 0;
}

/* Replaces the source's architecture, and releases `config`. */
static sw_status adopt_config(sw_source *source, const sw_settings *settings, json_t *config)
{
    double dropout = settings->dropout == SW_AUTO ? SW_DROPOUT_FROM_CONFIG : settings->dropout;
    sw_arch_destroy(source->arch);
    sw_status status = sw_arch_create(config, dropout, &source->arch);
    json_decref(config);
    return status;
}

static sw_status refuse_adapter(const char *folder)
{
    static const char *const files[] = {SW_ADAPTER_CONFIG_FILE, "adapter_model.safetensors",
                                        "adapter_model.bin"};
    for (size_t i = 0; i < SW_COUNT_OF(files); i++)
        if (sw_dir_has(folder, files[i]))
            return SW_FAIL(
                SW_ERR_UNSUPPORTED,
                "%s holds a PEFT adapter (%s), which is not implemented; " SW_ADAPTER_ADVICE,
                folder, files[i]);
    return SW_OK;
}

static sw_status read_config_and_tokenizer(sw_source *source, const sw_settings *settings)
{
    const char *folder = source->folder.text;
    sw_path path;
    json_t *config = NULL;
    SW_TRY(sw_path_format(&path, "%s/config.json", folder));
    if (!settings->from_scratch || !sw_path_exists(path.text)) SW_TRY(refuse_adapter(folder));
    SW_TRY(sw_json_read(path.text, &config));
    sw_status status = adopt_config(source, settings, config);
    if (status != SW_OK) return SW_FAIL_WITHIN(status, "%s", path.text);

    if (!sw_source_takes_tokens(source) || !sw_tokenizer_in_folder(folder)) return SW_OK;
    return sw_tokenizer_load(folder, &source->tokenizer);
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

static sw_status choose_task(sw_source *source, int asked)
{
    const sw_arch_facts *facts = sw_arch_get_facts(source->arch);
    source->task = !sw_source_takes_tokens(source)    ? SW_TASK_CLASSIFICATION
                   : facts->objective == SW_CAUSAL_LM ? SW_TASK_CAUSAL_LM
                                                      : SW_TASK_MASKED_LM;
    const char *task = sw_task_names[source->task];
    if (asked == (int)source->task) return SW_OK;
    if (facts->other_class[0])
        return SW_FAIL(SW_ERR_UNSUPPORTED,
                       "the model is a %s, whose head is not implemented; --task %s drops the head "
                       "and uses the rest as a language model",
                       facts->other_class, task);
    if (asked == SW_AUTO) return SW_OK;
    return SW_FAIL(SW_ERR_UNSUPPORTED, "--task %s is not implemented for this model, which has %s",
                   sw_task_names[asked], task);
}

static sw_status open_preset(sw_source *source, const sw_settings *settings,
                             const sw_observer *observer, sw_buffer *vocab)
{
    json_t *config = NULL;
    SW_TRY(sw_arch_preset(settings->model, settings->vocab_size, &config));
    SW_TRY(adopt_config(source, settings, config));
    SW_TRY(choose_task(source, settings->task));
    if (!sw_source_takes_tokens(source) || settings->data.count == 0) return SW_OK;

    sw_data_source text = sw_data_source_of(settings, &settings->data, observer);
    text.observer.notice = NULL; /* the feed reads the files again, and tells the same */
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

static sw_status open_folder(sw_source *source, const sw_settings *settings,
                             const sw_observer *observer)
{
    SW_TRY(read_config_and_tokenizer(source, settings));
    SW_TRY(choose_task(source, settings->task));
    if (source->is_follower) return SW_OK;
    SW_TRY(look_at_weights(source, settings, observer));
    if (source->tokenizer) warn_of_added_tokens(source, observer);
    if (!settings->out) return SW_OK;
    return sw_carried_read_files(&source->carried, source->folder.text, observer);
}

sw_status sw_source_check(const void *settings, const char *folder, const sw_observer *observer)
{
    sw_settings used =
        settings ? *(const sw_settings *)settings : sw_settings_default(NULL, SW_ADAMW);
    sw_source source = {0};
    sw_status status = sw_path_format(&source.folder, "%s", folder);
    if (status == SW_OK) status = read_config_and_tokenizer(&source, &used);
    if (status == SW_OK && settings)
        status = choose_task(&source, used.task);
    else if (status == SW_OK && choose_task(&source, used.task) != SW_OK)
        sw_observer_noticef(observer, "warning: %s", sw_last_error());
    sw_source_close(&source);
    return status;
}

static sw_status apply_settings(sw_source *source, const sw_settings *settings,
                                const sw_observer *observer)
{
    SW_TRY(sw_freeze_matching(source->arch, &settings->freeze));
    SW_TRY(sw_masters_drop(source, settings));
    source->end_id = sw_end_token_choose(source->arch, source->tokenizer, observer);

    int64_t positions = sw_arch_get_facts(source->arch)->max_positions;
    if (settings->seq_len > positions)
        return SW_FAIL(SW_ERR_ARGUMENT,
                       "--seq-len %" PRId64 " is more than the model's %" PRId64 " positions",
                       settings->seq_len, positions);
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

void sw_source_close(sw_source *source)
{
    sw_buffer_free(&source->headers);
    sw_carried_free(&source->carried);
    sw_tokenizer_destroy(source->tokenizer);
    sw_arch_destroy(source->arch);
}
