/* Starting the ranks of `train` on this host, and starting them again. */
#ifndef SW_CLI_SUPERVISE_H
#define SW_CLI_SUPERVISE_H

#include "cli/options.h"

/* Returns the exit status. */
int cli_supervise(const cli_options *options);

#endif
