/* Runs a command, such as a launcher, and collects all that it and its descendants print. */
#ifndef SW_TESTS_SUPPORT_JOB_H
#define SW_TESTS_SUPPORT_JOB_H

#include <stdbool.h>
#include <sys/types.h>

#define JOB_MAX_WORDS 64

/* A list of texts that ends with NULL. */
#define WORDS(...) ((const char *const[]){__VA_ARGS__, NULL})

typedef struct job {
    /* Set before the start. Leading words of the form NAME=value go into the environment. */
    const char *words[JOB_MAX_WORDS];
    int word_count;

    pid_t pid;
    int pipe;
    int exit_status; /* 128 + the signal, if one ended it */
    size_t output_size;
    char output[1 << 16];
} job;

/* Borrows the texts until the start. */
void job_add(job *self, const char *const *words);
void job_start(job *self);
/* Returns what follows `text` in the output, once it is there. */
const char *job_await(job *self, const char *text);
/* Returns once no process has the output open any more, which shows that none was left behind. */
void job_finish(job *self);

/* These fail the test and show the output, unless it is as they say. */
void job_expect_status(const job *self, int exit_status);
void job_expect_text(const job *self, const char *text);

/* Runs a command to its end, and says whether it gave status 0. */
bool command_succeeds(const char *const *words);

/* The path of the running test program. */
const char *own_program(void);

/* Prints why the test is skipped, and skips it. */
void skip_because(const char *reason);

#endif
