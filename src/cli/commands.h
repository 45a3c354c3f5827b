/* Each command returns its exit status. */
#ifndef SW_CLI_COMMANDS_H
#define SW_CLI_COMMANDS_H

#include "cli/options.h"

int cli_train(const cli_options *options);
int cli_eval(const cli_options *options);
int cli_predict(const cli_options *options);
int cli_tokenize(const cli_options *options);
int cli_download(const cli_options *options);
int cli_plan(const cli_options *options);
int cli_check(const cli_options *options);
int cli_inspect(const cli_options *options);
int cli_export(const cli_options *options);

#endif
