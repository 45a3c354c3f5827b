/* Finds Python, and starts and ends the helper's process. */
#ifndef SW_DATA_HELPER_PROCESS_H
#define SW_DATA_HELPER_PROCESS_H

#include <sys/types.h>

#include "base/file.h"

/* Each module's name and then its text, with a zero byte after both. The build makes them. */
extern const unsigned char sw_helper_sources[];
extern const size_t sw_helper_sources_size;

typedef struct sw_helper_process {
    sw_path python;
    pid_t pid;   /* 0 if none runs */
    int channel; /* a socket */
    int output;  /* a file with what it has printed */
    int lifeline;
} sw_helper_process;

/* Call sw_helper_process_release() whatever the outcome. */
sw_status sw_helper_process_start(sw_helper_process *process, const char *job, const char *purpose);
/* Kills it unless it ends within `patience_s`, and gives its status as waitpid() does. */
int sw_helper_process_end(sw_helper_process *process, double patience_s);
void sw_helper_process_release(sw_helper_process *process);

/* The last line that it has printed, or nothing. */
void sw_helper_process_last_words(const sw_helper_process *process, char *text, size_t capacity);
/* Fails with the command that gives this Python what it lacks. */
sw_status sw_helper_process_refuse(const sw_helper_process *process, const char *purpose,
                                   const char *lack);

#endif
