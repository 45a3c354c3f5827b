/* Starting ranks, and being one. These functions return exit statuses. */
#ifndef SW_CLI_RANKS_H
#define SW_CLI_RANKS_H

#include <shardwright/launch.h>

#include "cli/console.h"
#include "cli/options.h"

/* Fails on all ranks or on none, or else aborts the communicator. */
typedef sw_status (*cli_rank_fn)(sw_comm *comm, const cli_options *options, cli_console *console);

/* Runs `work` on every rank, first starting this program again as ranks if it isn't one yet. An
 * error is shown once. */
int cli_run_on_ranks(const cli_options *options, cli_rank_fn work);

/* Shows an error that came before there was a communicator: once, also under a launcher. */
int cli_fail_once(sw_status status);

/* Runs a program as ranks on this host. */
int cli_launch(const cli_options *options, char *const *argv);

/* The two halves of running this program as ranks, with the command line `argv`. */
sw_status cli_launch_self(const cli_options *options, char *const *argv, sw_launch_result *result);
int cli_report_launch(cli_console *console, const sw_launch_result *result);

#endif
