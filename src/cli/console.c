#include "cli/console.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/numbers.h"
#include "cli/signals.h"
#include "train/reports/format.h"

#define BAR_INTERVAL_S 0.1
#define LINE_INTERVAL_S 5.0
#define TASK_DELAY_S 0.5 /* a quicker task shows no progress */
#define MIN_BAR_WIDTH 5
#define MAX_BAR_WIDTH 30
#define LINE_CAPACITY (SW_ERROR_CAPACITY + 64)
#define ERASE_LINE "\r\033[K"

cli_console cli_console_open(void)
{
    const char *terminal = getenv("TERM");
    bool is_dumb = terminal && strcmp(terminal, "dumb") == 0;
    return (cli_console){.is_terminal = isatty(STDERR_FILENO) && !is_dumb};
}

/* In place, since a line must go out in one write or ranks would interleave. */
static void disarm(char *line)
{
    for (size_t size; *line; line += size ? size : 1)
        if (!(size = sw_printable_size(line))) *line = '?';
}

/* Erases whatever bar is there, also one that another rank drew, and draws its own again. */
static void print_line(cli_console *console, const char *prefix, const char *text)
{
    char line[LINE_CAPACITY];
    snprintf(line, sizeof line, "%s%s", prefix, text);
    disarm(line);
    fprintf(stderr, "%s%s\n%s", console->is_terminal ? ERASE_LINE : "", line, console->bar);
}

void cli_say(cli_console *console, const char *format, ...)
{
    char text[LINE_CAPACITY];
    va_list args;
    va_start(args, format);
    vsnprintf(text, sizeof text, format, args);
    va_end(args);
    if (!console->is_quiet) print_line(console, "", text);
}

void cli_warn(cli_console *console, const char *message)
{
    print_line(console, "warning: ", message);
}

int cli_exit_status(sw_status status)
{
    if (status == SW_OK) return 0;
    if (status == SW_ERR_INTERRUPTED) return cli_signal_exit_status(cli_signals_pending());
    bool is_bad_input =
        status == SW_ERR_ARGUMENT || status == SW_ERR_INPUT || status == SW_ERR_UNSUPPORTED;
    return is_bad_input ? CLI_EXIT_BAD_INPUT : CLI_EXIT_FAILED;
}

int cli_finish(cli_console *console, sw_status status)
{
    if (console->bar[0]) fputs(ERASE_LINE, stderr);
    console->bar[0] = '\0';
    const char *prefix = status == SW_ERR_INTERRUPTED ? "" : "shardwright: error: ";
    if (status != SW_OK) print_line(console, prefix, sw_last_error());
    return cli_exit_status(status);
}

bool cli_progress_is_due(const cli_console *console)
{
    double interval_s = console->is_terminal ? BAR_INTERVAL_S : LINE_INTERVAL_S;
    return !console->is_quiet && sw_now_s() - console->shown_s >= interval_s;
}

static int terminal_width(void)
{
    struct winsize size;
    return ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col : 80;
}

static void draw_bar(cli_console *console, const char *label, double fraction, const char *details)
{
    /* A line that wrapped could not be drawn over. */
    int columns = terminal_width() - 1;
    int64_t room = columns - (int64_t)(strlen(label) + strlen(details) + strlen(" [] 100%  "));
    int width = (int)sw_min(room, MAX_BAR_WIDTH);
    char bar[MAX_BAR_WIDTH + 4] = "", line[LINE_CAPACITY];
    if (width >= MIN_BAR_WIDTH) {
        snprintf(bar, sizeof bar, " [%*s]", width, "");
        memset(bar + 2, '=', (size_t)(fraction * width));
    }
    snprintf(line, sizeof line, "%s%s %3d%%  %s", label, bar, (int)(100 * fraction), details);
    disarm(line);
    snprintf(console->bar, sizeof console->bar, "%.*s", columns, line);
    fprintf(stderr, "\r%s\033[K%s", console->bar, fraction < 1 ? "" : "\n");
    if (fraction >= 1) console->bar[0] = '\0';
}

void cli_show_progress(cli_console *console, const char *label, double fraction,
                       const char *details)
{
    if (console->is_quiet) return;
    if (console->is_terminal)
        draw_bar(console, label, fraction, details);
    else
        cli_say(console, "%s  %d%%  %s", label, (int)(100 * fraction), details);
    console->shown_s = sw_now_s();
}

static void show_task(void *context, const char *name, int64_t done, int64_t total)
{
    cli_console *console = context;
    if (total <= 0) return;
    if (!console->in_task) {
        console->task_started_s = sw_now_s();
        console->task_shown = false;
    }
    console->in_task = done < total;

    double elapsed_s = sw_now_s() - console->task_started_s;
    bool is_due = done > 0 && elapsed_s >= TASK_DELAY_S && cli_progress_is_due(console);
    if (console->in_task ? !is_due : !console->task_shown) return;
    console->task_shown = true;

    double fraction = console->in_task ? (double)done / (double)total : 1;
    double seconds = console->in_task ? elapsed_s * (1 - fraction) / fraction : elapsed_s;
    char details[64];
    snprintf(details, sizeof details, "%s %s", sw_format_duration(seconds).text,
             console->in_task ? "left" : "in all");
    cli_show_progress(console, sw_path_name(name), fraction, details);
}

static void show_notice(void *context, const char *message)
{
    cli_say(context, "%s", message);
}

sw_observer cli_console_observer(cli_console *console)
{
    return (sw_observer){show_task, show_notice, console};
}
