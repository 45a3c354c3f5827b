#include "data/readers/columns.h"

#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "data/utf8.h"

typedef struct header {
    const char *const *names;
    size_t count;
} header;

typedef struct search {
    const char *wanted;
    size_t index, match_count;
} search;

static bool is_alike(const char *name, const char *wanted)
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
            if (is_loose ? !is_alike(name, result.wanted) : strcmp(name, result.wanted) != 0)
                continue;
            result.index = i;
            result.match_count++;
        }
    return result;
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
    return SW_FAIL(SW_ERR_INPUT, "there is no column \"%s\" (there %s %s); choose %s", wanted,
                   in.count > 1 ? "are" : "is", in.count > 0 ? list : "none", advice);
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
    snprintf(advice, sizeof advice, "one with %s%s", flag,
             is_text ? ", or two with --prompt-column and --completion-column" : "");
    return refuse_missing(in, found.wanted, advice);
}

/* Half of a pair, or ids, is no text to fall back on. */
static bool has_other_role(const char *name)
{
    return is_alike(name, "input_ids") || is_alike(name, "prompt") || is_alike(name, "completion");
}

/* Columns without a name, such as a row index, don't count. */
static size_t only_column(header in)
{
    size_t only = SW_NO_COLUMN;
    for (size_t i = 0; i < in.count; i++) {
        if (is_alike(in.names[i], "")) continue;
        if (only != SW_NO_COLUMN || has_other_role(in.names[i])) return SW_NO_COLUMN;
        only = i;
    }
    return only;
}

sw_status sw_columns_choose(const sw_data_source *source, const char *const *names, size_t count,
                            sw_columns *out)
{
    header in = {names, count};
    search text = find(in, source->text_column, "text");
    search prompt = find(in, source->prompt_column, "prompt");
    search completion = find(in, source->completion_column, "completion");
    *out = (sw_columns){SW_NO_COLUMN, SW_NO_COLUMN, true};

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
    return settle(in, completion, "--completion-column", out, &out->text);
}
