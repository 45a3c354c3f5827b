/* The table of flags, which both the parser and --help read. */
#ifndef SW_CLI_FLAGS_H
#define SW_CLI_FLAGS_H

#include "cli/options.h"

typedef enum cli_kind {
    CLI_HEADING,         /* starts a section of --help */
    CLI_SWITCH,          /* bool */
    CLI_TEXT,            /* const char * */
    CLI_FILES,           /* sw_paths */
    CLI_CHOICE,          /* int, an index into `choices` */
    CLI_INTEGER,         /* int64_t in [min, max] */
    CLI_INTEGER_OR_AUTO, /* the same, or SW_AUTO */
    CLI_REAL,            /* double, not negative */
    CLI_POSITIVE,        /* double above 0 */
    CLI_FRACTION,        /* double in [0, 1) */
    CLI_SHARE,           /* double in (0, 1] */
    CLI_BETAS,           /* two fractions */
    CLI_MESH             /* two integers in [min, max] */
} cli_kind;

typedef struct cli_flag {
    const char *name;
    const char *value_name; /* for --help; NULL for a switch or a choice */
    unsigned commands;      /* the cli_command_bits that take it */
    cli_kind kind;
    size_t offset; /* in cli_options */
    const char *help;
    const char *short_name;
    bool required;
    int64_t min, max;
    const char *const *choices;
} cli_flag;

extern const cli_flag cli_flags[];
extern const size_t cli_flag_count;

/* The flag with this long or short name, or NULL. */
const cli_flag *cli_flag_find(const char *name);
/* The same among the flags of `commands`, since a name may mean something else to each. */
const cli_flag *cli_flag_of(const char *name, unsigned commands);

/* The flag of one of the `commands` that a mistyped name may have meant, or NULL. */
const char *cli_flag_suggest(const char *name, unsigned commands);

/* Checks `text` and stores it in the flag's field, or adds it to the flag's list. */
sw_status cli_flag_store(const cli_flag *flag, const char *text, cli_options *options);

typedef struct cli_value_name {
    char text[96];
} cli_value_name;

/* What follows the flag in --help, such as "N" or "exact|fast". */
cli_value_name cli_flag_value_name(const cli_flag *flag);

#endif
