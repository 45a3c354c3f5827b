#include "data/readers/chat.h"

#include <ctype.h>
#include <string.h>

#include "base/numbers.h"

#define MAX_MEMBERS 8

static const char *const chat_names[] = {"messages", "conversations", "conversation", "chat", NULL};
static const char *const setting_names[] = {"system", "tools", "documents", "chat_template_kwargs"};
/* Turns under these names are no whole chat to learn from. */
static const char *const partial_names[] = {"prompt",   "completion", "chosen",
                                            "rejected", "history",    NULL};

/* The columns that go to the template, and the keys by which it knows them. */
typedef struct members {
    size_t columns[MAX_MEMBERS];
    const char *keys[MAX_MEMBERS];
    size_t count;
} members;

static bool has_key(const char *text, size_t size, char quote, const char *key)
{
    char quoted[16] = {quote};
    char *end = stpcpy(quoted + 1, key);
    *end++ = quote;
    return memmem(text, size, quoted, (size_t)(end - quoted)) != NULL;
}

bool sw_is_chat(const char *text, size_t size)
{
    size_t at = 0;
    for (const char *opening = "[{"; *opening; opening++) {
        while (at < size && isspace((unsigned char)text[at])) at++;
        if (at == size || text[at++] != *opening) return false;
    }
    while (at < size && isspace((unsigned char)text[at])) at++;
    if (at == size || (text[at] != '"' && text[at] != '\'')) return false;
    char quote = text[at];
    return (has_key(text, size, quote, "role") && has_key(text, size, quote, "content")) ||
           (has_key(text, size, quote, "from") && has_key(text, size, quote, "value"));
}

bool sw_is_chat_name(const char *name)
{
    return sw_column_is_among(name, chat_names);
}

static size_t find_either(const char *const *names, size_t count, const char *one,
                          const char *other)
{
    size_t column = sw_column_find(names, count, one);
    return column == SW_NO_COLUMN ? sw_column_find(names, count, other) : column;
}

bool sw_columns_are_instructions(const char *const *names, size_t count)
{
    return sw_column_find(names, count, "instruction") != SW_NO_COLUMN &&
           find_either(names, count, "output", "response") != SW_NO_COLUMN;
}

static sw_status check_for_chat(const sw_fields *fields, size_t column, bool *is_chat)
{
    if (column == SW_NO_COLUMN) return SW_OK;
    /* Most texts show at once that they are none, and needn't be copied. */
    sw_json_span value = sw_field_source(fields, column);
    size_t start = strspn(value.text, "\" \t\r\n\\trn");
    if (start >= value.size || value.text[start] != '[') return SW_OK;
    SW_TRY(sw_field_contents(fields, column, &value));
    *is_chat |= sw_is_chat(value.text, value.size);
    return SW_OK;
}

sw_status sw_chat_strings_detect(const sw_data_source *source, const sw_fields *fields,
                                 bool *has_chat_strings)
{
    sw_columns plain;
    *has_chat_strings = false;
    if (sw_columns_choose(source, fields->names, fields->count, &plain) != SW_OK) return SW_OK;
    const size_t columns[] = {plain.prompt, plain.text};
    for (size_t i = 0; i < SW_COUNT_OF(columns); i++) {
        if (columns[i] == SW_NO_COLUMN || !sw_field_is_string(fields, columns[i])) continue;
        SW_TRY(check_for_chat(fields, columns[i], has_chat_strings));
        /* A first chat that is broken is to be refused, not to make texts of them all. */
        const char *text = sw_field_source(fields, columns[i]).text;
        *has_chat_strings |= sw_is_chat_name(fields->names[columns[i]]) &&
                             strncmp(text + !fields->row, "[{", 2) == 0;
    }
    return SW_OK;
}

static bool has_member(const members *chat, size_t column)
{
    for (size_t i = 0; i < chat->count; i++)
        if (chat->columns[i] == column) return true;
    return false;
}

static void add_member(members *chat, size_t column, const char *key)
{
    if (column == SW_NO_COLUMN || has_member(chat, column)) return;
    chat->columns[chat->count] = column;
    chat->keys[chat->count++] = key;
}

static void choose_by_name(const sw_fields *fields, members *chat)
{
    const char *const *names = fields->names;
    size_t count = fields->count;
    for (const char *const *name = chat_names; *name && chat->count == 0; name++)
        add_member(chat, sw_column_find(names, count, *name), *name);
    if (chat->count > 0 || !sw_columns_are_instructions(names, count)) return;
    add_member(chat, sw_column_find(names, count, "instruction"), "instruction");
    add_member(chat, find_either(names, count, "output", "response"), "output");
    add_member(chat, find_either(names, count, "input", "context"), "input");
    add_member(chat, sw_column_find(names, count, "history"), "history");
}

static sw_status choose_by_contents(const sw_fields *fields, members *chat)
{
    size_t only = SW_NO_COLUMN;
    for (size_t i = 0; i < fields->count; i++) {
        bool is_chat = false;
        SW_TRY(check_for_chat(fields, i, &is_chat));
        if (!is_chat) continue;
        if (only != SW_NO_COLUMN || sw_column_is_among(fields->names[i], partial_names))
            return SW_OK;
        only = i;
    }
    add_member(chat, only, "messages");
    return SW_OK;
}

static bool has_turns(const sw_fields *fields, size_t column, bool has_chat_strings)
{
    if (column == SW_NO_COLUMN) return false;
    if (sw_field_is_string(fields, column)) return has_chat_strings;
    sw_json_span value = sw_field_source(fields, column);
    if (value.text[0] != '[') return false;
    return sw_is_chat_name(fields->names[column]) ||
           value.text[1 + strspn(value.text + 1, " \t\r\n")] == '{';
}

/* A record that has both a text and a chat stays a text, unless a template was asked for. */
static sw_status choose_members(const sw_data_source *source, const sw_fields *fields,
                                const sw_columns *plain, bool has_chat_strings, members *chat)
{
    if (plain && (has_turns(fields, plain->prompt, has_chat_strings) ||
                  has_turns(fields, plain->text, has_chat_strings))) {
        add_member(chat, plain->prompt, "prompt");
        const char *whole = fields->names[plain->text];
        if (strcmp(whole, "conversations") != 0) whole = "messages";
        add_member(chat, plain->text, plain->prompt == SW_NO_COLUMN ? whole : "completion");
        return SW_OK;
    }
    if (sw_columns_are_chosen(source) || (plain && !source->chat_template)) return SW_OK;
    choose_by_name(fields, chat);
    return chat->count > 0 || plain ? SW_OK : choose_by_contents(fields, chat);
}

static sw_status write_json(const sw_fields *fields, const members *chat, sw_buffer *out)
{
    out->size = 0;
    for (size_t i = 0; i < chat->count; i++) {
        SW_TRY(sw_buffer_append_text(out, i == 0 ? "{\"" : ",\""));
        SW_TRY(sw_buffer_append_text(out, chat->keys[i]));
        SW_TRY(sw_buffer_append_text(out, "\":"));
        SW_TRY(sw_field_append_json(fields, chat->columns[i], out));
    }
    return sw_buffer_append_text(out, "}");
}

sw_status sw_chat_read(const sw_data_source *source, const sw_fields *fields,
                       const sw_columns *plain, bool has_chat_strings, sw_record_parts *parts,
                       sw_record *out)
{
    members chat = {0};
    SW_TRY(choose_members(source, fields, plain, has_chat_strings, &chat));
    if (chat.count == 0) return SW_OK;
    SW_TRY(sw_columns_check_verdict(fields,
                                    find_either(fields->names, fields->count, "kto_tag", "label")));
    /* A table without rows is asked with an empty one. */
    for (size_t i = 0; fields->row && fields->row->count > 0 && i < chat.count && i < 2; i++)
        if (chat.columns[i] >= fields->row->count)
            return SW_FAIL(SW_ERR_INPUT, "the row ends before \"%.40s\"",
                           fields->names[chat.columns[i]]);

    members listed = chat;
    for (size_t i = 0; i < SW_COUNT_OF(setting_names); i++) {
        size_t column = sw_column_find(fields->names, fields->count, setting_names[i]);
        add_member(&listed, column, setting_names[i]);
        if (column != SW_NO_COLUMN && !sw_field_is_blank(fields, column))
            add_member(&chat, column, setting_names[i]);
    }
    SW_TRY(write_json(fields, &chat, &parts->text));
    out->form = SW_FORM_CHAT;
    out->text = parts->text.data;
    out->text_size = parts->text.size;
    out->notes.has_prompt = out->notes.is_rendered = true;
    out->notes.is_instruction = strcmp(chat.keys[0], "instruction") == 0;

    parts->column_list.size = 0;
    for (size_t i = 0; i < fields->count; i++)
        SW_TRY(sw_column_list_add(&parts->column_list,
                                  has_member(&listed, i) ? SW_COLUMN_USED : SW_COLUMN_PASSED,
                                  fields->names, i));
    return SW_OK;
}
