#include "data/readers/json_record.h"

#include <xxhash.h>

#include "data/readers/chat.h"
#include "data/readers/columns.h"
#include "data/survey.h"

typedef struct text_reader {
    const sw_json_object *object;
    int64_t *surrogate_count;
} text_reader;

/* A null is an empty text, which the dataset counts. */
static sw_status append_member(void *context, size_t column, sw_buffer *out)
{
    const text_reader *in = context;
    const char *key = in->object->keys[column];
    sw_json_span value = in->object->fields[column].value;
    if (value.text[0] == '"') return sw_json_append_string(value, out, in->surrogate_count);
    if (sw_json_is_missing(value)) return sw_buffer_append_text(out, "");
    if (sw_is_chat(value.text, value.size)) return sw_refuse_chat(key);
    return SW_FAIL(SW_ERR_INPUT, "\"%s\" must be a string", key);
}

static sw_status choose_columns(const sw_json_object *object, const sw_data_source *source,
                                sw_columns *columns)
{
    sw_status status = sw_columns_choose(source, object->keys, object->count, columns);
    if (status == SW_OK && !columns->is_by_name &&
        object->fields[columns->text].value.text[0] != '"')
        status = SW_FAIL(SW_ERR_INPUT, "there is no \"text\", and \"%s\" is not a string",
                         object->keys[columns->text]);
    if (status == SW_OK || sw_columns_are_chosen(source)) return status;
    for (size_t i = 0; i < object->count; i++)
        if (sw_is_chat(object->fields[i].value.text, object->fields[i].value.size))
            return sw_refuse_chat(object->keys[i]);
    return status;
}

static sw_status read_text(sw_json_record_store *store, const sw_data_source *source,
                           sw_record *out)
{
    const sw_json_object *object = &store->object;
    sw_columns columns;
    SW_TRY(choose_columns(object, source, &columns));
    const char *key = object->keys[columns.text];
    if (!columns.is_by_name) out->notes.implied_key = XXH3_64bits(key, strlen(key));

    text_reader in = {object, &out->notes.surrogate_count};
    SW_TRY(sw_columns_join(&columns, append_member, &in, &store->joined, out));
    if (columns.verdict != SW_NO_COLUMN) {
        sw_json_span verdict = object->fields[columns.verdict].value;
        SW_TRY(sw_columns_check_verdict(verdict.text, verdict.size));
    }
    return sw_columns_list(&columns, object->keys, object->count, &store->column_list);
}

static sw_status read_tokens(sw_json_record_store *store, sw_record *out)
{
    sw_json_object *object = &store->object;
    SW_TRY(sw_json_tokens_read(&store->tokens, object, out));
    for (size_t i = 0; i < object->count; i++)
        SW_TRY(sw_column_list_add(&store->column_list,
                                  object->fields[i].is_used ? SW_COLUMN_USED : SW_COLUMN_PASSED,
                                  object->keys[i]));
    return SW_OK;
}

static bool is_tokenized(const sw_json_object *object, const sw_data_source *source)
{
    const char *asked = source->text_column     ? source->text_column
                        : source->prompt_column ? source->prompt_column
                                                : source->completion_column;
    for (size_t i = 0; asked && strcmp(asked, "input_ids") != 0 && i < object->count; i++)
        if (strcmp(object->keys[i], asked) == 0) return false;
    return sw_json_object_find(object, "input_ids") != NULL;
}

static sw_status parse_json(sw_json_record_store *store, const sw_data_source *source,
                            sw_json_span value, sw_record *out)
{
    *out = (sw_record){0};
    store->joined.size = store->column_list.size = 0;
    SW_TRY(sw_json_object_parse(&store->object, value));
    if (value.text[0] == '"') {
        SW_TRY(sw_json_append_string(value, &store->joined, &out->notes.surrogate_count));
        out->text = store->joined.data;
        out->text_size = store->joined.size;
        return SW_OK;
    }
    SW_TRY(is_tokenized(&store->object, source) ? read_tokens(store, out)
                                                : read_text(store, source, out));
    out->notes.column_list = store->column_list.data;
    out->notes.column_list_size = store->column_list.size;
    return SW_OK;
}

sw_status sw_raw_record_parse(sw_json_record_store *store, const sw_data_source *source,
                              const sw_raw_record *raw, sw_record *out)
{
    *out = raw->record;
    sw_json_span value = {raw->record.text, raw->record.text_size};
    if (raw->is_json) SW_TRY(parse_json(store, source, value, out));
    if (out->text) sw_record_note_text(out);
    return SW_OK;
}

void sw_json_record_store_free(sw_json_record_store *store)
{
    sw_json_object_free(&store->object);
    sw_json_tokens_free(&store->tokens);
    sw_buffer_free(&store->joined);
    sw_buffer_free(&store->column_list);
}
