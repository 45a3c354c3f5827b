#include "cli/same_flags.h"

#include <inttypes.h>
#include <string.h>
#include <xxhash.h>

#include "base/numbers.h"
#include "cli/flags.h"
#include "train/job/agreement.h"

/* A flag that is in neither list is compared, so a new one can't be forgotten. */
static const char *const own_flags[] = {"--threads",      "--timeout", "--cache-dir", "--config",
                                        "--max-restarts", "--ranks",   NULL};
/* A host may have these elsewhere. The job compares what they hold. */
static const char *const path_flags[] = {"--model", "--data",          "--eval-data", "--out",
                                         "--trace", "--chat-template", NULL};

static bool is_among(const char *name, const char *const *names)
{
    while (*names && strcmp(name, *names) != 0) names++;
    return *names;
}

/* Arguments are bytes, and need not be UTF-8. */
static json_t *text_of(const char *text)
{
    json_t *value = json_string(text);
    return value ? value : json_sprintf("of checksum %016" PRIx64, XXH3_64bits(text, strlen(text)));
}

static json_t *list_of(const sw_paths *list)
{
    json_t *array = json_array();
    for (size_t i = 0; array && i < list->count; i++) {
        if (json_array_append_new(array, text_of(list->items[i])) == 0) continue;
        json_decref(array);
        array = NULL;
    }
    return array;
}

static json_t *value_of(const cli_flag *flag, const void *field)
{
    const char *const *text = field;
    const int *choice = field;
    const int64_t *integer = field;
    const double *real = field;
    if (is_among(flag->name, path_flags)) {
        bool is_given = flag->kind == CLI_FILES ? ((const sw_paths *)field)->count > 0 : !!*text;
        return json_string(is_given ? "given" : "not given");
    }
    switch (flag->kind) {
    case CLI_HEADING: break;
    case CLI_SWITCH: return json_string(*(const bool *)field ? "given" : "not given");
    case CLI_TEXT: return text_of(*text ? *text : "not given");
    case CLI_FILES: return list_of(field);
    case CLI_CHOICE: return json_string(*choice == SW_AUTO ? "not given" : flag->choices[*choice]);
    case CLI_INTEGER:
        return *integer == SW_AUTO ? json_string("not given") : json_integer(*integer);
    case CLI_INTEGER_OR_AUTO:
        if (*integer == SW_AUTO) return json_string("auto");
        return *integer ? json_integer(*integer) : json_string("not given");
    case CLI_REAL:
    case CLI_POSITIVE:
    case CLI_SHARE:
    case CLI_FRACTION: return *real == SW_AUTO ? json_string("not given") : json_real(*real);
    case CLI_BETAS: return json_pack("[ff]", real[0], real[1]);
    case CLI_MESH: return json_sprintf("%" PRId64 "x%" PRId64, integer[0], integer[1]);
    }
    return json_null();
}

sw_status cli_check_same_flags(sw_comm *comm, const cli_options *options)
{
    json_t *all = json_pack("{ss so}", "the command", options->argv[1], "the text",
                            list_of(&options->operands));
    for (const cli_flag *flag = cli_flags; all && flag < cli_flags + cli_flag_count; flag++) {
        /* Of two flags with one name, the second is of a command that has no ranks. */
        if (flag != cli_flag_find(flag->name) || is_among(flag->name, own_flags)) continue;
        json_t *value = value_of(flag, (const char *)options + flag->offset);
        if (json_object_set_new(all, flag->name, value) == 0) continue;
        json_decref(all);
        all = NULL;
    }
    sw_status status = sw_check_same_members(comm, "", all);
    json_decref(all);
    return status;
}
