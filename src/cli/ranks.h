/* Starting ranks, and being one. These functions return exit statuses. */
#ifndef SW_CLI_RANKS_H
#define SW_CLI_RANKS_H

#include "cli/console.h"
#include "cli/options.h"

/* Fails on all ranks or on none, or else aborts the communicator. */
typedef sw_status (*cli_rank_fn)(sw_comm *comm, const cli_options *options, cli_console *console);

/* Runs `work` on every rank, first starting this program again as ranks if it isn't one yet. An
 * error is shown once. */
int cli_run_on_ranks(const cli_options *options, cli_rank_fn work);

/* Shows an error that came before there was a communicator: once, also under a launcher. */
int cli_fail_once(sw_status status);

/* Runs `program`, or with NULL argv[0], as ranks on this host. */
int cli_launch(int64_t rank_count, const char *program, char *const *argv);

#endif
