/* From files of records to samples of tokens, through the cache. */
#include "data/dataset_storage.h"

#include <inttypes.h>

#include "base/numbers.h"
#include "data/cutter.h"
#include "data/labels/labeller.h"
#include "data/token_cache.h"
#include "data/whereabouts.h"

#define MAX_NOTICE_BYTES 4096

/* What the readers say is stored with the samples, so that a run from the cache tells it too. */
typedef struct recorder {
    const sw_observer *observer;
    sw_buffer *notices;
    size_t limit_bytes;
    int64_t unrecorded_count;
    sw_status status;
} recorder;

static void pass_progress(void *context, const char *name, int64_t done, int64_t total)
{
    sw_observer_progress(((recorder *)context)->observer, name, done, total);
}

static void record_notice(void *context, const char *message)
{
    recorder *log = context;
    if (log->notices->size > log->limit_bytes)
        log->unrecorded_count++;
    else if (log->status == SW_OK)
        log->status = sw_buffer_append(log->notices, message, strlen(message) + 1);
}

static sw_status conclude(const sw_data_source *recorded, recorder *log, const sw_survey *survey,
                          const sw_cutter *cutter)
{
    sw_dataset_info *info = &cutter->store->info;
    char label[256];
    sw_source_label(recorded, label, sizeof label);
    if (info->sample_count == 0 && info->cut_off_count > 0)
        return SW_FAIL(SW_ERR_INPUT,
                       "%s has no samples: in no chat does the assistant speak within %" PRId64
                       " tokens; raise --seq-len",
                       label, cutter->rules->seq_len);
    if (info->sample_count == 0 &&
        (survey->rendered_count > 0 || sw_kind_is_labelled(recorded->kind)))
        return SW_FAIL(SW_ERR_INPUT, "%s has no samples: no record has %s", label,
                       survey->rendered_count > 0 ? "a turn of the assistant"
                                                  : "both a text and a label");
    if (info->sample_count == 0)
        return SW_FAIL(SW_ERR_INPUT, "%s has no samples: the text of every record is empty", label);
    if (survey->blank_mask_count == info->record_count)
        return SW_FAIL(SW_ERR_INPUT,
                       "%s: \"completion_mask\" or \"assistant_masks\" is all zeros in every "
                       "record, so no token takes loss; a chat template marks the assistant's "
                       "tokens only if it has {%% generation %%}",
                       label);

    if (log->unrecorded_count)
        sw_observer_noticef(&recorded->observer,
                            "and %" PRId64 " more like these; `shardwright tokenize` shows all",
                            log->unrecorded_count);
    info->chat_count = survey->rendered_count;
    info->used_columns = survey->used;
    info->passed_columns = survey->passed;
    if (survey->passed.text[0])
        sw_observer_noticef(&recorded->observer, "%s: passed over %s", label, survey->passed.text);
    sw_survey_tell(survey, recorded);
    SW_TRY(sw_label_check_finish(&cutter->label_check, cutter->rules, recorded));
    return log->status;
}

static sw_status tokenize(const sw_data_source *source, const sw_file_list *list,
                          const sw_token_rules *rules, sw_chat_template *chat_template,
                          sw_token_store *store)
{
    recorder log = {.observer = &source->observer,
                    .notices = &store->pending_notices,
                    .limit_bytes = MAX_NOTICE_BYTES};
    sw_data_source recorded = *source;
    recorded.observer = (sw_observer){pass_progress, record_notice, &log};
    sw_cutter cutter = {
        .rules = rules, .store = store, .labels_prompts = source->train_on == SW_TRAIN_ON_ALL};
    sw_labeller labeller = {0};
    sw_survey survey = {0};
    bool is_labelled = sw_kind_is_labelled(rules->kind);
    sw_status status = is_labelled ? sw_labeller_start(&labeller, &recorded, rules, store) : SW_OK;
    if (status == SW_OK)
        status =
            sw_records_encode(&recorded, list, rules->tokenizer, chat_template, rules->thread_count,
                              &survey, is_labelled ? sw_labeller_add : sw_cutter_add,
                              is_labelled ? (void *)&labeller : &cutter);
    /* What holds for all of the records is told however much single files had to say. */
    log.limit_bytes = SIZE_MAX;
    if (status == SW_OK)
        status = is_labelled ? sw_labeller_finish(&labeller) : sw_cutter_finish(&cutter);
    if (status == SW_OK) status = conclude(&recorded, &log, &survey, &cutter);
    sw_survey_free(&survey);
    sw_cutter_free(&cutter);
    sw_labeller_free(&labeller);
    return status == SW_OK ? sw_token_store_finish(store) : status;
}

static void tell_count(const sw_data_source *source, int64_t count, const char *what)
{
    char label[256];
    sw_source_label(source, label, sizeof label);
    if (count > 0)
        sw_observer_noticef(&source->observer, "%s: %" PRId64 " record%s %s", label, count,
                            count == 1 ? " was" : "s were", what);
}

static void tell_changes(const sw_data_source *source, const sw_token_rules *rules,
                         const sw_token_store *store)
{
    for (size_t at = 0; at < store->notices_size; at += strlen(store->notices + at) + 1)
        sw_observer_notice(&source->observer, store->notices + at);
    char what[128];
    snprintf(what, sizeof what, "longer than %" PRId64 " tokens, and split", rules->seq_len);
    tell_count(source, store->info.split_count, what);
    snprintf(what, sizeof what, "longer than %" PRId64 " tokens, and cut; see --seq-len",
             rules->seq_len);
    tell_count(source, store->info.cut_count, what);
    snprintf(what, sizeof what,
             "left out, with no turn of the assistant within %" PRId64 " tokens; see --seq-len",
             rules->seq_len);
    tell_count(source, store->info.cut_off_count, what);
    tell_count(source, store->info.empty_count, "left out, with no token to learn from");
}

static sw_status find(const sw_data_source *source, const sw_token_rules *rules,
                      sw_token_store *store)
{
    sw_file_list list = {0};
    sw_path entry = {""};
    uint64_t digest = 0;
    sw_buffer *whereabouts = rules->whereabouts;
    bool is_known = whereabouts && whereabouts->size;
    sw_status status = is_known ? sw_whereabouts_read(whereabouts, &entry, &digest, &list) : SW_OK;
    if (status == SW_OK && entry.text[0] && sw_token_cache_open(entry.text, store)) {
        /* In another container, the path may lead to other tokens. */
        if (store->info.digest == digest) return SW_OK;
        sw_token_store_free(store);
    }

    if (status == SW_OK && list.count == 0) status = sw_file_list_make(source, &list);
    sw_chat_template *chat_template = NULL;
    if (status == SW_OK && rules->kind == SW_SAMPLES_CAUSAL)
        status = sw_chat_template_open(rules->model_folder, source->chat_template, &chat_template);
    if (status == SW_OK)
        status = sw_token_cache_get(source, &list, rules, chat_template, tokenize, store, &entry);
    sw_chat_template_close(chat_template);
    if (status == SW_OK && whereabouts && !is_known)
        status = sw_whereabouts_write(entry.text, store->info.digest, &list, whereabouts);
    sw_file_list_free(&list);
    return status;
}

static sw_status fill(sw_dataset *dataset, const sw_data_source *source, const void *rules)
{
    SW_TRY(find(source, rules, &dataset->store));
    dataset->info = dataset->store.info;
    tell_changes(source, rules, &dataset->store);
    return SW_OK;
}

sw_status sw_dataset_load_tokens(const sw_data_source *source, const sw_token_rules *rules,
                                 sw_dataset **out)
{
    sw_data_source for_kind = *source;
    for_kind.kind = rules->kind;
    return sw_dataset_build(fill, &for_kind, rules, out);
}
