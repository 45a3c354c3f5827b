#include "data/readers/json_record.h"

#include <xxhash.h>

#include "data/readers/chat.h"
#include "data/readers/labelled.h"
#include "data/survey.h"

static sw_fields fields_of(sw_json_record_store *store, int64_t *surrogate_count)
{
    return (sw_fields){.names = store->object.keys,
                       .count = store->object.count,
                       .object = &store->object,
                       .scratch = &store->parts.scratch,
                       .surrogate_count = surrogate_count};
}

static sw_status read_text(const sw_fields *fields, const sw_data_source *source,
                           bool has_chat_strings, sw_record_parts *parts, sw_record *out)
{
    sw_columns columns;
    sw_status status = sw_columns_choose(source, fields->names, fields->count, &columns);
    SW_TRY(sw_chat_read(source, fields, status == SW_OK ? &columns : NULL, has_chat_strings, parts,
                        out));
    if (out->form == SW_FORM_CHAT) return SW_OK;
    SW_TRY(status);

    const char *key = fields->names[columns.text];
    if (!columns.is_by_name && !sw_field_is_string(fields, columns.text))
        return SW_FAIL(SW_ERR_INPUT, "there is no \"text\", and \"%s\" is not a string", key);
    if (!columns.is_by_name) out->notes.implied_key = XXH3_64bits(key, strlen(key));
    SW_TRY(sw_columns_join(&columns, fields, &parts->text, out));
    SW_TRY(sw_columns_check_verdict(fields, columns.verdict));
    return sw_columns_list(&columns, fields->names, fields->count, &parts->column_list);
}

static sw_status read_labelled(const sw_fields *fields, const sw_data_source *source,
                               sw_record_parts *parts, sw_record *out)
{
    sw_columns columns;
    SW_TRY(sw_labelled_choose(source, fields->names, fields->count, &columns));
    return sw_labelled_read(source, fields, &columns, parts, out);
}

static sw_status read_classes(sw_json_record_store *store, const sw_fields *fields,
                              const sw_data_source *source, sw_record *out)
{
    sw_columns columns;
    size_t count, id_count = store->tokens.ids.count;
    if (source->pair_column)
        return SW_FAIL(SW_ERR_INPUT, "the record has \"input_ids\", so --pair-column can't apply; "
                                     "give --text-column too, to read its texts");
    SW_TRY(sw_labelled_choose_label(source, fields->names, fields->count, &columns));
    SW_TRY(sw_labelled_read_labels(source, fields, columns.label, &store->parts, &count, out));
    store->object.fields[columns.label].is_used = true;
    if (source->kind == SW_SAMPLES_LABELLED_TEXT || count == id_count) return SW_OK;
    return SW_FAIL(SW_ERR_INPUT, "\"%s\" has %zu items, and \"input_ids\" has %zu",
                   fields->names[columns.label], count, id_count);
}

static sw_status read_tokens(sw_json_record_store *store, const sw_fields *fields,
                             const sw_data_source *source, sw_record *out)
{
    sw_json_object *object = &store->object;
    bool is_labelled = sw_kind_is_labelled(source->kind);
    SW_TRY(sw_json_tokens_read(&store->tokens, object, is_labelled, out));
    if (is_labelled) SW_TRY(read_classes(store, fields, source, out));
    for (size_t i = 0; i < object->count; i++)
        SW_TRY(sw_column_list_add(&store->parts.column_list,
                                  object->fields[i].is_used ? SW_COLUMN_USED : SW_COLUMN_PASSED,
                                  object->keys, i));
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
                            sw_json_span value, bool has_chat_strings, sw_record *out)
{
    sw_record_parts *parts = &store->parts;
    *out = (sw_record){0};
    parts->text.size = parts->column_list.size = 0;
    SW_TRY(sw_json_object_parse(&store->object, value));
    if (value.text[0] == '"') {
        SW_TRY(sw_json_append_string(value, &parts->text, &out->notes.surrogate_count));
        out->text = parts->text.data;
        out->text_size = parts->text.size;
        return SW_OK;
    }
    sw_fields fields = fields_of(store, &out->notes.surrogate_count);
    if (is_tokenized(&store->object, source))
        SW_TRY(read_tokens(store, &fields, source, out));
    else if (sw_kind_is_labelled(source->kind))
        SW_TRY(read_labelled(&fields, source, parts, out));
    else
        SW_TRY(read_text(&fields, source, has_chat_strings, parts, out));
    out->notes.column_list = parts->column_list.data;
    out->notes.column_list_size = parts->column_list.size;
    return SW_OK;
}

sw_status sw_file_probe_add(sw_file_probe *probe, sw_json_record_store *store,
                            const sw_data_source *source, const sw_raw_record *raw)
{
    if (probe->file == raw->file) return SW_OK;
    *probe = (sw_file_probe){.file = raw->file};
    if (!raw->is_json || sw_kind_is_labelled(source->kind)) return SW_OK;
    sw_json_span value = {raw->record.text, raw->record.text_size};
    sw_status status = sw_json_object_parse(&store->object, value);
    if (status != SW_OK) return status == SW_ERR_INPUT ? SW_OK : status; /* refused in its turn */
    int64_t surrogate_count = 0;
    sw_fields fields = fields_of(store, &surrogate_count);
    return sw_chat_strings_detect(source, &fields, &probe->has_chat_strings);
}

static sw_status take_stream_ids(sw_ids *ids, sw_record *run)
{
    ids->count = 0;
    for (size_t at = 0; at < run->text_size; at += sizeof(int32_t)) {
        int32_t id;
        memcpy(&id, run->text + at, sizeof id);
        SW_TRY(sw_ids_push(ids, id));
    }
    *run = (sw_record){
        .ids = ids->items, .id_count = ids->count, .stream_id_bits = run->stream_id_bits};
    return SW_OK;
}

sw_status sw_raw_record_parse(sw_json_record_store *store, const sw_data_source *source,
                              const sw_raw_record *raw, bool has_chat_strings, sw_record *out)
{
    *out = raw->record;
    if (out->stream_id_bits) return take_stream_ids(&store->tokens.ids, out);
    sw_json_span value = {raw->record.text, raw->record.text_size};
    if (raw->is_json) SW_TRY(parse_json(store, source, value, has_chat_strings, out));
    if (out->text && out->form == SW_FORM_PLAIN) sw_record_note_text(out);
    return SW_OK;
}

void sw_json_record_store_free(sw_json_record_store *store)
{
    sw_json_object_free(&store->object);
    sw_json_tokens_free(&store->tokens);
    sw_record_parts_free(&store->parts);
}
