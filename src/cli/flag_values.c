/* From the text of a flag's value to its field. */
#include <inttypes.h>
#include <pwd.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/file.h"
#include "base/memory.h"
#include "base/numbers.h"
#include "cli/flags.h"

/* Kernels take these numbers in fp32. */
#define MIN_POSITIVE 1e-37
#define MAX_REAL 1e38

cli_value_name cli_flag_value_name(const cli_flag *flag)
{
    cli_value_name out = {""};
    if (flag->value_name) snprintf(out.text, sizeof out.text, "%s", flag->value_name);
    for (int i = 0; flag->choices && flag->choices[i]; i++) {
        size_t length = strlen(out.text);
        snprintf(out.text + length, sizeof out.text - length, "%s%s", i ? "|" : "",
                 flag->choices[i]);
    }
    return out;
}

/* Each reader takes a number that `terminator` follows, and moves `*text` past both. */

static bool read_integer(const cli_flag *flag, const char **text, char terminator, int64_t *out)
{
    char *end;
    errno = 0;
    *out = strtoll(*text, &end, 10);
    bool is_number = end != *text && *end == terminator && errno == 0;
    *text = end + 1;
    return is_number && *out >= flag->min && *out <= flag->max;
}

static bool read_real(const char **text, char terminator, double limit, double *out)
{
    char *end;
    *out = strtod(*text, &end);
    bool is_number = end != *text && *end == terminator;
    *text = end + 1;
    return is_number && *out >= 0 && *out < limit;
}

static bool read_choice(const cli_flag *flag, const char *text, int *out)
{
    for (*out = 0; flag->choices[*out]; ++*out)
        if (strcmp(text, flag->choices[*out]) == 0) return true;
    return false;
}

static bool read_value(const cli_flag *flag, const char *text, void *field)
{
    double *real = field;
    int64_t *integer = field;
    sw_paths *paths = field;
    switch (flag->kind) {
    case CLI_HEADING: return false;
    case CLI_SWITCH: *(bool *)field = true; return true;
    case CLI_TEXT: *(const char **)field = text; return text[0] != '\0';
    case CLI_FILES: paths->items[paths->count++] = text; return text[0] != '\0';
    case CLI_CHOICE: return read_choice(flag, text, field);
    case CLI_INTEGER: return read_integer(flag, &text, '\0', integer);
    case CLI_INTEGER_OR_AUTO:
        *integer = SW_AUTO;
        return strcmp(text, "auto") == 0 || read_integer(flag, &text, '\0', integer);
    case CLI_REAL: return read_real(&text, '\0', MAX_REAL, real);
    case CLI_POSITIVE: return read_real(&text, '\0', MAX_REAL, real) && *real >= MIN_POSITIVE;
    case CLI_FRACTION: return read_real(&text, '\0', 1, real);
    case CLI_SHARE: return read_real(&text, '\0', MAX_REAL, real) && *real > 0 && *real <= 1;
    case CLI_BETAS: return read_real(&text, ',', 1, real) && read_real(&text, '\0', 1, real + 1);
    case CLI_MESH:
        return read_integer(flag, &text, 'x', integer) &&
               read_integer(flag, &text, '\0', integer + 1);
    }
    return false;
}

/* A list's capacity is the power of two that holds it. */
static sw_status make_room(sw_paths *list)
{
    if (list->count & (list->count - 1)) return SW_OK;
    const char **items = sw_realloc(list->items, list->count ? 2 * list->count : 1, sizeof *items);
    if (items) list->items = items;
    return items ? SW_OK : SW_ERR_MEMORY;
}

static bool takes_paths(const cli_flag *flag)
{
    static const char *const names[] = {"FILE", "FILE...", "DIR", "M"};
    for (size_t i = 0; flag->value_name && i < SW_COUNT_OF(names); i++)
        if (strcmp(flag->value_name, names[i]) == 0) return true;
    return false;
}

/* Of this process's user if `user` is empty. NULL if there is none. */
static const char *home_of(const char *user)
{
    const char *home = getenv("HOME");
    if (!user[0] && home && home[0]) return home;
    const struct passwd *entry = user[0] ? getpwnam(user) : getpwuid(getuid());
    return entry ? entry->pw_dir : NULL;
}

/* Does what a shell does to ~ and ~USER, and leaves undone in --flag=~/x and in --config. */
static sw_status expand_home(const char **text)
{
    static json_t *expanded; /* they last as long as the arguments that they stand for */
    if ((*text)[0] != '~') return SW_OK;
    sw_path user, path;
    const char *rest = *text + strcspn(*text, "/");
    SW_TRY(sw_path_format(&user, "%.*s", (int)(rest - *text - 1), *text + 1));
    const char *home = home_of(user.text);
    if (!home && user.text[0]) return SW_OK;
    if (!home) return SW_FAIL(SW_ERR_ARGUMENT, "%s: there is no home folder; set HOME", *text);

    SW_TRY(sw_path_format(&path, "%s%s", home, rest));
    if (!expanded) expanded = json_array();
    json_t *kept = json_string_nocheck(path.text);
    if (json_array_append_new(expanded, kept) != 0) return SW_FAIL(SW_ERR_MEMORY, "out of memory");
    *text = json_string_value(kept);
    return SW_OK;
}

sw_status cli_flag_store(const cli_flag *flag, const char *text, cli_options *options)
{
    void *field = (char *)options + flag->offset;
    options->given[flag - cli_flags] = true;
    if (takes_paths(flag)) SW_TRY(expand_home(&text));
    if (flag->kind == CLI_FILES) SW_TRY(make_room(field));
    if (read_value(flag, text, field)) return SW_OK;

    static const char *const expected_by_kind[] = {
        [CLI_TEXT] = "a name",
        [CLI_FILES] = "names",
        [CLI_REAL] = "a number from 0 to below 1e38",
        [CLI_POSITIVE] = "a number from 1e-37 to below 1e38",
        [CLI_FRACTION] = "a number from 0 to below 1",
        [CLI_SHARE] = "a number above 0 and at most 1",
        [CLI_BETAS] = "two numbers from 0 to below 1, such as 0.9,0.999",
        [CLI_MESH] = "replicas and shards, such as 2x4"};
    cli_value_name expected = cli_flag_value_name(flag);
    if (flag->kind == CLI_INTEGER || flag->kind == CLI_INTEGER_OR_AUTO)
        snprintf(expected.text, sizeof expected.text,
                 "%sa whole number from %" PRId64 " to %" PRId64,
                 flag->kind == CLI_INTEGER ? "" : "auto or ", flag->min, flag->max);
    else if (expected_by_kind[flag->kind])
        snprintf(expected.text, sizeof expected.text, "%s", expected_by_kind[flag->kind]);
    return SW_FAIL(SW_ERR_ARGUMENT, "%s%s%s takes %s, not '%s'",
                   flag->short_name ? flag->short_name : "", flag->short_name ? "/" : "",
                   flag->name, expected.text, text);
}
