#include "cli/supervise.h"

#include <inttypes.h>
#include <string.h>
#include <sys/stat.h>

#include "base/memory.h"
#include "cli/ranks.h"
#include "cli/signals.h"
#include "train/saving/output.h"

static struct stat metrics_info(const cli_options *options)
{
    sw_path path;
    struct stat info = {0};
    if (sw_path_format(&path, "%s/" SW_OUTPUT_METRICS, options->settings.out) != SW_OK ||
        stat(path.text, &info) != 0)
        return (struct stat){0};
    return info;
}

/* Until then, --out may still hold a run that --overwrite was to replace. */
static bool has_logged_a_step(const cli_options *options, const struct stat *before)
{
    struct stat now = metrics_info(options);
    return now.st_size > 0 && (now.st_mtim.tv_sec != before->st_mtim.tv_sec ||
                               now.st_mtim.tv_nsec != before->st_mtim.tv_nsec);
}

/* Release it with sw_free(). */
static char **with_resume(char **argv)
{
    size_t count = 0;
    while (argv[count]) count++;
    char **longer = sw_calloc(count + 2, sizeof *longer);
    if (!longer) return NULL;
    memcpy(longer, argv, 2 * sizeof *argv);
    longer[2] = "--resume";
    memcpy(longer + 3, argv + 2, (count - 2) * sizeof *argv);
    return longer;
}

static int run_attempts(const cli_options *options, cli_console *console, char **resuming_argv)
{
    struct stat before = metrics_info(options);
    char **argv = options->argv;
    for (int64_t restart = 1;; restart++) {
        sw_launch_result result = SW_LAUNCH_RESULT_INIT;
        sw_status status = cli_launch_self(options, argv, &result);
        if (status != SW_OK) return cli_finish(console, status);
        if (result.exit_status == 0) return 0;
        /* A rank that is told to stop before or instead of saving has not failed. */
        int stop_status = cli_signal_exit_status(result.passed_signal);
        if (result.passed_signal &&
            (result.signal == result.passed_signal || result.exit_status == stop_status))
            return stop_status;
        int exit_status = cli_report_launch(console, &result);
        if (result.passed_signal || result.killed_count == 0 || options->settings.min_ranks ||
            restart > options->max_restarts)
            return exit_status;
        if (has_logged_a_step(options, &before)) argv = resuming_argv;
        cli_say(console, "Starting the ranks again: restart %" PRId64 " of %" PRId64, restart,
                options->max_restarts);
    }
}

int cli_supervise(const cli_options *options)
{
    cli_console console = cli_console_open();
    if (options->max_restarts > 0 && options->settings.min_ranks == cli_options_rank_count(options))
        return cli_finish(
            &console,
            SW_FAIL(
                SW_ERR_ARGUMENT,
                "--min-ranks asks for all the ranks, so a loss would end the run before a "
                "replacement could join; lower it, or leave it out to restart from a checkpoint"));
    char **resuming_argv = with_resume(options->argv);
    if (!resuming_argv) return cli_finish(&console, SW_ERR_MEMORY);
    int exit_status = run_attempts(options, &console, resuming_argv);
    sw_free(resuming_argv);
    return exit_status;
}
