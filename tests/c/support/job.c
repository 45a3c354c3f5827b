#include "support/job.h"

#include <fcntl.h>
#include <limits.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/clock.h"
#include "support/check.h"

/* Far above what any job needs on a busy machine: only a hang gets there. */
#define PATIENCE_S 300

void job_add(job *self, const char *const *words)
{
    for (; *words; words++) {
        assert_true(self->word_count + 1 < JOB_MAX_WORDS);
        self->words[self->word_count++] = *words;
    }
}

static _Noreturn void become_command(const job *self, int output)
{
    char **words = (char **)self->words;
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    dup2(open("/dev/null", O_RDONLY | O_CLOEXEC), STDIN_FILENO);
    dup2(output, STDOUT_FILENO);
    dup2(output, STDERR_FILENO);
    for (; *words && strchr(*words, '=') && **words != '/'; words++) putenv(*words);
    if (!*words) _exit(127);
    execvp(*words, words);
    perror(*words);
    _exit(127);
}

void job_start(job *self)
{
    int ends[2];
    assert_int_equal(pipe2(ends, O_CLOEXEC), 0);
    self->pid = fork();
    if (self->pid == 0) become_command(self, ends[1]);
    assert_true(self->pid > 0);
    close(ends[1]);
    self->pipe = ends[0];
}

static void show_and_fail(const job *self, const char *complaint, const char *detail)
{
    fprintf(stderr, "---- output of the job ----\n%s----\n", self->output);
    fail_msg("%s%s", complaint, detail);
}

/* False at the end of the output. What doesn't fit is dropped. */
static bool read_more(job *self)
{
    struct pollfd readable = {self->pipe, POLLIN, 0};
    if (poll(&readable, 1, PATIENCE_S * 1000) == 0) {
        kill(self->pid, SIGKILL);
        show_and_fail(self, "the job hangs", "");
    }
    char chunk[4096];
    ssize_t size = read(self->pipe, chunk, sizeof chunk);
    for (ssize_t i = 0; i < size && self->output_size + 1 < sizeof self->output; i++)
        self->output[self->output_size++] = chunk[i];
    return size > 0;
}

const char *job_await(job *self, const char *text)
{
    while (!strstr(self->output, text) && read_more(self)) continue;
    job_expect_text(self, text);
    return strstr(self->output, text) + strlen(text);
}

void job_finish(job *self)
{
    int status = 0;
    while (read_more(self)) continue;
    close(self->pipe);
    assert_int_equal(waitpid(self->pid, &status, 0), self->pid);
    self->exit_status = WIFSIGNALED(status) ? 128 + WTERMSIG(status) : WEXITSTATUS(status);
}

void job_expect_status(const job *self, int exit_status)
{
    char statuses[64];
    snprintf(statuses, sizeof statuses, "%d, not %d", self->exit_status, exit_status);
    if (self->exit_status != exit_status) show_and_fail(self, "the exit status is ", statuses);
}

void job_expect_text(const job *self, const char *text)
{
    if (!strstr(self->output, text)) show_and_fail(self, "the output lacks: ", text);
}

bool command_succeeds(const char *const *words)
{
    job command = {0};
    job_add(&command, words);
    job_start(&command);
    job_finish(&command);
    return command.exit_status == 0;
}

const char *own_program(void)
{
    static char path[PATH_MAX];
    assert_non_null(realpath("/proc/self/exe", path));
    return path;
}

void skip_because(const char *reason)
{
    print_message("skipped: %s\n", reason);
    skip();
}
