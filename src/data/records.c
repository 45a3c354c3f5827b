#include "data/records.h"

#include "base/numbers.h"
#include "data/readers/json_record.h"
#include "data/survey.h"

const char *const sw_data_format_names[] = {"auto", "text", "jsonl", "csv", "tsv", "raw-tsv", NULL};
const char *const sw_record_unit_names[] = {"line", "paragraph", "file", NULL};

sw_status sw_data_source_check(const sw_data_source *source)
{
    bool is_causal = source->kind == SW_SAMPLES_CAUSAL,
         is_labelled = sw_kind_is_labelled(source->kind);
    const struct {
        bool is_misplaced;
        const char *flag, *task;
    } flags[] = {{source->label_column && !is_labelled, "--label-column",
                  "classification or token-classification"},
                 {source->pair_column && source->kind != SW_SAMPLES_LABELLED_TEXT, "--pair-column",
                  "classification"},
                 {source->prompt_column && is_labelled, "--prompt-column", "causal-lm"},
                 {source->completion_column && is_labelled, "--completion-column", "causal-lm"},
                 {source->chat_template && !is_causal, "--chat-template", "causal-lm"},
                 {source->train_on == SW_TRAIN_ON_ALL && !is_causal, "--train-on", "causal-lm"}};
    for (size_t i = 0; i < SW_COUNT_OF(flags); i++)
        if (flags[i].is_misplaced)
            return SW_FAIL(SW_ERR_INPUT,
                           "%s is only for --task %s; give that, or leave the flag out",
                           flags[i].flag, flags[i].task);
    return SW_OK;
}

typedef struct visit_state {
    const sw_data_source *source;
    sw_record_visitor visit;
    void *context;
    sw_json_record_store store;
    sw_file_probe probe;
    sw_survey survey;
    sw_buffer sentence;
} visit_state;

static sw_status join_words(sw_buffer *sentence, sw_record *record)
{
    sentence->size = 0;
    SW_TRY(sw_buffer_append(sentence, record->text, record->text_size));
    for (size_t i = 0; i < sentence->size; i++)
        if (sentence->data[i] == '\0') sentence->data[i] = ' ';
    record->text = sentence->data;
    return SW_OK;
}

static sw_status visit_raw(void *context, const sw_raw_record *raw)
{
    visit_state *state = context;
    if (raw->record.names_classes) return SW_OK;
    sw_record record;
    SW_TRY(sw_file_probe_add(&state->probe, &state->store, state->source, raw));
    sw_status status = sw_raw_record_parse(&state->store, state->source, raw,
                                           state->probe.has_chat_strings, &record);
    if (status == SW_OK && record.form == SW_FORM_WORDS)
        status = join_words(&state->sentence, &record);
    if (status == SW_OK) status = sw_survey_add(&state->survey, raw, &record.notes);
    if (status == SW_OK) status = state->visit(state->context, &record);
    return status == SW_OK ? SW_OK : sw_raw_record_blame(raw, status);
}

sw_status sw_records_visit(const sw_data_source *source, sw_record_visitor visit, void *context)
{
    visit_state state = {.source = source, .visit = visit, .context = context};
    sw_file_list list;
    sw_status status = sw_file_list_make(source, &list);
    if (status == SW_OK) status = sw_raw_records_visit(source, &list, visit_raw, &state);
    sw_file_list_free(&list);
    sw_json_record_store_free(&state.store);
    sw_survey_free(&state.survey);
    sw_buffer_free(&state.sentence);
    return status;
}
