#include "train/source.h"

#include <inttypes.h>

#include "base/json.h"
#include "base/numbers.h"
#include "train/freeze.h"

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

static sw_status open_folder(sw_source *source, const sw_settings *settings)
{
    sw_path path;
    json_t *config = NULL;
    SW_TRY(sw_path_format(&path, "%s/config.json", source->folder.text));
    SW_TRY(sw_json_read(path.text, &config));
    sw_status status = adopt_config(source, settings, config);
    if (status != SW_OK) return SW_FAIL_WITHIN(status, "%s", path.text);

    if (!sw_source_takes_tokens(source) || !sw_tokenizer_in_folder(source->folder.text))
        return SW_OK;
    return sw_tokenizer_load(source->folder.text, &source->tokenizer);
}

static sw_status open_preset(sw_source *source, const sw_settings *settings,
                             const sw_observer *observer)
{
    json_t *config = NULL;
    SW_TRY(sw_arch_preset(settings->model, settings->vocab_size, &config));
    SW_TRY(adopt_config(source, settings, config));
    if (!sw_source_takes_tokens(source) || settings->data.count == 0) return SW_OK;

    sw_data_source text = sw_data_source_of(settings, &settings->data, observer);
    text.observer.notice = NULL; /* the feed reads the files again, and tells the same */
    SW_TRY(sw_tokenizer_learn(&text, (int32_t)settings->vocab_size, &source->tokenizer));
    const sw_tokenizer_info *learned = sw_tokenizer_get_info(source->tokenizer);
    if ((size_t)learned->vocab_size == learned->special.count) { /* the data is tokenized */
        sw_tokenizer_destroy(source->tokenizer);
        source->tokenizer = NULL;
        return SW_OK;
    }
    SW_TRY(sw_arch_preset(settings->model, learned->vocab_size, &config));
    return adopt_config(source, settings, config);
}

/* The tokenizer's end token, or else the first that the config names. */
static int32_t end_token(const sw_source *source)
{
    int32_t id = source->tokenizer ? sw_tokenizer_get_info(source->tokenizer)->eos_id : SW_NO_TOKEN;
    const sw_arch_facts *facts = sw_arch_get_facts(source->arch);
    bool is_named = facts->end_id_count > 0 && facts->end_ids[0] < facts->vocab_size;
    return id == SW_NO_TOKEN && is_named ? facts->end_ids[0] : id;
}

static sw_status choose_task(sw_source *source, const sw_settings *settings)
{
    bool is_causal = sw_arch_get_facts(source->arch)->objective == SW_CAUSAL_LM;
    source->task = !sw_source_takes_tokens(source) ? SW_TASK_CLASSIFICATION
                   : is_causal                     ? SW_TASK_CAUSAL_LM
                                                   : SW_TASK_MASKED_LM;
    if (settings->task == SW_AUTO || settings->task == (int)source->task) return SW_OK;
    return SW_FAIL(SW_ERR_UNSUPPORTED, "--task %s is not implemented for this model, which has %s",
                   sw_task_names[settings->task], sw_task_names[source->task]);
}

sw_status sw_source_open(sw_source *source, const sw_settings *settings,
                         const sw_observer *observer)
{
    SW_TRY(source->folder.text[0] ? open_folder(source, settings)
                                  : open_preset(source, settings, observer));
    SW_TRY(choose_task(source, settings));
    SW_TRY(sw_freeze_matching(source->arch, &settings->freeze));
    source->end_id = end_token(source);

    int64_t positions = sw_arch_get_facts(source->arch)->max_positions;
    if (settings->seq_len > positions)
        return SW_FAIL(SW_ERR_ARGUMENT,
                       "--seq-len %" PRId64 " is more than the model's %" PRId64 " positions",
                       settings->seq_len, positions);
    source->seq_len =
        settings->seq_len == SW_AUTO ? sw_min(positions, DEFAULT_SEQ_LEN) : settings->seq_len;
    return SW_OK;
}

void sw_source_close(sw_source *source)
{
    sw_tokenizer_destroy(source->tokenizer);
    sw_arch_destroy(source->arch);
}
