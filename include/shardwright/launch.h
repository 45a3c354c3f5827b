/* Starts a program as ranks on this host, joined by shared memory. */
#ifndef SHARDWRIGHT_LAUNCH_H
#define SHARDWRIGHT_LAUNCH_H

#include <shardwright/types.h>

#define SW_MAX_LOCAL_RANKS 256

typedef struct sw_launch_config {
    size_t struct_size;
    int rank_count;
    const char *program;  /* looked up in PATH; NULL means argv[0] */
    char *const *argv;    /* ends with NULL */
    bool survives_losses; /* a rank that a signal kills is lost, and the others go on */
    int max_replacements; /* how many processes may be started in the place of lost ones */
} sw_launch_config;
/* clang-format off */
#define SW_LAUNCH_CONFIG_INIT {sizeof(sw_launch_config), 1, NULL, NULL, false, 0}
/* clang-format on */

typedef struct sw_launch_result {
    size_t struct_size;
    int exit_status; /* 0 if all ranks gave 0, else that of the first that didn't; 1 for a signal */
    int failed_rank; /* that rank, or -1 */
    int signal;      /* the signal that ended it, or 0 */
    bool reported;   /* a rank took on showing the error, through sw_comm_should_report() */
    int killed_count;  /* ranks that a signal ended, those that had to be killed included */
    int passed_signal; /* the last one that the launcher got and passed on, or 0 */
} sw_launch_result;
/* clang-format off */
#define SW_LAUNCH_RESULT_INIT {sizeof(sw_launch_result), 0, -1, 0, false, 0, 0}
/* clang-format on */

/** Runs the ranks and returns when all have ended. SIGINT, SIGTERM, SIGUSR1 and, unless it is
 *  ignored, SIGHUP are passed on to them. Once a rank has failed, the others get a few seconds to
 *  say so and are then killed. They also die with the calling thread. Borrows `config` for the call
 *  and fills the caller's `result`; a failed rank is not a failure of this call.
 *
 *  With `survives_losses`, a rank that a signal ends has failed only if that signal was passed on,
 *  or if the others neither regroup nor finish; see recovery.h. Its replacement gets its GPU and
 *  its environment. One that has yet to join is killed when the job ends or gets a signal, and
 *  never fails the job. Not collective. */
SW_API sw_status sw_launch(const sw_launch_config *config, sw_launch_result *result);

/** The launcher that started this process ("shardwright", "mpirun", "torchrun" or "srun") as a
 *  static string, or NULL. Not collective. */
SW_API const char *sw_launcher_name(void);

#endif
