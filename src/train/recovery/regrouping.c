/* One run after another, for as long as ranks come and go. */
#include "base/clock.h"
#include "train/run.h"

static sw_status run_until_finished(sw_comm *comm, const sw_reporter *reporter,
                                    sw_survival *survival)
{
    for (bool is_finished = false; !is_finished;) {
        survival->admits = false;
        sw_status status = sw_run_on_ranks(comm, survival->given, reporter, survival);
        if (status == SW_OK ? !survival->admits : !sw_comm_lost_rank(comm)) return status;
        SW_TRY(sw_comm_regroup(comm, &is_finished));
    }
    return SW_OK;
}

sw_status sw_train(sw_comm *comm, const sw_settings *settings, const sw_reporter *reporter)
{
    if (!settings->min_ranks) return sw_run_on_ranks(comm, settings, reporter, NULL);
    sw_survival survival = {.given = settings, .started_s = sw_now_s()};
    if (sw_comm_generation(comm) == 0) survival.history.first_hosts = sw_hosts_of(comm);
    sw_status status = sw_comm_abort(comm, sw_backup_create(&survival.backup));
    if (status == SW_OK) status = run_until_finished(comm, reporter, &survival);
    sw_backup_destroy(survival.backup);
    return status;
}
