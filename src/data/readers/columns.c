#include "data/readers/columns.h"

#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "base/numbers.h"
#include "data/utf8.h"

#define TURNS_ADVICE                                                                               \
    "these are the turns of a chat; give each chat a record, with the list of its turns as "       \
    "\"messages\""

typedef struct header {
    const char *const *names;
    size_t count;
} header;

typedef struct search {
    const char *wanted;
    size_t index, match_count;
} search;

bool sw_column_is_called(const char *name, const char *wanted)
{
    size_t end = sw_utf8_skip_spaces_back(name, strlen(name));
    size_t begin = sw_utf8_skip_spaces(name, end, 0);
    return end - begin == strlen(wanted) && strncasecmp(name + begin, wanted, end - begin) == 0;
}

bool sw_column_is_among(const char *name, const char *const *wanted)
{
    while (*wanted && !sw_column_is_called(name, *wanted)) wanted++;
    return *wanted != NULL;
}

static search find(header in, const char *given, const char *usual)
{
    search result = {given ? given : usual, SW_NO_COLUMN, 0};
    for (int is_loose = 0; is_loose < 2 && result.match_count == 0; is_loose++)
        for (size_t i = 0; i < in.count; i++) {
            const char *name = in.names[i];
            if (is_loose ? !sw_column_is_called(name, result.wanted)
                         : strcmp(name, result.wanted) != 0)
                continue;
            result.index = i;
            result.match_count++;
        }
    return result;
}

size_t sw_column_find(const char *const *names, size_t count, const char *wanted)
{
    return find((header){names, count}, NULL, wanted).index;
}

static bool has(header in, const char *name)
{
    return find(in, NULL, name).match_count > 0;
}

bool sw_columns_are_chosen(const sw_data_source *source)
{
    return source->text_column || source->prompt_column || source->completion_column;
}

bool sw_columns_are_mentioned(const sw_data_source *source, const char *const *names, size_t count)
{
    header in = {names, count};
    if (source->text_column) return find(in, source->text_column, NULL).match_count > 0;
    if (find(in, source->prompt_column, "prompt").match_count > 0 ||
        find(in, source->completion_column, "completion").match_count > 0)
        return true;
    return !source->prompt_column && !source->completion_column &&
           find(in, NULL, "text").match_count > 0;
}

static sw_status refuse_missing(header in, const char *wanted, const char *advice)
{
    char list[256] = "";
    for (size_t i = 0; i < in.count; i++) {
        size_t used = strlen(list);
        snprintf(list + used, sizeof list - used, "%s\"%.40s\"", used ? ", " : "", in.names[i]);
    }
    for (char *at = list; *at; at++)
        if ((unsigned char)*at < ' ') *at = ' ';
    return SW_FAIL(SW_ERR_INPUT, "there is no column \"%s\" (there %s %s); %s", wanted,
                   in.count > 1 ? "are" : "is", in.count > 0 ? list : "none", advice);
}

/* What to do with the columns of a well-known kind of data set, or NULL. */
static const char *advice_for_shape(header in)
{
    static const struct {
        const char *names[2], *advice;
    } shapes[] = {
        {{"role", "content"}, TURNS_ADVICE},
        {{"from", "value"}, TURNS_ADVICE},
        {{"chosen", "rejected"},
         "training on preferences is not implemented; to learn the chosen answers alone, name "
         "their column with --completion-column, or with --text-column if there is no prompt"},
        {{"label"},
         "for a classifier give --task classification, or else choose one with --text-column"},
        {{"ner_tags"}, "for these tags give --task token-classification"},
        {{"input_ids"}, "\"input_ids\" are read only from an array in JSON"}};
    for (size_t i = 0; i < SW_COUNT_OF(shapes); i++)
        if (has(in, shapes[i].names[0]) && (!shapes[i].names[1] || has(in, shapes[i].names[1])))
            return shapes[i].advice;
    return NULL;
}

static sw_status settle(header in, search found, const char *flag, sw_columns *columns, size_t *out)
{
    *out = found.index;
    if (found.match_count > 1)
        return SW_FAIL(SW_ERR_INPUT,
                       "%zu columns are called \"%s\"; choose one by its number, as in %s %zu",
                       found.match_count, found.wanted, flag, found.index + 1);
    if (found.match_count == 1) return SW_OK;
    char *end, advice[128];
    long number = strtol(found.wanted, &end, 10);
    if (*end == '\0' && number >= 1 && (size_t)number <= in.count) {
        *out = (size_t)number - 1;
        columns->is_by_name = false;
        return SW_OK;
    }
    bool is_text = strcmp(flag, "--text-column") == 0 && columns->label == SW_NO_COLUMN;
    const char *known = is_text && strcmp(found.wanted, "text") == 0 ? advice_for_shape(in) : NULL;
    snprintf(advice, sizeof advice, "choose one with %s%s", flag,
             is_text ? ", or two with --prompt-column and --completion-column" : "");
    return refuse_missing(in, found.wanted, known ? known : advice);
}

sw_status sw_column_settle(const char *const *names, size_t count, const char *wanted,
                           const char *flag, sw_columns *columns, size_t *out)
{
    header in = {names, count};
    return settle(in, find(in, NULL, wanted), flag, columns, out);
}

/* Half of a pair, or ids, is no text to fall back on. */
static bool has_other_role(const char *name)
{
    return sw_column_is_called(name, "input_ids") || sw_column_is_called(name, "prompt") ||
           sw_column_is_called(name, "completion");
}

/* Columns without a name, such as a row index, don't count. */
static size_t only_column(header in)
{
    size_t only = SW_NO_COLUMN;
    for (size_t i = 0; i < in.count; i++) {
        if (sw_column_is_called(in.names[i], "")) continue;
        if (only != SW_NO_COLUMN || has_other_role(in.names[i])) return SW_NO_COLUMN;
        only = i;
    }
    return only;
}

/* The column of that name, unless it is a half of the pair already. */
static size_t find_beside(header in, const sw_columns *pair, const char *name)
{
    size_t index = find(in, NULL, name).index;
    return index == pair->prompt || index == pair->text ? SW_NO_COLUMN : index;
}

static void complete_pair(header in, sw_columns *pair)
{
    pair->verdict = find_beside(in, pair, "label");
    if (pair->prompt >= in.count || !sw_column_is_called(in.names[pair->prompt], "instruction"))
        return;
    pair->input = find_beside(in, pair, "input");
    if (pair->input == SW_NO_COLUMN) pair->input = find_beside(in, pair, "context"); /* Dolly's */
}

sw_status sw_columns_choose(const sw_data_source *source, const char *const *names, size_t count,
                            sw_columns *out)
{
    header in = {names, count};
    search text = find(in, source->text_column, "text");
    search prompt = find(in, source->prompt_column, "prompt");
    search completion = find(in, source->completion_column, "completion");
    *out = sw_no_columns();

    bool takes_pair = source->prompt_column || source->completion_column;
    if (!takes_pair && !source->text_column) {
        takes_pair = prompt.match_count > 0 && completion.match_count > 0;
        if (takes_pair && text.match_count > 0)
            return SW_FAIL(
                SW_ERR_INPUT,
                "there are both \"text\", and \"prompt\" with \"completion\"; choose with "
                "--text-column text or --prompt-column prompt");
        out->text = only_column(in);
        out->is_by_name = out->text == SW_NO_COLUMN || text.match_count > 0;
        if (!out->is_by_name) return SW_OK;
    }
    if (!takes_pair) return settle(in, text, "--text-column", out, &out->text);
    SW_TRY(settle(in, prompt, "--prompt-column", out, &out->prompt));
    SW_TRY(settle(in, completion, "--completion-column", out, &out->text));
    complete_pair(in, out);
    return SW_OK;
}

sw_status sw_columns_join(const sw_columns *columns, const sw_fields *fields, sw_buffer *joined,
                          sw_record *out)
{
    joined->size = 0;
    out->has_prompt = columns->prompt != SW_NO_COLUMN;
    if (out->has_prompt) SW_TRY(sw_field_append_text(fields, columns->prompt, joined));
    if (columns->input != SW_NO_COLUMN) {
        size_t instruction_size = joined->size;
        if (instruction_size > 0) SW_TRY(sw_buffer_append_text(joined, "\n\n"));
        size_t input_start = joined->size;
        SW_TRY(sw_field_append_text(fields, columns->input, joined));
        if (joined->size == input_start) joined->size = instruction_size;
    }
    out->prompt_size = joined->size;
    SW_TRY(sw_field_append_text(fields, columns->text, joined));
    out->text = joined->data;
    out->text_size = joined->size;
    return SW_OK;
}

sw_status sw_columns_check_verdict(const sw_fields *fields, size_t column)
{
    if (column == SW_NO_COLUMN) return SW_OK;
    sw_json_span value = sw_field_source(fields, column);
    if (value.size != strlen("false") || strncasecmp(value.text, "false", value.size) != 0)
        return SW_OK;
    return SW_FAIL(
        SW_ERR_INPUT,
        "\"%s\" is false, so the model would learn a completion that is not wanted; "
        "training on preferences (KTO) is not implemented, so keep only the records that "
        "are labelled true",
        fields->names[column]);
}

sw_status sw_column_list_add(sw_buffer *list, sw_column_role role, const char *const *names,
                             size_t column)
{
    char number[32] = "";
    if (sw_column_is_called(names[column], ""))
        snprintf(number, sizeof number, "column %zu", column + 1);
    const char *name = number[0] ? number : names[column];
    SW_TRY(sw_buffer_append(list, &(char){(char)role}, 1));
    return sw_buffer_append(list, name, strlen(name) + 1);
}

sw_status sw_columns_list(const sw_columns *columns, const char *const *names, size_t count,
                          sw_buffer *list)
{
    list->size = 0;
    for (size_t i = 0; i < count; i++) {
        sw_column_role role = i == columns->prompt || i == columns->text ? SW_COLUMN_USED
                              : i == columns->input                      ? SW_COLUMN_INPUT
                                                                         : SW_COLUMN_PASSED;
        SW_TRY(sw_column_list_add(list, role, names, i));
    }
    return SW_OK;
}

void sw_record_parts_free(sw_record_parts *parts)
{
    sw_buffer_free(&parts->text);
    sw_buffer_free(&parts->label_text);
    sw_buffer_free(&parts->column_list);
    sw_buffer_free(&parts->scratch);
}
