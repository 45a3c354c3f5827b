#include "cli/ranks.h"

#include <inttypes.h>
#include <shardwright/launch.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/file.h"

static sw_status describe_failure(const sw_launch_result *result)
{
    if (!result->signal)
        return SW_FAIL(SW_ERR_PEER, "rank %d exited with status %d", result->failed_rank,
                       result->exit_status);
    return SW_FAIL(SW_ERR_PEER, "rank %d was killed by signal %d (%s)", result->failed_rank,
                   result->signal, strsignal(result->signal));
}

int cli_launch(int64_t rank_count, const char *program, char *const *argv)
{
    cli_console console = cli_console_open();
    if (rank_count > SW_MAX_LOCAL_RANKS)
        return cli_finish(&console,
                          SW_FAIL(SW_ERR_ARGUMENT, "-n %" PRId64 ": a host takes at most %d ranks",
                                  rank_count, SW_MAX_LOCAL_RANKS));

    sw_launch_config config = SW_LAUNCH_CONFIG_INIT;
    config.rank_count = (int)rank_count;
    config.program = program;
    config.argv = argv;
    sw_launch_result result = SW_LAUNCH_RESULT_INIT;
    sw_status status = sw_launch(&config, &result);
    if (status != SW_OK) return cli_finish(&console, status);
    if (result.exit_status && !result.reported) cli_finish(&console, describe_failure(&result));
    return result.exit_status;
}

static int launch_self(const cli_options *options, int64_t rank_count)
{
    sw_status status = sw_settings_check(&options->settings, rank_count);
    if (status != SW_OK) return cli_fail_once(status);
    /* The link's target, so that the ranks have this program's name in ps. */
    sw_path self = {""};
    bool is_known = readlink("/proc/self/exe", self.text, sizeof self.text - 1) > 0;
    return cli_launch(rank_count, is_known ? self.text : NULL, options->argv);
}

/* Destroys `comm`. No rank gets past that before the error is shown, so none can make a launcher
 * kill the one that shows it. */
static int leave(sw_comm *comm, cli_console *console, sw_status status)
{
    if (status != SW_OK && sw_comm_should_report(comm)) cli_finish(console, status);
    sw_status closed = sw_comm_destroy(comm);
    if (status == SW_OK && !console->is_quiet) return cli_finish(console, closed);
    return cli_exit_status(status != SW_OK ? status : closed);
}

int cli_fail_once(sw_status status)
{
    cli_console console = cli_console_open();
    char message[SW_ERROR_CAPACITY];
    snprintf(message, sizeof message, "%s", sw_last_error());

    sw_comm *comm = NULL;
    bool is_joined = sw_launcher_name() && sw_comm_create(NULL, &comm) == SW_OK;
    sw_set_error(status, message);
    if (!is_joined) return cli_finish(&console, status);
    return leave(comm, &console, sw_comm_agree(comm, status));
}

static void warn_of_wait(void *console, const char *message)
{
    cli_warn(console, message);
}

static sw_status check_rank_count(const sw_comm *comm, const cli_options *options)
{
    if (!options->rank_count || options->rank_count == sw_comm_size(comm)) return SW_OK;
    return SW_FAIL(SW_ERR_ARGUMENT, "-n %" PRId64 " contradicts %s, which started %d; leave -n out",
                   options->rank_count, sw_launcher_name(), sw_comm_size(comm));
}

int cli_run_on_ranks(const cli_options *options, cli_rank_fn work)
{
    int64_t rank_count = cli_options_rank_count(options);
    if (!sw_launcher_name() && rank_count > 1) return launch_self(options, rank_count);

    cli_console console = cli_console_open();
    sw_comm_config config = SW_COMM_CONFIG_INIT;
    config.timeout_s = options->timeout_s;
    config.thread_count = (int)options->thread_count;
    config.warn = warn_of_wait;
    config.user = &console;
    sw_comm *comm = NULL;
    sw_status status = sw_comm_create(&config, &comm);
    if (status != SW_OK) return cli_finish(&console, status);

    console.is_quiet = sw_comm_rank(comm) != 0;
    status = sw_comm_agree(comm, check_rank_count(comm, options));
    if (status == SW_OK) status = work(comm, options, &console);
    return leave(comm, &console, status);
}
