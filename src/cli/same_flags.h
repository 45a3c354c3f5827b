#ifndef SW_CLI_SAME_FLAGS_H
#define SW_CLI_SAME_FLAGS_H

#include "cli/options.h"

/* Fails unless all ranks have the same command, operands and flags, apart from the flags that
 * concern only a rank's own host. Collective. */
sw_status cli_check_same_flags(sw_comm *comm, const cli_options *options);

#endif
