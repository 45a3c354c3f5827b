#include "data/readers/labelled.h"

#include <xxhash.h>

#include "base/numbers.h"
#include "data/readers/list.h"

/* In each list, the first name that is there wins. */
static const char *const label_names[] = {"label", "labels", NULL};
static const char *const tag_names[] = {"ner_tags", "tags", "labels", "label", NULL};
static const char *const text_names[] = {"text", "sentence", NULL};
static const char *const word_names[] = {"tokens", "words", "text", "sentence", NULL};
static const char *const pair_names[][2] = {
    {"sentence1", "sentence2"},   {"premise", "hypothesis"},   {"question1", "question2"},
    {"question", "sentence"},     {"question", "passage"},     {"text", "text_pair"},
    {"text1", "text2"},           {"text_a", "text_b"},        {"text_1", "text_2"},
    {"sentence_a", "sentence_b"}, {"sentence_1", "sentence_2"}};
/* Columns that are never the text, even where there is no other. */
static const char *const bookkeeping_names[] = {
    "",           "id",         "idx",    "index",     "Unnamed: 0",        "label",
    "label_text", "label_name", "labels", "input_ids", "__index_level_0__", NULL};

static bool takes_words(const sw_data_source *source)
{
    return source->kind == SW_SAMPLES_LABELLED_TOKENS;
}

static const char *first_present(const char *const *names, size_t count, const char *const *wanted)
{
    while (*wanted && sw_column_find(names, count, *wanted) == SW_NO_COLUMN) wanted++;
    return *wanted;
}

static const char *label_name(const sw_data_source *source, const char *const *names, size_t count)
{
    if (source->label_column) return source->label_column;
    const char *const *usual = takes_words(source) ? tag_names : label_names;
    const char *found = first_present(names, count, usual);
    return found ? found : usual[0];
}

bool sw_labelled_columns_are_mentioned(const sw_data_source *source, const char *const *names,
                                       size_t count)
{
    return sw_column_find(names, count, label_name(source, names, count)) != SW_NO_COLUMN ||
           sw_column_find(names, count, source->text_column ? source->text_column : "text") !=
               SW_NO_COLUMN;
}

sw_status sw_labelled_choose_label(const sw_data_source *source, const char *const *names,
                                   size_t count, sw_columns *out)
{
    *out = sw_no_columns();
    return sw_column_settle(names, count, label_name(source, names, count), "--label-column", out,
                            &out->label);
}

/* A usual pair, which has the second text that is chosen already, if one is. */
static const char *const *find_pair(const char *const *names, size_t count, const sw_columns *known)
{
    for (size_t i = 0; i < SW_COUNT_OF(pair_names); i++) {
        size_t first = sw_column_find(names, count, pair_names[i][0]);
        if (first == SW_NO_COLUMN || first == known->label) continue;
        size_t second = sw_column_find(names, count, pair_names[i][1]);
        if (second != SW_NO_COLUMN && second != known->label &&
            (known->second == SW_NO_COLUMN || known->second == second))
            return pair_names[i];
    }
    return NULL;
}

static size_t only_other_column(const char *const *names, size_t count, const sw_columns *known)
{
    size_t only = SW_NO_COLUMN;
    for (size_t i = 0; i < count; i++) {
        if (i == known->label || i == known->second ||
            sw_column_is_among(names[i], bookkeeping_names))
            continue;
        if (only != SW_NO_COLUMN) return SW_NO_COLUMN;
        only = i;
    }
    return only;
}

static sw_status choose_texts(const sw_data_source *source, const char *const *names, size_t count,
                              sw_columns *out)
{
    if (source->pair_column)
        SW_TRY(sw_column_settle(names, count, source->pair_column, "--pair-column", out,
                                &out->second));
    const char *text = source->text_column;
    const char *const *pair = text || takes_words(source) ? NULL : find_pair(names, count, out);
    if (pair) {
        text = pair[0];
        SW_TRY(sw_column_settle(names, count, pair[1], "--pair-column", out, &out->second));
    }
    const char *const *usual = takes_words(source) ? word_names : text_names;
    if (!text) text = first_present(names, count, usual);
    if (!text) out->text = only_other_column(names, count, out);
    if (out->text != SW_NO_COLUMN) return SW_OK;
    return sw_column_settle(names, count, text ? text : usual[0], "--text-column", out, &out->text);
}

sw_status sw_labelled_choose(const sw_data_source *source, const char *const *names, size_t count,
                             sw_columns *out)
{
    SW_TRY(sw_labelled_choose_label(source, names, count, out));
    SW_TRY(choose_texts(source, names, count, out));
    if (out->text != out->label && out->text != out->second && out->second != out->label)
        return SW_OK;
    return SW_FAIL(SW_ERR_INPUT,
                   "\"%.40s\" is chosen twice; see --text-column, --pair-column and --label-column",
                   names[out->second == out->label ? out->label : out->text]);
}

static sw_status append_list(const sw_fields *fields, size_t column, sw_buffer *out, size_t *count)
{
    sw_json_span value;
    *count = 0;
    if (sw_field_is_blank(fields, column)) return sw_buffer_append_text(out, "");
    SW_TRY(sw_field_contents(fields, column, &value));
    if (sw_field_is_string(fields, column) || value.text[0] == '[') {
        SW_TRY(sw_buffer_append_text(out, ""));
        return sw_list_read(value, fields->names[column], out, count);
    }
    return SW_FAIL(SW_ERR_INPUT,
                   "\"%s\" must be a list with an item for each token; for one label a record, "
                   "give --task classification",
                   fields->names[column]);
}

static sw_status append_label(const sw_fields *fields, size_t column, sw_buffer *out)
{
    const char *name = fields->names[column];
    sw_json_span value = {"", 0};
    if (!sw_field_is_blank(fields, column)) SW_TRY(sw_field_contents(fields, column, &value));
    if (sw_field_is_string(fields, column) ? sw_is_bracketed_list(value) : value.text[0] == '[')
        return SW_FAIL(SW_ERR_INPUT,
                       "\"%s\" is a list, and multi-label classification is not implemented; give "
                       "each record one label, or for a label a token give --task "
                       "token-classification",
                       name);
    if (!sw_field_is_string(fields, column) && value.text[0] == '{')
        return SW_FAIL(SW_ERR_INPUT, "\"%s\" must be a name or a number", name);
    if (memchr(value.text, '\0', value.size))
        return SW_FAIL(SW_ERR_INPUT, "\"%s\" holds the character U+0000", name);
    SW_TRY(sw_buffer_append(out, value.text, value.size));
    return sw_buffer_append(out, "", 1);
}

sw_status sw_labelled_read_labels(const sw_data_source *source, const sw_fields *fields,
                                  size_t column, sw_record_parts *parts, size_t *count,
                                  sw_record *out)
{
    sw_buffer *text = &parts->label_text;
    text->size = 0;
    *count = 1;
    SW_TRY(sw_buffer_append(text, fields->names[column], strlen(fields->names[column]) + 1));
    SW_TRY(takes_words(source) ? append_list(fields, column, text, count)
                               : append_label(fields, column, text));
    out->label_text = text->data;
    out->label_text_size = text->size;
    return SW_OK;
}

static sw_status read_words(const sw_fields *fields, const sw_columns *columns, size_t tag_count,
                            sw_buffer *text)
{
    size_t count;
    SW_TRY(append_list(fields, columns->text, text, &count));
    if (count == tag_count) return SW_OK;
    return SW_FAIL(SW_ERR_INPUT, "\"%s\" has %zu item%s, and \"%s\" has %zu",
                   fields->names[columns->label], tag_count, sw_plural((int64_t)tag_count),
                   fields->names[columns->text], count);
}

static sw_status read_texts(const sw_fields *fields, const sw_columns *columns, sw_buffer *text,
                            sw_record *out)
{
    SW_TRY(sw_field_append_text(fields, columns->text, text));
    out->first_size = text->size;
    if (columns->second == SW_NO_COLUMN) return SW_OK;
    SW_TRY(sw_buffer_append_text(text, " "));
    return sw_field_append_text(fields, columns->second, text);
}

/* By its name, or by having three words or more. */
static bool is_another_text(const sw_fields *fields, size_t column)
{
    if (!sw_field_is_string(fields, column) ||
        sw_column_is_among(fields->names[column], bookkeeping_names))
        return false;
    for (size_t i = 0; i < 2 * SW_COUNT_OF(pair_names); i++)
        if (sw_column_is_called(fields->names[column], pair_names[i / 2][i % 2])) return true;
    sw_json_span value = sw_field_source(fields, column);
    int gap_count = 0;
    for (size_t at = 2; at < value.size && gap_count < 2; at++)
        gap_count += value.text[at - 2] != ' ' && value.text[at - 1] == ' ' && value.text[at] > '"';
    return gap_count == 2;
}

static sw_status list_columns(const sw_data_source *source, const sw_fields *fields,
                              const sw_columns *columns, sw_buffer *list)
{
    list->size = 0;
    for (size_t i = 0; i < fields->count; i++) {
        sw_column_role role = SW_COLUMN_PASSED;
        if (i == columns->text || i == columns->second || i == columns->label)
            role = SW_COLUMN_USED;
        else if (!takes_words(source) && is_another_text(fields, i))
            role = SW_COLUMN_PASSED_TEXT;
        SW_TRY(sw_column_list_add(list, role, fields->names, i));
    }
    return SW_OK;
}

sw_status sw_labelled_read(const sw_data_source *source, const sw_fields *fields,
                           const sw_columns *columns, sw_record_parts *parts, sw_record *out)
{
    size_t label_count;
    sw_buffer *text = &parts->text;
    text->size = 0;
    SW_TRY(sw_labelled_read_labels(source, fields, columns->label, parts, &label_count, out));
    SW_TRY(takes_words(source) ? read_words(fields, columns, label_count, text)
                               : read_texts(fields, columns, text, out));
    out->form = takes_words(source) ? SW_FORM_WORDS : SW_FORM_LABELLED;
    out->text = text->data;
    out->text_size = text->size;

    /* A record that lacks a key must not have another take its place. */
    const size_t chosen[] = {columns->text, columns->second, columns->label};
    for (size_t i = 0; i < SW_COUNT_OF(chosen); i++) {
        const char *name = chosen[i] == SW_NO_COLUMN ? "" : fields->names[chosen[i]];
        out->notes.implied_key = XXH3_64bits_withSeed(name, strlen(name), out->notes.implied_key);
    }
    return list_columns(source, fields, columns, &parts->column_list);
}
