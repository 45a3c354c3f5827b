/* SIGINT, SIGTERM, SIGHUP and SIGUSR1 in a rank of `train`. */
#ifndef SW_CLI_SIGNALS_H
#define SW_CLI_SIGNALS_H

#include <stdbool.h>

/* From now on each of them ends the process, with the exit status below. */
void cli_signals_catch(void);
/* From now on they are only noted, except for a second Ctrl-C. */
void cli_signals_defer(bool is_quiet);
/* The first that came, or 0. */
int cli_signals_pending(void);
/* Whether a SIGTERM was among those that came. */
bool cli_signals_terminated(void);
/* Takes on the signal that stopped the run, which another rank may have got. */
void cli_signals_adopt(int number);

/* 130 for SIGINT, 0 for 0, and otherwise 143. */
int cli_signal_exit_status(int number);

#endif
