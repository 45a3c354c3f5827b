/* --config: flags as one JSON object. */
#ifndef SW_CLI_CONFIG_H
#define SW_CLI_CONFIG_H

#include "cli/options.h"

/* Reads the file into `options->config`, and stores each setting that no flag has given. Settings
 * that only other commands take are passed over, so that one file serves train, eval and plan. */
sw_status cli_config_apply(const cli_command *command, cli_options *options);

#endif
