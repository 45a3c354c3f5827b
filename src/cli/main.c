#include <stdio.h>
#include <string.h>

#include "base/numbers.h"
#include "cli/commands.h"
#include "cli/help.h"
#include "cli/ranks.h"
#include "cli/streams.h"
#include "cli/suggest.h"

static int run_program(const cli_options *options)
{
    return cli_launch(options, (char *const *)options->operands.items);
}

static const cli_command commands[] = {
    {"train", CLI_TRAIN, "--model M --data FILE... --out DIR [FLAGS]",
     "Trains a model, and saves it as a Hugging Face folder.",
     "-n 2 --model bert-tiny --data corpus.txt --out run", .run = cli_train},
    {"eval", CLI_EVAL, "--model M --data FILE... [FLAGS]",
     "Prints a model's loss and scores, such as its accuracy, as JSON.",
     "--model run/model --data held-out.txt", .run = cli_eval},
    {"predict", CLI_PREDICT, "--model M [FLAGS] TEXT [SECOND]",
     "Continues a text, fills each [MASK] of it, or gives its label.",
     "--model run/model \"The capital of France is [MASK].\"", .operand = "the text",
     .max_operands = 2, .run = cli_predict},
    {"tokenize", CLI_TOKENIZE, "--model M [FLAGS] [FILE...]",
     "Prints a JSON array of ids for each record of a file or of stdin.",
     "--model google-bert/bert-base-uncased corpus.txt", .max_operands = SIZE_MAX,
     .run = cli_tokenize},
    {"download", CLI_DOWNLOAD, "M", "Puts a hub model in the cache, for hosts without a network.",
     "google-bert/bert-base-uncased", .operand = "the model's name", .max_operands = 1,
     .run = cli_download},
    {"plan", CLI_PLAN, "--model M -n RANKS [FLAGS]",
     "Works out memory and traffic under each strategy, without training.",
     "--model google-bert/bert-base-uncased -n 8 --ranks-per-host 4", .run = cli_plan},
    {"check", CLI_CHECK, "[-n RANKS] [--out DIR] [FLAGS]",
     "Tries this machine or cluster: kernels, transport, links and --out.", "-n 4 --out run",
     .run = cli_check},
    {"inspect", CLI_INSPECT, "[--json] CHECKPOINT",
     "Describes a checkpoint, or a run's newest, and verifies its checksums.",
     "run/checkpoints/step-000500", .operand = "the checkpoint", .max_operands = 1,
     .run = cli_inspect},
    {"export", CLI_EXPORT, "CHECKPOINT --out DIR [--ema]",
     "Writes a checkpoint's weights as a Hugging Face folder.",
     "run/checkpoints/step-000500 --out model-500", .operand = "the checkpoint", .max_operands = 1,
     .run = cli_export},
    {"run", CLI_RUN, "-n RANKS -- PROGRAM [ARGUMENT...]",
     "Starts your own program as ranks on this host.", "-n 4 -- ./my-trainer data.bin",
     .operand = "the program", .max_operands = SIZE_MAX, .run = run_program},
};

static sw_status find_command(const char *name, const cli_command **out)
{
    cli_suggestion suggestion = {.typed = name};
    for (size_t i = 0; i < SW_COUNT_OF(commands); i++) {
        *out = &commands[i];
        if (strcmp(name, commands[i].name) == 0) return SW_OK;
        cli_suggestion_offer(&suggestion, commands[i].name);
    }
    if (suggestion.best)
        return SW_FAIL(SW_ERR_ARGUMENT, "unknown command '%s'; did you mean '%s'?", name,
                       suggestion.best);
    return SW_FAIL(SW_ERR_ARGUMENT, "unknown command '%s'; see 'shardwright --help'", name);
}

static int run_command(int argc, char **argv, bool wants_help)
{
    const cli_command *command = NULL;
    cli_options options = {.help = wants_help};
    int exit_status = 0;
    sw_status status = find_command(argv[wants_help ? 2 : 1], &command);
    if (status == SW_OK && !wants_help) status = cli_options_parse(command, argc, argv, &options);
    if (status != SW_OK)
        exit_status = cli_fail_once(status);
    else if (options.help)
        cli_help_command(command);
    else
        exit_status = command->run(&options);
    cli_options_free(&options);
    return exit_status;
}

int main(int argc, char **argv)
{
    cli_console console = cli_console_open();
    sw_status status = cli_streams_reserve();
    if (status != SW_OK) return cli_finish(&console, status);
    if (argc < 2) {
        cli_help_overview(stderr, commands, SW_COUNT_OF(commands));
        return CLI_EXIT_BAD_INPUT;
    }
    const char *first = argv[1];
    bool wants_help = !strcmp(first, "--help") || !strcmp(first, "-h") || !strcmp(first, "help");
    int exit_status = 0;
    if (strcmp(first, "--version") == 0)
        printf("shardwright %s\n", sw_version());
    else if (strcmp(first, "--man") == 0)
        cli_help_manual(commands, SW_COUNT_OF(commands));
    else if (wants_help && argc == 2)
        cli_help_overview(stdout, commands, SW_COUNT_OF(commands));
    else
        exit_status = run_command(argc, argv, wants_help);

    return exit_status != 0 ? exit_status : cli_finish(&console, cli_flush());
}
