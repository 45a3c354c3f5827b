/* Keeping a run's state where a loss of ranks leaves it. */
#include <math.h>

#include "base/clock.h"
#include "train/recovery/recovery.h"

/* Of the run's time. A little under the 3% that is promised. */
#define COPYING_SHARE 0.025
/* A guess for the first copy, which has to find its pages. */
#define FIRST_COPY_BYTES_PER_S 1e9

static bool needs_copies(const sw_run *run)
{
    return sw_comm_size(run->job.comm) > 1 && sw_model_mesh(run->job.model)->replicate_count == 1;
}

/* A rank that is alone for one step keeps the copies' memory, which is slow to get again. */
void sw_recovery_free_unneeded(sw_run *run)
{
    bool will_need_copies = run->settings->strategy != SW_DDP && sw_comm_size(run->job.comm) == 1 &&
                            run->news.has_newcomer;
    if (!needs_copies(run) && !will_need_copies) sw_backup_clear(run->survival->backup);
}

void sw_recovery_settle(sw_run *run)
{
    sw_survival *survival = run->survival;
    sw_recovery_free_unneeded(run);
    survival->owes_copy = run->settings->has_regrouped;
    survival->next_copy_s = (double)run->summary.state_bytes / FIRST_COPY_BYTES_PER_S;
}

bool sw_recovery_wants_copy(const sw_run *run)
{
    const sw_survival *survival = run->survival;
    double allowed_s = COPYING_SHARE * (sw_now_s() - survival->started_s);
    return sw_comm_rank(run->job.comm) == 0 && needs_copies(run) &&
           (survival->owes_copy || survival->copying_s + survival->next_copy_s <= allowed_s);
}

sw_status sw_recovery_copy(sw_run *run)
{
    sw_survival *survival = run->survival;
    double started_s = sw_now_s();
    SW_TRY(sw_comm_abort(run->job.comm, sw_saver_describe_kept(&run->saver, run->place)));
    sw_status status = sw_backup_copy(survival->backup, run->saver.kept, run->place.step);
    survival->next_copy_s = sw_now_s() - started_s;
    if (!survival->owes_copy) survival->copying_s += survival->next_copy_s;
    survival->owes_copy = false;
    if (status != SW_ERR_MEMORY) return status;
    /* Ending the run would lose for certain what a copy only insures. */
    sw_observer_noticef(&run->reporter->observer,
                        "warning: %s; these ranks make no more copies, so a loss will cost more "
                        "steps",
                        sw_last_error());
    survival->next_copy_s = INFINITY;
    return SW_OK;
}

void sw_recovery_salvage(sw_run *run)
{
    if (!run->saver.kept) return;
    sw_status status = sw_saver_describe_kept(&run->saver, run->place);
    if (status == SW_OK)
        status = sw_backup_salvage(run->survival->backup, run->saver.kept, run->place.step);
    if (status != SW_OK)
        sw_observer_noticef(&run->reporter->observer, "warning: this rank's state is lost: %s",
                            sw_last_error());
}
