#include "cli/signals.h"

#include <errno.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdint.h>
#include <unistd.h>

#include "base/clock.h"

/* timeout(1) signals its child and then the child's group. No hand is this quick. */
#define SAME_INTERRUPT_US 50000

static atomic_bool is_deferred, speaks, is_terminated;
static atomic_int pending;
/* When the first SIGINT came from the parent, and from elsewhere. One that is sent to a whole group
 * arrives both ways, since the launcher passes its own copy on. */
static _Atomic int64_t first_interrupt_us[2];

int cli_signal_exit_status(int number)
{
    return number == 0 ? 0 : 128 + (number == SIGINT ? SIGINT : SIGTERM);
}

static bool is_second_interrupt(const siginfo_t *info)
{
    bool is_from_parent = info->si_code != SI_KERNEL && info->si_pid == getppid();
    int64_t now_us = (int64_t)(sw_now_s() * 1e6), first_us = 0;
    if (atomic_compare_exchange_strong(&first_interrupt_us[is_from_parent], &first_us, now_us))
        return false;
    return now_us - first_us > SAME_INTERRUPT_US;
}

static void handle(int number, siginfo_t *info, void *context)
{
    (void)context;
    static const char text[] =
        "\nSaving and stopping after this step. Ctrl-C again stops at once.\n";
    int saved_errno = errno, none = 0;
    if (!is_deferred || (number == SIGINT && is_second_interrupt(info)))
        _exit(cli_signal_exit_status(number));
    if (number == SIGTERM) is_terminated = true;
    if (atomic_compare_exchange_strong(&pending, &none, number) && number == SIGINT && speaks &&
        write(STDERR_FILENO, text, sizeof text - 1) < 0)
        speaks = false;
    errno = saved_errno;
}

void cli_signals_catch(void)
{
    struct sigaction action = {.sa_sigaction = handle, .sa_flags = SA_SIGINFO | SA_RESTART};
    sigaction(SIGINT, &action, NULL);
    sigaction(SIGTERM, &action, NULL);
    sigaction(SIGUSR1, &action, NULL);
    struct sigaction inherited; /* nohup's, perhaps */
    if (sigaction(SIGHUP, NULL, &inherited) == 0 && inherited.sa_handler != SIG_IGN)
        sigaction(SIGHUP, &action, NULL);
}

void cli_signals_defer(bool is_quiet)
{
    /* Ctrl-C also ends the reader of a pipe, such as tee, and that must not cost the checkpoint. */
    signal(SIGPIPE, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN); /* so that `ulimit -f` is an error that names the file */
    speaks = !is_quiet;
    is_deferred = true;
}

int cli_signals_pending(void)
{
    return pending;
}

bool cli_signals_terminated(void)
{
    return is_terminated;
}

void cli_signals_adopt(int number)
{
    pending = number;
}
