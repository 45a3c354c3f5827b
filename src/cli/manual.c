/* The manual page, in roff, from the same tables as --help. */
#include "base/numbers.h"
#include "cli/flags.h"
#include "cli/help.h"

static const char opening[] =
    ".SH NAME\n"
    "shardwright \\- data-parallel and fully sharded training\n"
    ".SH DESCRIPTION\n"
    "Trains and evaluates Hugging Face models as one or more ranks, which are processes on this\n"
    "host, or on several under\n.BR mpirun (1)\nor\n.BR srun (1).\n"
    "With the same seed and batch sizes, the weights have the same bits for every number of ranks\n"
    "and threads and every strategy.\n"
    "Results go to standard output, progress and messages to standard error.\n";

typedef struct entry {
    const char *section, *name, *text;
} entry;

static const entry closing[] = {
    {"FILES", "DIR/model/", "The trained model, as a folder that transformers loads."},
    {NULL, "DIR/model-ema/", "The same for the moving average, with --ema."},
    {NULL, "DIR/model-best/", "The same for the lowest held-out loss, with --keep-best."},
    {NULL, "DIR/adapter/, DIR/adapter-ema/, DIR/adapter-best/",
     "With LoRA, the adapters of each of those, as folders that PEFT loads."},
    {NULL, "DIR/checkpoints/", "What --resume, inspect and export read."},
    {NULL, "DIR/metrics.jsonl", "A line of JSON for each step and each evaluation."},
    {NULL, "DIR/report.html", "Loss, rate, speed and memory as plots, kept current."},
    {NULL, "DIR/tensorboard/", "The same figures as TensorBoard events."},
    {"ENVIRONMENT", "HF_HOME, HF_HUB_CACHE, HF_TOKEN, HF_ENDPOINT, HF_HUB_OFFLINE",
     "Where models come from and are kept, as for huggingface_hub."},
    {NULL, "SHARDWRIGHT_MAPPING", "With 0, ranks on one host exchange messages as hosts do."},
    {NULL, "SHARDWRIGHT_MAX_ISA",
     "The highest instruction set to use: baseline, avx2, avx512, avx512_bf16 or amx."},
    {NULL, "SHARDWRIGHT_PYTHON",
     "The Python, with Jinja2 and pyarrow, for chats, Parquet and Arrow."},
    {"EXIT STATUS", "0", "Done."},
    {NULL, "1", "Failed."},
    {NULL, "2", "A wrong call or bad input."},
    {NULL, "130, 143", "Stopped by SIGINT, or by SIGTERM or SIGUSR1, after saving."},
};

static void put_text(const char *text)
{
    for (; *text; text++) {
        if (*text == '-' || *text == '\\' || *text == '\'')
            fputs(*text == '-' ? "\\-" : *text == '\\' ? "\\e" : "\\(aq", stdout);
        else
            putchar(*text);
    }
}

static void put_line(const char *before, const char *text, const char *after)
{
    printf("%s\\&", before);
    put_text(text);
    printf("%s\n", after);
}

static void put_command(const cli_command *command)
{
    printf(".TP\n\\fBshardwright %s\\fR ", command->name);
    put_line("", command->usage, "");
    put_line("", command->summary, "");
}

static void put_flag(const cli_flag *flag, const cli_command *commands, size_t command_count)
{
    fputs(".TP\n\\fB", stdout);
    if (flag->short_name) printf("\\%s, ", flag->short_name);
    put_text(flag->name);
    put_line("\\fI ", cli_flag_value_name(flag).text, "\\fR");
    put_line("", flag->help, "");
    const char *separator = "(";
    for (size_t i = 0; i < command_count; i++) {
        if (!(flag->commands & commands[i].bit)) continue;
        printf("%s%s", separator, commands[i].name);
        separator = ", ";
    }
    puts(")");
}

void cli_help_manual(const cli_command *commands, size_t command_count)
{
    printf(".TH SHARDWRIGHT 1 \"\" \"shardwright %s\" \"User Commands\"\n.nh\n.ad l\n%s",
           sw_version(), opening);
    puts(".SH COMMANDS");
    for (size_t i = 0; i < command_count; i++) put_command(&commands[i]);

    puts(".SH OPTIONS\nThe commands that take a flag follow it in parentheses.");
    for (const cli_flag *flag = cli_flags; flag < cli_flags + cli_flag_count; flag++) {
        if (flag->kind == CLI_HEADING)
            put_line(".SS ", flag->help, "");
        else
            put_flag(flag, commands, command_count);
    }
    for (const entry *each = closing; each < closing + SW_COUNT_OF(closing); each++) {
        if (each->section) printf(".SH %s\n", each->section);
        put_line(".TP\n\\fB", each->name, "\\fR");
        put_line("", each->text, "");
    }
    puts(".SH EXAMPLES");
    for (size_t i = 0; i < command_count; i++) {
        printf(".PP\nshardwright %s ", commands[i].name);
        put_line("", commands[i].example, "");
    }
}
