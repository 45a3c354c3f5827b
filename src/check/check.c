#include "check/check.h"

#include <stdio.h>
#include <string.h>

#include "base/numbers.h"
#include "check/trials.h"

static bool always(const sw_trial *trial)
{
    (void)trial;
    return true;
}

static bool has_peers(const sw_trial *trial)
{
    return trial->roster->rank_count > 1;
}

static bool has_gpus(const sw_trial *trial)
{
    return sw_comm_device_kind(trial->roster->comm) != SW_DEVICE_CPU;
}

static bool has_gpu_peers(const sw_trial *trial)
{
    return has_gpus(trial) && has_peers(trial);
}

static bool has_neighbours(const sw_trial *trial)
{
    return trial->roster->rank_count > trial->roster->host_count;
}

static bool has_hosts(const sw_trial *trial)
{
    return trial->roster->host_count > 1;
}

static bool has_folder(const sw_trial *trial)
{
    return trial->out;
}

static const struct {
    const char *subject;
    bool (*applies)(const sw_trial *trial);
    sw_status (*run)(sw_trial *trial);
} trials[] = {
    {"GPUs", has_gpus, sw_try_gpus},
    {"versions", has_gpus, sw_try_versions},
    {"engine kernels", always, sw_try_engine_kernels},
    {"model kernels", always, sw_try_model_kernels},
    {"direct reads", has_peers, sw_try_direct_reads},
    {"all-gather", always, sw_try_all_gather},
    {"reduction", always, sw_try_reduction},
    {"between GPUs", has_gpu_peers, sw_try_gpu_speeds},
    {"links in hosts", has_neighbours, sw_try_links_within_hosts},
    {"links between hosts", has_hosts, sw_try_links_between_hosts},
    {"--out", has_folder, sw_try_folder},
};

static sw_status run_trials(const sw_roll *roster, const sw_check_config *config)
{
    char failed[256] = "";
    for (size_t i = 0; i < SW_COUNT_OF(trials); i++) {
        sw_trial trial = {roster, config->out, ""};
        if (!trials[i].applies(&trial)) continue;
        sw_status status = trials[i].run(&trial);
        if (status == SW_ERR_ARGUMENT)
            return status; /* a bad setting, and no fault of the machine */
        if (status != SW_OK) {
            snprintf(trial.details, sizeof trial.details, "%s", sw_last_error());
            size_t length = strlen(failed);
            snprintf(failed + length, sizeof failed - length, "%s%s", length ? ", " : "",
                     trials[i].subject);
        }
        config->report(&(sw_finding){trials[i].subject, status == SW_OK, trial.details});
        status = sw_comm_barrier(roster->comm);
        if (status != SW_OK) return SW_FAIL_WITHIN(status, "%s", trials[i].subject);
    }
    return failed[0] ? SW_FAIL(SW_ERR_MISMATCH, "the check failed: %s", failed) : SW_OK;
}

sw_status sw_check_cluster(sw_comm *comm, const sw_check_config *config)
{
    sw_roll roster;
    sw_status status = sw_roll_init(&roster, comm);
    if (status == SW_OK) status = run_trials(&roster, config);
    sw_roll_free(&roster);
    return status;
}
