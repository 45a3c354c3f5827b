/* A command line, parsed. */
#ifndef SW_CLI_OPTIONS_H
#define SW_CLI_OPTIONS_H

#include <jansson.h>

#include "train/settings.h"

typedef enum cli_command_bit {
    CLI_TRAIN = 1,
    CLI_EVAL = 2,
    CLI_PREDICT = 4,
    CLI_TOKENIZE = 8,
    CLI_PLAN = 16,
    CLI_RUN = 32,
    CLI_INSPECT = 64,
    CLI_EXPORT = 128,
    CLI_DOWNLOAD = 256,
    CLI_CHECK = 512
} cli_command_bit;

#define CLI_MAX_FLAGS 128

/* Borrows its strings from argv and from `config`. */
typedef struct cli_options {
    sw_settings settings;
    int64_t rank_count;   /* 0 if not given */
    int gpu_count;        /* that this process sees, if it is to use one */
    int64_t thread_count; /* 0 divides the cores */
    int64_t ranks_per_host;
    double timeout_s;
    int64_t top_count;
    int64_t max_new_tokens; /* 0 if not given */
    bool chats;
    const char *system_text; /* or NULL */
    double temperature;      /* 0 if not given; cli_options_has() tells that from a typed 0 */
    double top_p;            /* 0 if not given */
    int64_t top_k;           /* 0 if not given */
    bool prints_labels;
    int64_t max_restarts; /* or replacements */
    bool survives_losses;
    bool exports_ema;
    bool json, help;
    sw_paths operands; /* followed by NULL */
    char **argv;       /* the whole command line */
    const char *config_path;
    json_t *config;
    bool given[CLI_MAX_FLAGS]; /* by place in the table of flags */
} cli_options;

typedef struct cli_command {
    const char *name;
    cli_command_bit bit;
    const char *usage, *summary, *example;
    const char *operand; /* what a message calls a missing one; NULL if none is needed */
    size_t max_operands;
    int (*run)(const cli_options *options); /* returns the exit status */
} cli_command;

/* Parses argv[2...]. Release `options` with cli_options_free() whatever the outcome. */
sw_status cli_options_parse(const cli_command *command, int argc, char **argv,
                            cli_options *options);
void cli_options_free(cli_options *options);

/* Whether the flag with this long name, such as "--lr", was typed or is in --config. */
bool cli_options_has(const cli_options *options, const char *name);

/* -n, or else what --mesh implies, or else one a GPU, or else 1. */
int64_t cli_options_rank_count(const cli_options *options);

#endif
