#include "cli/help.h"

#include <string.h>

#include "cli/flags.h"

#define WIDTH 80
#define TEXT_COLUMN 26

/* Continues a line that has `column` characters already. */
static void print_wrapped(const char *text, int column)
{
    if (column > TEXT_COLUMN - 2) {
        putchar('\n');
        column = 0;
    }
    while (*text) {
        int length = (int)strlen(text);
        if (length > WIDTH - TEXT_COLUMN)
            for (length = WIDTH - TEXT_COLUMN; length > 1 && text[length] != ' ';) length--;
        printf("%*s%.*s\n", TEXT_COLUMN - column, "", length, text);
        text += length + (text[length] == ' ');
        column = 0;
    }
}

static void print_flag(const cli_flag *flag)
{
    int column = printf("  ");
    if (flag->short_name) column += printf("%s, ", flag->short_name);
    column += printf("%s", flag->name);
    if (flag->kind != CLI_SWITCH) column += printf(" %s", cli_flag_value_name(flag).text);
    print_wrapped(flag->help, column);
}

void cli_help_command(const cli_command *command)
{
    printf("Usage: shardwright %s %s\n\n%s\n", command->name, command->usage, command->summary);
    const char *heading = NULL;
    for (const cli_flag *flag = cli_flags; flag < cli_flags + cli_flag_count; flag++) {
        if (flag->kind == CLI_HEADING) heading = flag->help;
        if (!(flag->commands & command->bit)) continue;
        if (heading) printf("\n%s:\n", heading);
        heading = NULL;
        print_flag(flag);
    }
    printf("\nExample:\n  shardwright %s %s\n", command->name, command->example);
}

void cli_help_overview(FILE *stream, const cli_command *commands, size_t command_count)
{
    fputs("Usage: shardwright COMMAND [FLAGS]\n\n"
          "Data-parallel and fully sharded training.\n\nCommands:\n",
          stream);
    for (size_t i = 0; i < command_count; i++)
        fprintf(stream, "  %-10s%s\n", commands[i].name, commands[i].summary);
    fputs("\n'shardwright COMMAND --help' lists a command's flags. --version prints the\n"
          "release, and --man the manual page: shardwright --man | man -l -\n"
          "Exit status: 0 done, 1 failed, 2 wrong call or bad input.\n",
          stream);
}
