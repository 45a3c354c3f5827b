#include "train/job/lead.h"

#include "base/clock.h"

#define ROLL_CALL_INTERVAL_S 0.25

/* While a task makes progress the ranks hold roll calls, and stop once nobody is busy. */
typedef struct watch {
    sw_comm *comm;
    const sw_observer *observer;
    double last_call_s;
} watch;

static bool anyone_is_busy(sw_comm *comm, bool busy)
{
    double count = busy;
    /* After a failure the communicator fails again in the caller's next call. */
    return sw_comm_sum(comm, &count, 1) == SW_OK && count > 0;
}

static void on_progress(void *context, const char *name, int64_t done, int64_t total)
{
    watch *state = context;
    sw_observer_progress(state->observer, name, done, total);
    if (sw_now_s() - state->last_call_s < ROLL_CALL_INTERVAL_S) return;
    anyone_is_busy(state->comm, true);
    state->last_call_s = sw_now_s();
}

static void on_notice(void *context, const char *message)
{
    const watch *state = context;
    sw_observer_notice(state->observer, message);
}

sw_status sw_lead(sw_comm *comm, sw_lead_task task, void *context, const sw_observer *observer)
{
    watch state = {comm, observer, sw_now_s()};
    const sw_observer watched = {on_progress, on_notice, &state};
    sw_status status = sw_comm_local_rank(comm) == 0 ? task(context, &watched) : SW_OK;
    while (anyone_is_busy(comm, false)) continue;
    return sw_comm_agree(comm, status);
}
