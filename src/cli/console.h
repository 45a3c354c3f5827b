/* Standard error: messages, and progress as a bar on a terminal or as plain lines elsewhere. */
#ifndef SW_CLI_CONSOLE_H
#define SW_CLI_CONSOLE_H

#include "base/error.h"
#include "base/observer.h"

enum {
    CLI_EXIT_FAILED = 1,
    CLI_EXIT_BAD_INPUT = 2
};

typedef struct cli_console {
    bool is_terminal;
    bool is_quiet;  /* on all ranks but the first */
    char bar[256];  /* the unfinished one on the screen, if any */
    double shown_s; /* when progress was last shown */
    double task_started_s;
    bool in_task, task_shown; /* of the observer's current file */
} cli_console;

cli_console cli_console_open(void);

/* Prints a line, unless the console is quiet. */
void cli_say(cli_console *console, const char *format, ...) SW_PRINTF(2, 3);

/* Prints a warning, quiet or not. */
void cli_warn(cli_console *console, const char *message);

/* Prints sw_last_error(), quiet or not, unless `status` is SW_OK. Returns the exit status. */
int cli_finish(cli_console *console, sw_status status);
int cli_exit_status(sw_status status);

/* Whether it is time to show progress again. */
bool cli_progress_is_due(const cli_console *console);
/* Shows "label [bar] percent details". A finished bar stays on the screen. */
void cli_show_progress(cli_console *console, const char *label, double fraction,
                       const char *details);

/* Shows notices, and the progress of anything that takes a while. Borrows `console`. */
sw_observer cli_console_observer(cli_console *console);

#endif
