#include "cli/ranks.h"

#include <inttypes.h>
#include <limits.h>
#include <shardwright/recovery.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/file.h"
#include "base/numbers.h"
#include "cli/same_flags.h"
#include "comm/comm.h"

static sw_status describe_failure(const sw_launch_result *result)
{
    if (!result->signal)
        return SW_FAIL(SW_ERR_PEER, "rank %d exited with status %d", result->failed_rank,
                       result->exit_status);
    return SW_FAIL(SW_ERR_PEER, "rank %d was killed by signal %d (%s)", result->failed_rank,
                   result->signal, strsignal(result->signal));
}

static sw_status launch(const cli_options *options, int64_t rank_count, const char *program,
                        char *const *argv, sw_launch_result *result)
{
    if (rank_count > SW_MAX_LOCAL_RANKS)
        return SW_FAIL(SW_ERR_ARGUMENT, "-n %" PRId64 ": a host takes at most %d ranks", rank_count,
                       SW_MAX_LOCAL_RANKS);
    sw_launch_config config = SW_LAUNCH_CONFIG_INIT;
    config.rank_count = (int)rank_count;
    config.program = program;
    config.argv = argv;
    config.survives_losses = options->survives_losses || options->settings.min_ranks > 0;
    if (config.survives_losses)
        config.max_replacements = (int)sw_min(options->max_restarts, INT_MAX);
    return sw_launch(&config, result);
}

int cli_report_launch(cli_console *console, const sw_launch_result *result)
{
    if (result->exit_status && !result->reported) cli_finish(console, describe_failure(result));
    return result->exit_status;
}

static int finish_launch(sw_status status, const sw_launch_result *result)
{
    cli_console console = cli_console_open();
    return status == SW_OK ? cli_report_launch(&console, result) : cli_finish(&console, status);
}

int cli_launch(const cli_options *options, char *const *argv)
{
    sw_launch_result result = SW_LAUNCH_RESULT_INIT;
    sw_status status = options->max_restarts > 0 && !options->survives_losses
                           ? SW_FAIL(SW_ERR_ARGUMENT, "--max-replacements needs --survive-losses")
                           : launch(options, cli_options_rank_count(options), NULL, argv, &result);
    return finish_launch(status, &result);
}

sw_status cli_launch_self(const cli_options *options, char *const *argv, sw_launch_result *result)
{
    int64_t rank_count = cli_options_rank_count(options);
    SW_TRY(sw_settings_check(&options->settings, rank_count));
    /* The link's target, so that the ranks have this program's name in ps. */
    sw_path self = {""};
    bool is_known = readlink("/proc/self/exe", self.text, sizeof self.text - 1) > 0;
    return launch(options, rank_count, is_known ? self.text : NULL, argv, result);
}

/* Destroys `comm`. No rank gets past that before the error is shown, so none can make a launcher
 * kill the one that shows it. */
static int leave(sw_comm *comm, cli_console *console, sw_status status)
{
    if (status != SW_OK && sw_comm_should_report(comm)) cli_finish(console, status);
    bool is_outvoted = sw_comm_is_outvoted(comm);
    sw_status closed = sw_comm_destroy(comm);
    /* mpirun takes a signal for a loss, but ends the majority's job for a status other than 0. */
    if (is_outvoted) (void)raise(SIGKILL);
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

/* Whose ranks can be joined a second time. */
static bool is_under_mpi(void)
{
    const char *name = sw_launcher_name();
    return name && (strcmp(name, "mpirun") == 0 || strcmp(name, "srun") == 0);
}

int cli_run_on_ranks(const cli_options *options, cli_rank_fn work)
{
    if (!sw_launcher_name() && cli_options_rank_count(options) > 1) {
        sw_launch_result result = SW_LAUNCH_RESULT_INIT;
        return finish_launch(cli_launch_self(options, options->argv, &result), &result);
    }

    cli_console console = cli_console_open();
    sw_comm_config config = SW_COMM_CONFIG_INIT;
    config.timeout_s = options->timeout_s;
    config.thread_count = (int)options->thread_count;
    config.device = (sw_device_kind)options->settings.device;
    config.survives_losses = options->settings.min_ranks > 0;
    config.warn = warn_of_wait;
    config.user = &console;
    sw_comm *comm = NULL;
    sw_status status = sw_comm_create(&config, &comm);
    if (status == SW_ERR_UNSUPPORTED && config.survives_losses && is_under_mpi())
        return cli_fail_once(status);
    if (status != SW_OK) return cli_finish(&console, status);

    console.is_quiet = sw_comm_rank(comm) != 0;
    if (config.device == SW_DEVICE_CUDA)
        cli_say(&console, "warning: the CUDA path is compiled and checked in emulation, but has "
                          "not run on a GPU; --device cpu avoids it");
    /* After a loss, the work regroups, and has the flags compared then. */
    if (sw_comm_generation(comm) == 0) {
        status = sw_comm_agree(comm, check_rank_count(comm, options));
        if (status == SW_OK) status = cli_check_same_flags(comm, options);
    }
    if (status == SW_OK || (config.survives_losses && sw_comm_lost_rank(comm)))
        status = work(comm, options, &console);
    return leave(comm, &console, status);
}
