#include "data/readers/columns.h"

#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "base/numbers.h"
#include "data/readers/chat.h"
#include "data/utf8.h"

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
        {{"messages"}, "\"messages\" is taken for a chat, and " SW_CHAT_ADVICE},
        {{"conversations"}, "\"conversations\" is taken for a chat, and " SW_CHAT_ADVICE},
        {{"role", "content"}, "these are the turns of a chat, and " SW_CHAT_ADVICE},
        {{"from", "value"}, "these are the turns of a chat, and " SW_CHAT_ADVICE},
        {{"instruction", "output"},
         "these are Alpaca's columns, and its template is not implemented; --prompt-column "
         "instruction --completion-column output makes plain pairs of them, with any \"input\" "
         "after the instruction"},
        {{"chosen", "rejected"},
         "training on preferences is not implemented; to learn the chosen answers alone, name "
         "their column with --completion-column, or with --text-column if there is no prompt"},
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
    bool is_text = strcmp(flag, "--text-column") == 0;
    const char *known = is_text && strcmp(found.wanted, "text") == 0 ? advice_for_shape(in) : NULL;
    snprintf(advice, sizeof advice, "choose one with %s%s", flag,
             is_text ? ", or two with --prompt-column and --completion-column" : "");
    return refuse_missing(in, found.wanted, known ? known : advice);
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
    *out = (sw_columns){SW_NO_COLUMN, SW_NO_COLUMN, SW_NO_COLUMN, SW_NO_COLUMN, true};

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

sw_status sw_columns_join(const sw_columns *columns,
                          sw_status (*append)(void *context, size_t column, sw_buffer *out),
                          void *context, sw_buffer *joined, sw_record *out)
{
    joined->size = 0;
    out->has_prompt = columns->prompt != SW_NO_COLUMN;
    if (out->has_prompt) SW_TRY(append(context, columns->prompt, joined));
    if (columns->input != SW_NO_COLUMN) {
        size_t instruction_size = joined->size;
        if (instruction_size > 0) SW_TRY(sw_buffer_append_text(joined, "\n\n"));
        size_t input_start = joined->size;
        SW_TRY(append(context, columns->input, joined));
        if (joined->size == input_start) joined->size = instruction_size;
    }
    out->prompt_size = joined->size;
    SW_TRY(append(context, columns->text, joined));
    out->text = joined->data;
    out->text_size = joined->size;
    return SW_OK;
}

sw_status sw_columns_check_verdict(const char *value, size_t size)
{
    if (size != strlen("false") || strncasecmp(value, "false", size) != 0) return SW_OK;
    return SW_FAIL(
        SW_ERR_INPUT,
        "\"label\" is false, so the model would learn a completion that is not wanted; "
        "training on preferences (KTO) is not implemented, so keep only the records that "
        "are labelled true");
}

sw_status sw_column_list_add(sw_buffer *list, sw_column_role role, const char *name)
{
    SW_TRY(sw_buffer_append(list, &(char){(char)role}, 1));
    return sw_buffer_append(list, name, strlen(name) + 1);
}

sw_status sw_columns_list(const sw_columns *columns, const char *const *names, size_t count,
                          sw_buffer *list)
{
    list->size = 0;
    for (size_t i = 0; i < count; i++) {
        char number[32] = "";
        if (sw_column_is_called(names[i], "")) snprintf(number, sizeof number, "column %zu", i + 1);
        sw_column_role role = i == columns->prompt || i == columns->text ? SW_COLUMN_USED
                              : i == columns->input                      ? SW_COLUMN_INPUT
                                                                         : SW_COLUMN_PASSED;
        SW_TRY(sw_column_list_add(list, role, number[0] ? number : names[i]));
    }
    return SW_OK;
}
