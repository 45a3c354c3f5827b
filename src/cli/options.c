#include "cli/options.h"

#include <stdio.h>
#include <string.h>

#include "base/memory.h"
#include "base/numbers.h"
#include "cli/config.h"
#include "cli/flags.h"

typedef struct parser {
    const cli_command *command;
    char **next; /* the arguments still to read, up to a NULL */
    cli_options *options;
} parser;

static bool is_flag(const char *argument)
{
    return argument[0] == '-' && argument[1] != '\0';
}

static sw_status refuse_flag(const cli_command *command, const char *name)
{
    if (cli_flag_find(name))
        return SW_FAIL(SW_ERR_ARGUMENT, "%s is not a flag of %s; see 'shardwright %s --help'", name,
                       command->name, command->name);
    const char *meant = cli_flag_suggest(name, command->bit);
    if (meant) return SW_FAIL(SW_ERR_ARGUMENT, "unknown flag %s; did you mean %s?", name, meant);
    return SW_FAIL(SW_ERR_ARGUMENT, "unknown flag %s; see 'shardwright %s --help'", name,
                   command->name);
}

/* Takes "--name value", "--name=value", "-n value" and "-n4". */
static sw_status read_flag(parser *state, const char *argument)
{
    bool is_short_with_number = argument[1] != '-' && argument[2] >= '0' && argument[2] <= '9';
    size_t length = is_short_with_number ? 2 : strcspn(argument, "=");
    const char *value = argument[length] ? argument + length + (argument[length] == '=') : NULL;
    char name[128];
    snprintf(name, sizeof name, "%.*s", (int)length, argument);

    const cli_flag *flag = cli_flag_of(name, state->command->bit);
    if (!flag) return refuse_flag(state->command, name);
    if (flag->kind == CLI_SWITCH)
        return value ? SW_FAIL(SW_ERR_ARGUMENT, "%s takes no value", name)
                     : cli_flag_store(flag, "", state->options);

    if (!value && *state->next && strncmp(*state->next, "--", 2) != 0) value = *state->next++;
    if (!value)
        return SW_FAIL(SW_ERR_ARGUMENT, "%s needs a value: %s", name,
                       cli_flag_value_name(flag).text);
    SW_TRY(cli_flag_store(flag, value, state->options));
    while (flag->kind == CLI_FILES && *state->next && !is_flag(*state->next))
        SW_TRY(cli_flag_store(flag, *state->next++, state->options));
    return SW_OK;
}

static sw_status read_arguments(parser *state)
{
    const cli_command *command = state->command;
    sw_paths *operands = &state->options->operands;
    bool flags_ended = false;
    while (*state->next && !state->options->help) {
        const char *argument = *state->next++;
        if (!flags_ended && strcmp(argument, "--") == 0) {
            flags_ended = true;
        } else if (!flags_ended && is_flag(argument)) {
            SW_TRY(read_flag(state, argument));
        } else if (operands->count < command->max_operands) {
            operands->items[operands->count++] = argument;
            flags_ended |= command->bit == CLI_RUN; /* what follows is the program's own */
        } else {
            return SW_FAIL(SW_ERR_ARGUMENT, "unexpected argument '%s'; usage: shardwright %s %s",
                           argument, command->name, command->usage);
        }
    }
    return SW_OK;
}

static void free_lists(cli_options *options)
{
    sw_free(options->operands.items);
    for (const cli_flag *flag = cli_flags; flag < cli_flags + cli_flag_count; flag++)
        if (flag->kind == CLI_FILES) sw_free(((sw_paths *)((char *)options + flag->offset))->items);
}

/* Lays the command line and --config over `defaults`. */
static sw_status parse_over(const cli_command *command, int argc, char **argv, sw_settings defaults,
                            cli_options *options)
{
    const sw_comm_config comm = SW_COMM_CONFIG_INIT;
    free_lists(options);
    *options = (cli_options){
        .settings = defaults, .timeout_s = comm.timeout_s, .argv = argv, .config = options->config};
    options->operands.items = sw_calloc((size_t)argc, sizeof(char *));
    if (!options->operands.items) return SW_ERR_MEMORY;
    parser state = {command, argv + 2, options};
    SW_TRY(read_arguments(&state));
    return options->config_path && !options->help ? cli_config_apply(command, options) : SW_OK;
}

static sw_status check_complete(const cli_command *command, const cli_options *options)
{
    const char *missing = options->operands.count ? NULL : command->operand;
    for (size_t i = cli_flag_count; i-- > 0;) {
        const cli_flag *flag = &cli_flags[i];
        if (flag->required && (flag->commands & command->bit) && !options->given[i])
            missing = flag->name;
    }
    if (missing)
        return SW_FAIL(SW_ERR_ARGUMENT, "%s is missing; usage: shardwright %s %s", missing,
                       command->name, command->usage);
    if (cli_options_has(options, "--steps") && cli_options_has(options, "--epochs"))
        return SW_FAIL(SW_ERR_ARGUMENT, "--steps and --epochs both set the run's length; give one");
    return SW_OK;
}

/* A plan may be for GPUs that are elsewhere. */
static sw_status choose_device(const cli_command *command, cli_options *options)
{
    int *device = &options->settings.device;
    bool is_given = cli_options_has(options, "--device");
    if (!cli_flag_of("--device", command->bit) || (is_given && *device == SW_DEVICE_CPU))
        return SW_OK;
    int gpu_count = sw_cuda_device_count();
    if (gpu_count) *device = SW_DEVICE_CUDA;
    if (cli_flag_of("--ranks", command->bit)) options->gpu_count = gpu_count;
    if (gpu_count || !is_given || command->bit == CLI_PLAN) return SW_OK;
    return SW_FAIL_WITHIN(SW_ERR_UNSUPPORTED, "--device cuda");
}

sw_status cli_options_parse(const cli_command *command, int argc, char **argv, cli_options *options)
{
    /* The defaults depend on the model and the optimizer, which a first reading finds. */
    *options = (cli_options){0};
    SW_TRY(parse_over(command, argc, argv, sw_settings_default(NULL, SW_ADAMW), options));
    if (options->help) return SW_OK;
    sw_settings defaults =
        sw_settings_default(options->settings.model, (sw_algorithm)options->settings.algorithm);
    SW_TRY(parse_over(command, argc, argv, defaults, options));
    SW_TRY(check_complete(command, options));
    return choose_device(command, options);
}

void cli_options_free(cli_options *options)
{
    free_lists(options);
    json_decref(options->config);
}

bool cli_options_has(const cli_options *options, const char *name)
{
    const cli_flag *flag = cli_flag_find(name);
    return flag && options->given[flag - cli_flags];
}

int64_t cli_options_rank_count(const cli_options *options)
{
    const int64_t *mesh = options->settings.mesh;
    if (options->rank_count) return options->rank_count;
    return mesh[0] ? mesh[0] * mesh[1] : sw_max(options->gpu_count, 1);
}
