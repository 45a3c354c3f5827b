/* The launcher: starts ranks around one shared segment, passes signals on, and reaps them. */
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/config.h"
#include "base/memory.h"
#include "comm/transport/segment.h"

/* After a rank has failed, the time that the others get to notice and say so. */
#define GRACE_S 7.0
#define POLL_S 0.05
#define OWN_VARIABLE_COUNT 3

typedef struct job {
    sw_launch_config config;
    sw_launch_result result;
    int segment_fd;
    sw_segment *segment;
    char **environment;
    char variables[OWN_VARIABLE_COUNT][64];
    sigset_t watched_signals, callers_mask;
    pid_t pids[SW_MAX_LOCAL_RANKS]; /* 0 unless running */
    int running_count;
    double kill_at_s; /* 0 until a rank fails */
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
    for (; kept < OWN_VARIABLE_COUNT; kept++) self->environment[kept] = self->variables[kept];
    for (char **entry = environ; *entry; entry++)
        if (!is_variable(*entry, SW_RANK_VARIABLE) && !is_variable(*entry, SW_SIZE_VARIABLE) &&
            !is_variable(*entry, SW_SEGMENT_FD_VARIABLE))
            self->environment[kept++] = *entry;
    snprintf(self->variables[1], sizeof self->variables[1], SW_SIZE_VARIABLE "=%d",
             self->config.rank_count);
    snprintf(self->variables[2], sizeof self->variables[2], SW_SEGMENT_FD_VARIABLE "=%d",
             self->segment_fd);
    return SW_OK;
}

/* Runs between fork and exec. A failure's errno goes back through the pipe. */
static _Noreturn void become_rank(const job *self, pid_t launcher, int error_pipe)
{
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (getppid() != launcher) _exit(1);
    sigprocmask(SIG_SETMASK, &self->callers_mask, NULL);
    fcntl(self->segment_fd, F_SETFD, 0);
    execvpe(self->config.program, self->config.argv, self->environment);
    int cause = errno;
    _exit(write(error_pipe, &cause, sizeof cause) < 0 ? 126 : 127);
}

static sw_status start_rank(job *self, int rank)
{
    int error_pipe[2], cause = 0;
    snprintf(self->variables[0], sizeof self->variables[0], SW_RANK_VARIABLE "=%d", rank);
    if (pipe2(error_pipe, O_CLOEXEC) != 0)
        return SW_FAIL_ERRNO(SW_ERR_SYSTEM, "could not start rank %d", rank);
    pid_t launcher = getpid(), pid = fork();
    if (pid == 0) become_rank(self, launcher, error_pipe[1]);
    if (pid < 0) cause = errno;
    close(error_pipe[1]);
    if (pid > 0) {
        self->pids[rank] = pid;
        self->running_count++;
        while (read(error_pipe[0], &cause, sizeof cause) < 0 && errno == EINTR) continue;
    }
    close(error_pipe[0]);
    if (cause == 0) return SW_OK;
    errno = cause;
    return SW_FAIL_ERRNO(pid < 0 ? SW_ERR_SYSTEM : SW_ERR_INPUT, "could not start %s",
                         self->config.program);
}

static void signal_all(const job *self, int number)
{
    for (int rank = 0; rank < self->config.rank_count; rank++)
        if (self->pids[rank] > 0) kill(self->pids[rank], number);
}

static void note_end(job *self, int rank, int wait_status)
{
    self->pids[rank] = 0;
    self->running_count--;
    self->segment->ranks[rank].wait_status = wait_status;
    self->segment->ranks[rank].reaped = true;
    self->result.killed_count += WIFSIGNALED(wait_status);
    if (wait_status == 0 || self->result.failed_rank >= 0) return;
    self->result.failed_rank = rank;
    self->result.signal = WIFSIGNALED(wait_status) ? WTERMSIG(wait_status) : 0;
    self->result.exit_status = WIFSIGNALED(wait_status) ? 1 : WEXITSTATUS(wait_status);
    if (self->kill_at_s == 0) self->kill_at_s = sw_now_s() + GRACE_S;
}

static void reap(job *self)
{
    for (int rank = 0; rank < self->config.rank_count; rank++) {
        int wait_status = 0;
        if (self->pids[rank] > 0 && waitpid(self->pids[rank], &wait_status, WNOHANG) != 0)
            note_end(self, rank, wait_status);
    }
}

static bool are_all_stopped(const job *self)
{
    for (int rank = 0; rank < self->config.rank_count; rank++) {
        siginfo_t info = {0};
        if (self->pids[rank] == 0) continue;
        waitid(P_PID, (id_t)self->pids[rank], &info, WSTOPPED | WNOHANG | WNOWAIT);
        if (info.si_pid == 0) return false;
    }
    return true;
}

static void supervise(job *self)
{
    for (reap(self); self->running_count > 0; reap(self)) {
        /* A stopped rank has nothing to say, however long it is given. */
        if (self->kill_at_s > 0 && (sw_now_s() >= self->kill_at_s || are_all_stopped(self)))
            signal_all(self, SIGKILL);
        struct timespec limit = sw_timespec(POLL_S);
        siginfo_t info;
        int number = sigtimedwait(&self->watched_signals, &info, &limit);
        if (number <= 0 || number == SIGCHLD) continue;
        self->result.passed_signal = number;
        /* A terminal's Ctrl-C comes from the kernel, and has reached the ranks too. */
        if (number != SIGINT || info.si_code != SI_KERNEL) signal_all(self, number);
    }
    self->result.reported = self->segment->reporter != 0;
}

static sw_status run(job *self)
{
    SW_TRY(sw_segment_create(self->config.rank_count, true, &self->segment_fd));
    SW_TRY(sw_segment_open(self->segment_fd, &self->segment));
    SW_TRY(build_environment(self));

    sigemptyset(&self->watched_signals);
    sigaddset(&self->watched_signals, SIGCHLD);
    sigaddset(&self->watched_signals, SIGINT);
    sigaddset(&self->watched_signals, SIGTERM);
    sigaddset(&self->watched_signals, SIGUSR1);
    struct sigaction on_hangup; /* under nohup, it is none of our business */
    if (sigaction(SIGHUP, NULL, &on_hangup) == 0 && on_hangup.sa_handler != SIG_IGN)
        sigaddset(&self->watched_signals, SIGHUP);
    /* An inherited SIG_IGN would have the kernel reap the ranks, and hide their failures. */
    struct sigaction callers_action, default_action = {.sa_handler = SIG_DFL};
    sigaction(SIGCHLD, &default_action, &callers_action);
    pthread_sigmask(SIG_BLOCK, &self->watched_signals, &self->callers_mask);

    sw_status status = SW_OK;
    for (int rank = 0; rank < self->config.rank_count && status == SW_OK; rank++)
        status = start_rank(self, rank);
    if (status != SW_OK) self->kill_at_s = sw_now_s();
    supervise(self);

    pthread_sigmask(SIG_SETMASK, &self->callers_mask, NULL);
    sigaction(SIGCHLD, &callers_action, NULL);
    return status;
}

sw_status sw_launch(const sw_launch_config *config, sw_launch_result *result)
{
    job self = {.config = SW_LAUNCH_CONFIG_INIT, .result = SW_LAUNCH_RESULT_INIT, .segment_fd = -1};
    SW_TRY(sw_config_read(&self.config, config, "sw_launch_config"));
    if (!self.config.argv || !self.config.argv[0])
        return SW_FAIL(SW_ERR_ARGUMENT, "%s: there is no program to start", __func__);
    if (!self.config.program) self.config.program = self.config.argv[0];

    sw_status status = run(&self);
    sw_config_write(result, &self.result);
    sw_free(self.environment);
    sw_segment_close(self.segment);
    if (self.segment_fd >= 0) close(self.segment_fd);
    return status;
}
