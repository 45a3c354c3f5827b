#ifndef SW_CLI_HELP_H
#define SW_CLI_HELP_H

#include <stdio.h>

#include "cli/options.h"

void cli_help_overview(FILE *stream, const cli_command *commands, size_t command_count);
void cli_help_command(const cli_command *command);
void cli_help_manual(const cli_command *commands, size_t command_count);

#endif
