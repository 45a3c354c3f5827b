/* The launcher: starts ranks around one shared segment, passes signals on, and reaps them.
 * Where the job survives losses, it also keeps the roster and starts replacements. */
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/config.h"
#include "base/file.h"
#include "base/memory.h"
#include "comm/launch/roster.h"

/* After a rank has failed, the time that the others get to notice and say so. */
#define GRACE_S 7.0
#define POLL_MS 50
#define OWN_VARIABLE_COUNT 5
#define ROSTER_VARIABLE_COUNT 2 /* the last ones */

typedef struct job {
    sw_launch_config config;
    sw_launch_result result;
    int segment_fd;
    sw_segment *segment;
    char **environment;
    char variables[OWN_VARIABLE_COUNT][64];
    int signal_fd;
    sigset_t callers_mask, passed_signals;
    sw_roster roster;
    int running_count;
    double kill_at_s; /* 0 until a rank fails */
    bool wants_replacement[SW_MAX_LOCAL_RANKS];
    int replacement_count;
    int lost_rank, lost_status, lost_generation; /* a world's first loss; the status is 0 if none */
} job;

static bool is_variable(const char *entry, const char *name)
{
    return strncmp(entry, name, strlen(name)) == 0 && entry[strlen(name)] == '=';
}

static sw_status build_environment(job *self)
{
    size_t count = 0, kept = 0;
    while (environ[count]) count++;
    self->environment = sw_calloc(count + OWN_VARIABLE_COUNT + 1, sizeof *self->environment);
    if (!self->environment) return SW_ERR_MEMORY;
    size_t own_count =
        OWN_VARIABLE_COUNT - (self->config.survives_losses ? 0 : ROSTER_VARIABLE_COUNT);
    for (; kept < own_count; kept++) self->environment[kept] = self->variables[kept];
    for (char **entry = environ; *entry; entry++)
        if (!is_variable(*entry, SW_RANK_VARIABLE) && !is_variable(*entry, SW_SIZE_VARIABLE) &&
            !is_variable(*entry, SW_SEGMENT_FD_VARIABLE) &&
            !is_variable(*entry, SW_ROSTER_FD_VARIABLE) &&
            !is_variable(*entry, SW_REPLACEMENT_VARIABLE))
            self->environment[kept++] = *entry;
    snprintf(self->variables[1], sizeof self->variables[1], SW_SIZE_VARIABLE "=%d",
             self->config.rank_count);
    snprintf(self->variables[2], sizeof self->variables[2], SW_SEGMENT_FD_VARIABLE "=%d",
             self->segment_fd);
    return SW_OK;
}

/* Runs between fork and exec. A failure's errno goes back through the pipe. */
static _Noreturn void become_rank(const job *self, pid_t launcher, int roster_fd, int error_pipe)
{
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (getppid() != launcher) _exit(1);
    sigprocmask(SIG_SETMASK, &self->callers_mask, NULL);
    fcntl(self->segment_fd, F_SETFD, 0);
    if (roster_fd >= 0) fcntl(roster_fd, F_SETFD, 0);
    execvpe(self->config.program, self->config.argv, self->environment);
    int cause = errno;
    _exit(write(error_pipe, &cause, sizeof cause) < 0 ? 126 : 127);
}

static sw_status start_process(job *self, int rank, int roster_fd)
{
    int error_pipe[2], cause = 0;
    snprintf(self->variables[0], sizeof self->variables[0], SW_RANK_VARIABLE "=%d", rank);
    snprintf(self->variables[3], sizeof self->variables[3], SW_ROSTER_FD_VARIABLE "=%d", roster_fd);
    snprintf(self->variables[4], sizeof self->variables[4], SW_REPLACEMENT_VARIABLE "=%d",
             self->replacement_count);
    if (pipe2(error_pipe, O_CLOEXEC) != 0)
        return SW_FAIL_ERRNO(SW_ERR_SYSTEM, "could not start rank %d", rank);
    pid_t launcher = getpid(), pid = fork();
    if (pid == 0) become_rank(self, launcher, roster_fd, error_pipe[1]);
    if (pid < 0) cause = errno;
    close(error_pipe[1]);
    if (pid > 0) {
        self->roster.seats[rank].pid = pid;
        self->running_count++;
        while (read(error_pipe[0], &cause, sizeof cause) < 0 && errno == EINTR) continue;
    }
    close(error_pipe[0]);
    if (cause == 0) return SW_OK;
    errno = cause;
    return SW_FAIL_ERRNO(pid < 0 ? SW_ERR_SYSTEM : SW_ERR_INPUT, "could not start %s",
                         self->config.program);
}

static sw_status start_rank(job *self, int seat)
{
    int fd = -1;
    sw_status status =
        self->config.survives_losses ? sw_roster_connect(&self->roster, seat, &fd) : SW_OK;
    if (status == SW_OK) status = start_process(self, seat, fd);
    if (fd >= 0) close(fd);
    return status;
}

/* Newcomers that wait are left out. */
static void signal_ranks(const job *self, int number)
{
    for (int i = 0; i < self->config.rank_count; i++) {
        const sw_seat *seat = &self->roster.seats[i];
        if (seat->pid > 0 && seat->rank >= 0) kill(seat->pid, number);
    }
}

static void pass_signals_on(job *self)
{
    for (struct signalfd_siginfo info; read(self->signal_fd, &info, sizeof info) > 0;) {
        int number = (int)info.ssi_signo;
        if (number == SIGCHLD) continue;
        self->result.passed_signal = number;
        sigaddset(&self->passed_signals, number);
        /* A terminal's Ctrl-C comes from the kernel, and has reached the ranks too. */
        if (number != SIGINT || info.ssi_code != SI_KERNEL) signal_ranks(self, number);
    }
}

static void note_failure(job *self, int rank, int wait_status)
{
    if (self->result.failed_rank >= 0) return;
    self->result.failed_rank = rank;
    self->result.signal = WIFSIGNALED(wait_status) ? WTERMSIG(wait_status) : 0;
    self->result.exit_status = WIFSIGNALED(wait_status) ? 1 : WEXITSTATUS(wait_status);
    if (self->kill_at_s == 0) self->kill_at_s = sw_now_s() + GRACE_S;
}

static bool is_loss(const job *self, int wait_status)
{
    if (!self->config.survives_losses || !WIFSIGNALED(wait_status)) return false;
    return self->roster.is_finished || (sw_roster_is_open(&self->roster) &&
                                        !sigismember(&self->passed_signals, WTERMSIG(wait_status)));
}

/* Whether a rank was lost, and no world has been formed without it. */
static bool has_open_loss(const job *self)
{
    return self->lost_status != 0 && self->lost_generation == self->roster.generation;
}

static void note_end(job *self, int seat, int wait_status)
{
    int rank = self->roster.seats[seat].rank;
    self->roster.seats[seat].pid = 0;
    self->running_count--;
    pass_signals_on(self); /* one that came to the whole group may be the cause */
    sw_roster_listen(&self->roster, seat);
    bool is_lost = is_loss(self, wait_status);
    sw_roster_vacate(&self->roster, seat, wait_status, is_lost);
    self->wants_replacement[seat] = is_lost;
    if (rank < 0) return; /* the job does without a newcomer that never joined */
    self->result.killed_count += WIFSIGNALED(wait_status);
    if (!is_lost && wait_status != 0) note_failure(self, rank, wait_status);
    if (!is_lost || has_open_loss(self)) return;
    self->lost_rank = rank;
    self->lost_status = wait_status;
    self->lost_generation = self->roster.generation;
}

static void reap(job *self)
{
    for (int seat = 0; seat < self->config.rank_count; seat++) {
        int wait_status = 0;
        pid_t pid = self->roster.seats[seat].pid;
        if (pid > 0 && waitpid(pid, &wait_status, WNOHANG) != 0) note_end(self, seat, wait_status);
    }
}

static bool takes_newcomers(const job *self)
{
    bool has_ranks = false;
    for (int seat = 0; seat < self->config.rank_count; seat++)
        has_ranks |= self->roster.seats[seat].rank >= 0;
    return has_ranks && sw_roster_is_open(&self->roster) && !self->result.passed_signal;
}

static void tend_newcomers(job *self)
{
    bool takes = takes_newcomers(self);
    for (int i = 0; i < self->config.rank_count; i++) {
        sw_seat *seat = &self->roster.seats[i];
        if (!takes && seat->rank < 0) sw_seat_kill(seat);
        /* Only a program that has joined once is known to wait for its turn. */
        if (!takes || !self->roster.segment || !self->wants_replacement[i] ||
            self->replacement_count >= self->config.max_replacements)
            continue;
        self->wants_replacement[i] = false;
        self->replacement_count++;
        (void)start_rank(self, i); /* the others go on without */
    }
}

static void await_news(job *self)
{
    struct pollfd sources[1 + SW_MAX_LOCAL_RANKS] = {{.fd = self->signal_fd, .events = POLLIN}};
    int seat_count = self->config.survives_losses ? self->config.rank_count : 0;
    for (int seat = 0; seat < seat_count; seat++)
        sources[1 + seat] =
            (struct pollfd){.fd = self->roster.seats[seat].socket, .events = POLLIN};
    poll(sources, 1 + (nfds_t)seat_count, POLL_MS);
    pass_signals_on(self);
    for (int seat = 0; seat < seat_count; seat++)
        if (sources[1 + seat].revents) sw_roster_listen(&self->roster, seat);
}

static void supervise(job *self)
{
    sw_roster *roster = &self->roster;
    for (reap(self); self->running_count > 0; reap(self)) {
        /* A stopped rank has nothing to say, however long it is given. */
        if (self->kill_at_s > 0 &&
            (sw_now_s() >= self->kill_at_s || sw_roster_are_all_stopped(roster)))
            signal_ranks(self, SIGKILL);
        if (self->config.survives_losses) {
            tend_newcomers(self);
            sw_roster_decide(roster);
        }
        await_news(self);
    }
    if (has_open_loss(self) && !roster->is_finished)
        note_failure(self, self->lost_rank, self->lost_status);
    self->result.reported =
        self->segment->reporter != 0 || (roster->segment && roster->segment->reporter != 0);
}

static sw_status start_and_supervise(job *self)
{
    sw_status status = SW_OK;
    for (int rank = 0; rank < self->config.rank_count && status == SW_OK; rank++)
        status = start_rank(self, rank);
    if (status == SW_OK) {
        supervise(self);
        return SW_OK;
    }
    char cause[SW_ERROR_CAPACITY];
    snprintf(cause, sizeof cause, "%s", sw_last_error());
    self->kill_at_s = sw_now_s();
    supervise(self);
    return sw_set_error(status, cause);
}

static sw_status run(job *self)
{
    SW_TRY(sw_segment_create(self->config.rank_count, true, &self->segment_fd));
    SW_TRY(sw_segment_open(self->segment_fd, &self->segment));
    SW_TRY(build_environment(self));
    sw_roster_init(&self->roster, self->config.rank_count, self->segment);

    sigset_t watched;
    sigemptyset(&self->passed_signals);
    sigemptyset(&watched);
    sigaddset(&watched, SIGCHLD);
    sigaddset(&watched, SIGINT);
    sigaddset(&watched, SIGTERM);
    sigaddset(&watched, SIGUSR1);
    struct sigaction on_hangup; /* under nohup, it is none of our business */
    if (sigaction(SIGHUP, NULL, &on_hangup) == 0 && on_hangup.sa_handler != SIG_IGN)
        sigaddset(&watched, SIGHUP);
    self->signal_fd = sw_fd_above_standard(signalfd(-1, &watched, SFD_CLOEXEC | SFD_NONBLOCK));
    if (self->signal_fd < 0) return SW_FAIL_ERRNO(SW_ERR_SYSTEM, "could not watch for signals");
    /* An inherited SIG_IGN would have the kernel reap the ranks, and hide their failures. */
    struct sigaction callers_action, default_action = {.sa_handler = SIG_DFL};
    sigaction(SIGCHLD, &default_action, &callers_action);
    pthread_sigmask(SIG_BLOCK, &watched, &self->callers_mask);

    sw_status status = start_and_supervise(self);

    pthread_sigmask(SIG_SETMASK, &self->callers_mask, NULL);
    sigaction(SIGCHLD, &callers_action, NULL);
    close(self->signal_fd);
    return status;
}

sw_status sw_launch(const sw_launch_config *config, sw_launch_result *result)
{
    job self = {.config = SW_LAUNCH_CONFIG_INIT, .result = SW_LAUNCH_RESULT_INIT, .segment_fd = -1};
    SW_TRY(sw_config_read(&self.config, config, "sw_launch_config"));
    if (!self.config.argv || !self.config.argv[0])
        return SW_FAIL(SW_ERR_ARGUMENT, "%s: there is no program to start", __func__);
    if (self.config.max_replacements < 0 ||
        (self.config.max_replacements > 0 && !self.config.survives_losses))
        return SW_FAIL(SW_ERR_ARGUMENT,
                       "%s: max_replacements is %d; it must be 0, or more with survives_losses",
                       __func__, self.config.max_replacements);
    if (!self.config.program) self.config.program = self.config.argv[0];

    sw_status status = run(&self);
    sw_config_write(result, &self.result);
    sw_roster_free(&self.roster);
    sw_free(self.environment);
    sw_segment_close(self.segment);
    if (self.segment_fd >= 0) close(self.segment_fd);
    return status;
}
