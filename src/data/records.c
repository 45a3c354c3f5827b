#include "data/records.h"

#include "data/readers/json_record.h"
#include "data/survey.h"

const char *const sw_data_format_names[] = {"auto", "text", "jsonl", "csv", "tsv", "raw-tsv", NULL};
const char *const sw_record_unit_names[] = {"line", "paragraph", "file", NULL};

typedef struct visit_state {
    const sw_data_source *source;
    sw_record_visitor visit;
    void *context;
    sw_json_record_store store;
    sw_survey survey;
} visit_state;

static sw_status visit_raw(void *context, const sw_raw_record *raw)
{
    visit_state *state = context;
    sw_record record;
    sw_status status = sw_raw_record_parse(&state->store, state->source, raw, &record);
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
    return status;
}
