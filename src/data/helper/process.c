#include "data/helper/process.h"

#include <fcntl.h>
#include <signal.h>
#include <spawn.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/memory.h"
#include "base/numbers.h"

#define PACKAGES "jinja2 pyarrow"
/* In the user's cache folder; scripts/helper-env.sh makes it. */
#define OWN_ENVIRONMENT "shardwright/helper"

/* The descriptors that the process starts with, after the standard three. */
enum {
    CHANNEL_FD = 3,
    SOURCES_FD,
    LIFELINE_FD,
    FD_COUNT
};

static const char boot[] = "parts = open(4, 'rb').read().split(b'\\0'); "
                           "sources = dict(zip(parts[::2], parts[1::2])); "
                           "exec(sources[b'start']); main(sources)";

static const char *chosen_python(void)
{
    const char *chosen = getenv("SHARDWRIGHT_PYTHON");
    return chosen && *chosen ? chosen : NULL;
}

static sw_status find_python(sw_path *python)
{
    if (chosen_python()) return sw_path_format(python, "%s", chosen_python());
    if (sw_path_user_cache(OWN_ENVIRONMENT "/bin/python", python) == SW_OK &&
        access(python->text, X_OK) == 0)
        return SW_OK;
    return sw_path_format(python, "python3");
}

/* A system's own Python refuses `pip install`, so this advises an environment that we find. */
static sw_status advise(const char *purpose, const char *lack, const char *first_step)
{
    sw_path folder;
    if (sw_path_user_cache(OWN_ENVIRONMENT, &folder) != SW_OK)
        return SW_FAIL(SW_ERR_INPUT, "%s needs %s; set SHARDWRIGHT_PYTHON to a Python with %s",
                       purpose, lack, PACKAGES);
    return SW_FAIL(SW_ERR_INPUT,
                   "%s needs %s; run: %spython3 -m venv '%s' && '%s/bin/pip' install " PACKAGES,
                   purpose, lack, first_step, folder.text, folder.text);
}

sw_status sw_helper_process_refuse(const sw_helper_process *process, const char *purpose,
                                   const char *lack)
{
    if (!chosen_python()) return advise(purpose, lack, "");
    return SW_FAIL(SW_ERR_INPUT, "%s needs %s; run: '%s' -m pip install " PACKAGES, purpose, lack,
                   process->python.text);
}

/* Moves a descriptor, or -1, to where placing the child's can't overwrite it. */
static int lift(int fd)
{
    if (fd < 0) return -1;
    int lifted = fcntl(fd, F_DUPFD_CLOEXEC, FD_COUNT);
    close(fd);
    return lifted;
}

static void close_if_open(int fd)
{
    if (fd >= 0) close(fd);
}

static bool open_descriptors(sw_helper_process *process, int *childs)
{
    int pair[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, pair) != 0) return false;
    process->channel = lift(pair[0]);
    childs[CHANNEL_FD] = lift(pair[1]);
    if (pipe2(pair, O_CLOEXEC) != 0) return false;
    childs[LIFELINE_FD] = lift(pair[0]);
    process->lifeline = lift(pair[1]);
    process->output = lift(memfd_create("helper-output", MFD_CLOEXEC));
    childs[SOURCES_FD] = lift(memfd_create("helper-sources", MFD_CLOEXEC));
    return process->channel >= 0 && process->lifeline >= 0 && process->output >= 0 &&
           childs[CHANNEL_FD] >= 0 && childs[LIFELINE_FD] >= 0 &&
           pwrite(childs[SOURCES_FD], sw_helper_sources, sw_helper_sources_size, 0) ==
               (ssize_t)sw_helper_sources_size;
}

/* Ours come first, and so count. Release the list with sw_free(). */
static const char **make_environment(void)
{
    static const char *const ours[] = {"PYTHONSAFEPATH=1",
                                       "PYTHONINSPECT=", "OPENBLAS_NUM_THREADS=1"};
    size_t count = 0;
    while (environ[count]) count++;
    const char **list = (const char **)sw_calloc(SW_COUNT_OF(ours) + count + 1, sizeof *list);
    if (!list) return NULL;
    memcpy((void *)list, (const void *)ours, sizeof ours);
    memcpy((void *)(list + SW_COUNT_OF(ours)), (const void *)environ, count * sizeof *list);
    return list;
}

/* Gives 0 or an errno value. In a group of its own, the process doesn't hear Ctrl-C. */
static int spawn(sw_helper_process *process, const char *job, const int *childs)
{
    const char *arguments[] = {process->python.text, "-c", boot, job, NULL};
    const char **environment = make_environment();
    if (!environment) return ENOMEM;
    posix_spawn_file_actions_t actions;
    posix_spawnattr_t attributes;
    sigset_t none;
    sigemptyset(&none);
    posix_spawn_file_actions_init(&actions);
    posix_spawnattr_init(&attributes);
    posix_spawnattr_setsigmask(&attributes, &none);
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETPGROUP | POSIX_SPAWN_SETSIGMASK);
    int error = posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
    for (int fd = STDOUT_FILENO; !error && fd < FD_COUNT; fd++)
        error = posix_spawn_file_actions_adddup2(
            &actions, fd < CHANNEL_FD ? process->output : childs[fd], fd);
    pid_t pid = 0;
    if (!error)
        error = posix_spawnp(&pid, arguments[0], &actions, &attributes, (char *const *)arguments,
                             (char *const *)environment);
    if (!error) process->pid = pid;
    posix_spawnattr_destroy(&attributes);
    posix_spawn_file_actions_destroy(&actions);
    sw_free((void *)environment);
    return error;
}

/* Has the kernel kill the group when our end of the pipe closes, even if Python is stuck in a
 * computation. PR_SET_PDEATHSIG would do that as soon as the calling thread ends. */
static bool tie_lifeline(int childs_end, pid_t group)
{
    return fcntl(childs_end, F_SETOWN, -group) == 0 && fcntl(childs_end, F_SETSIG, SIGKILL) == 0 &&
           fcntl(childs_end, F_SETFL, O_ASYNC) == 0;
}

sw_status sw_helper_process_start(sw_helper_process *process, const char *job, const char *purpose)
{
    *process = (sw_helper_process){.channel = -1, .output = -1, .lifeline = -1};
    SW_TRY(find_python(&process->python));
    int childs[FD_COUNT] = {[CHANNEL_FD] = -1, [SOURCES_FD] = -1, [LIFELINE_FD] = -1};
    int error = open_descriptors(process, childs) ? spawn(process, job, childs) : errno;
    if (!error && !tie_lifeline(childs[LIFELINE_FD], process->pid)) error = errno;
    for (int fd = CHANNEL_FD; fd < FD_COUNT; fd++) close_if_open(childs[fd]);
    if (!error) return SW_OK;

    if (error == ENOENT && !chosen_python())
        return advise(purpose, "Python", "sudo apt-get install python3-venv && ");
    bool is_choice_wrong =
        chosen_python() && (error == ENOENT || error == EACCES || error == ENOEXEC);
    if (is_choice_wrong)
        return SW_FAIL(SW_ERR_INPUT, "%s needs Python, but SHARDWRIGHT_PYTHON is %s: %s", purpose,
                       process->python.text, strerror(error));
    return SW_FAIL(error == ENOMEM ? SW_ERR_MEMORY : SW_ERR_SYSTEM, "%s: cannot start %s: %s",
                   purpose, process->python.text, strerror(error));
}

static bool is_running(pid_t pid)
{
    siginfo_t info = {0};
    return waitid(P_PID, (id_t)pid, &info, WEXITED | WNOHANG | WNOWAIT) == 0 && info.si_pid == 0;
}

int sw_helper_process_end(sw_helper_process *process, double patience_s)
{
    if (!process->pid) return 0;
    for (double end_s = sw_now_s() + patience_s; is_running(process->pid) && sw_now_s() < end_s;)
        sw_sleep_s(0.002);
    if (is_running(process->pid)) kill(-process->pid, SIGKILL);
    int status = 0;
    while (waitpid(process->pid, &status, 0) < 0 && errno == EINTR) continue;
    process->pid = 0;
    return status;
}

void sw_helper_process_release(sw_helper_process *process)
{
    sw_helper_process_end(process, 0);
    close_if_open(process->channel);
    close_if_open(process->output);
    close_if_open(process->lifeline);
}

void sw_helper_process_last_words(const sw_helper_process *process, char *text, size_t capacity)
{
    off_t start = sw_max(0, lseek(process->output, 0, SEEK_END) - (off_t)capacity + 1);
    size_t size = (size_t)sw_max(0, pread(process->output, text, capacity - 1, start));
    while (size > 0 && text[size - 1] == '\n') size--;
    text[size] = '\0';
    const char *newline = strrchr(text, '\n');
    if (newline) memmove(text, newline + 1, strlen(newline));
}
