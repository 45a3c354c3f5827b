#include "cli/config.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/json.h"
#include "base/numbers.h"
#include "cli/flags.h"

#define WORD_CAPACITY 128

/* Takes "batch_size" and "batch-size". */
static sw_status find_flag(const char *key, const cli_flag **out)
{
    char name[WORD_CAPACITY];
    snprintf(name, sizeof name, "--%s", key);
    for (char *next = name; (next = strchr(next, '_'));) *next = '-';
    *out = cli_flag_find(name);
    if (*out && strcmp(name, "--config") != 0 && strcmp(name, "--help") != 0) return SW_OK;

    const char *meant = *out ? NULL : cli_flag_suggest(name, ~0U);
    if (meant)
        return SW_FAIL(SW_ERR_ARGUMENT, "unknown setting \"%s\"; did you mean \"%s\"?", key,
                       meant + strlen("--"));
    return SW_FAIL(SW_ERR_ARGUMENT, "unknown setting \"%s\"", key);
}

/* With as few digits as give the same value, so that a message quotes what the file says. */
static void append_number(char *text, const json_t *number)
{
    size_t length = strlen(text);
    if (json_is_integer(number)) {
        snprintf(text + length, WORD_CAPACITY - length, "%" JSON_INTEGER_FORMAT,
                 json_integer_value(number));
        return;
    }
    for (int digits = 15; digits <= 17; digits++) {
        snprintf(text + length, WORD_CAPACITY - length, "%.*g", digits, json_real_value(number));
        if (strtod(text + length, NULL) == json_real_value(number)) return;
    }
}

static sw_status store_one(const cli_flag *flag, const json_t *value, cli_options *options)
{
    if (json_is_string(value)) return cli_flag_store(flag, json_string_value(value), options);

    char text[WORD_CAPACITY] = "";
    bool keeps_text = flag->kind == CLI_TEXT || flag->kind == CLI_FILES;
    const json_t *first = json_array_get(value, 0), *second = json_array_get(value, 1);
    if (json_is_number(value) && !keeps_text) {
        append_number(text, value);
    } else if (json_array_size(value) == 2 && json_is_number(first) && json_is_number(second) &&
               !keeps_text) {
        append_number(text, first);
        text[strlen(text)] = flag->kind == CLI_MESH ? 'x' : ',';
        append_number(text, second);
    } else {
        return SW_FAIL(SW_ERR_ARGUMENT, "%s takes %s%s", flag->name, cli_flag_value_name(flag).text,
                       keeps_text ? ", in quotes" : "");
    }
    return cli_flag_store(flag, text, options);
}

static sw_status store(const cli_flag *flag, const json_t *value, cli_options *options)
{
    if (flag->kind == CLI_SWITCH) {
        if (!json_is_boolean(value))
            return SW_FAIL(SW_ERR_ARGUMENT, "%s takes true or false", flag->name);
        return json_is_true(value) ? cli_flag_store(flag, "", options) : SW_OK;
    }
    if (flag->kind != CLI_FILES || !json_is_array(value)) return store_one(flag, value, options);
    for (size_t i = 0; i < json_array_size(value); i++)
        SW_TRY(store_one(flag, json_array_get(value, i), options));
    return SW_OK;
}

/* Of two flags that set one thing, a typed one also overrides the other in the file. */
static bool is_overridden(const cli_flag *flag, const cli_options *typed)
{
    static const char *const rivals[][2] = {{"--steps", "--epochs"},
                                            {"--warmup-steps", "--warmup-ratio"},
                                            {"--eval-data", "--eval-fraction"}};
    for (size_t i = 0; i < SW_COUNT_OF(rivals); i++)
        if (strcmp(flag->name, rivals[i][0]) == 0 || strcmp(flag->name, rivals[i][1]) == 0)
            return cli_options_has(typed, rivals[i][0]) || cli_options_has(typed, rivals[i][1]);
    return cli_options_has(typed, flag->name);
}

sw_status cli_config_apply(const cli_command *command, cli_options *options)
{
    if (!options->config) SW_TRY(sw_json_read(options->config_path, &options->config));
    const cli_options typed = *options;
    const char *key;
    json_t *value;
    json_object_foreach (options->config, key, value) {
        const cli_flag *flag = NULL;
        sw_status status = find_flag(key, &flag);
        if (status == SW_OK && (flag->commands & command->bit) && !json_is_null(value) &&
            !is_overridden(flag, &typed))
            status = store(flag, value, options);
        if (status != SW_OK) return SW_FAIL_WITHIN(status, "%s", options->config_path);
    }
    return SW_OK;
}
