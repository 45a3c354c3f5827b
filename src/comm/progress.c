/* Who moves messages and transfers along: the service thread, or the caller while it waits. */
#include <sched.h>

#include "base/random.h"
#include "base/thread.h"
#include "comm/state.h"

#define TICK_S 0.1
/* An answer often comes sooner than a sleeping core would wake. */
#define CALLER_SPIN_S 100e-6
#define SHORTEST_POLL_S 20e-6
#define LONGEST_POLL_S 2e-3
#define LONGEST_TRANSFER_POLL_S 100e-6

/* Shakes up the order of events, when a test has asked for that. */
static void maybe_delay(sw_comm *comm)
{
    if (comm->delay_seed == 0) return;
    sw_random random = sw_random_make(comm->delay_seed, SW_RANDOM_TEST, (uint64_t)comm->rank, 0, 0);
    float draw = sw_random_uniform(random, comm->delay_count++);
    if (draw < 0.05F) sw_sleep_s(draw * 0.04);
}

bool sw_comm_survives_losses(const sw_comm *comm)
{
    return comm->config.survives_losses;
}

bool sw_comm_injects_delays(const sw_comm *comm)
{
    return comm->delay_seed != 0;
}

void sw_comm_lock(sw_comm *comm)
{
    maybe_delay(comm);
    comm->lock_wanted++;
    pthread_mutex_lock(&comm->lock);
    comm->lock_wanted--;
}

void sw_comm_unlock(sw_comm *comm)
{
    pthread_mutex_unlock(&comm->lock);
    maybe_delay(comm);
}

void sw_comm_wake_service(sw_comm *comm)
{
    sw_doorbell_ring(comm->transport->doorbell);
}

/* Returns whether anything happened. */
static bool make_progress(sw_comm *comm)
{
    if (comm->failure != SW_OK) return false;
    bool moved = comm->awaits_device = false;
    sw_status status = sw_messages_receive(comm, &moved);
    if (status == SW_OK) status = sw_messages_flush(comm, &moved);
    if (status == SW_OK) status = sw_transfers_advance(comm, &moved);
    if (status == SW_OK) status = sw_endpoints_advance(comm, &moved);
    if (status == SW_OK) status = comm->device->status(comm->device);
    if (status == SW_OK && comm->nccl)
        status = sw_nccl_link_status(comm->nccl, comm->membership != NULL);
    if (status != SW_OK) sw_comm_fail_locally(comm, status);
    sw_watch_liveness(comm);
    if (moved) comm->moved_at_s = sw_now_s();
    return moved;
}

/* No device rings the doorbell. */
static bool awaits_device(const sw_comm *comm)
{
    return !comm->device->is_host && (comm->awaits_device || comm->transfer_count > 0 ||
                                      comm->held_reads.first || sw_comm_holds_messages(comm));
}

/* What must be polled is asked less often the longer it has been quiet. */
static double pause_s(const sw_comm *comm)
{
    if (!(comm->transport->needs_polling || awaits_device(comm)) || comm->failure != SW_OK)
        return TICK_S;
    bool busy = comm->transfer_count > 0 || comm->unsent_bytes > 0 || awaits_device(comm);
    double longest = busy ? LONGEST_TRANSFER_POLL_S : LONGEST_POLL_S;
    double pause = SHORTEST_POLL_S + (sw_now_s() - comm->moved_at_s) / 8;
    return pause < longest ? pause : longest;
}

static void *serve(void *context)
{
    sw_comm *comm = context;
    sw_doorbell *bell = comm->transport->doorbell;
    pthread_mutex_lock(&comm->lock);
    while (!comm->stopping) {
        if (comm->waiting.wait) {
            pthread_cond_wait(&comm->caller_left, &comm->lock);
            continue;
        }
        uint32_t rings = bell->rings;
        bool moved = make_progress(comm);
        /* The caller may have begun to wait while an endpoint had dropped the lock. */
        if (moved && comm->waiting.wait) sw_doorbell_ring(bell);
        double pause = pause_s(comm);
        sw_comm_unlock(comm);
        if (!moved) sw_doorbell_sleep(bell, rings, pause);
        while (comm->lock_wanted > 0) sched_yield(); /* mutexes aren't fair */
        pthread_mutex_lock(&comm->lock);
    }
    pthread_mutex_unlock(&comm->lock);
    return NULL;
}

sw_status sw_service_start(sw_comm *comm)
{
    SW_TRY(sw_thread_start(&comm->service, "sw-service", serve, comm));
    comm->service_started = true;
    return SW_OK;
}

void sw_service_stop(sw_comm *comm)
{
    if (!comm->service_started) return;
    sw_comm_lock(comm);
    comm->stopping = true;
    sw_comm_unlock(comm);
    sw_comm_wake_service(comm);
    pthread_join(comm->service, NULL);
    comm->service_started = false;
}

static void pause_caller(sw_comm *comm, uint32_t rings)
{
    sw_doorbell *bell = comm->transport->doorbell;
    double pause = pause_s(comm);
    double spin_end = comm->transport->needs_polling ? 0 : sw_now_s() + CALLER_SPIN_S;
    sw_comm_unlock(comm);
    while (bell->rings == rings && sw_now_s() < spin_end) sched_yield();
    if (bell->rings == rings) sw_doorbell_sleep(bell, rings, pause);
    sw_comm_lock(comm);
}

static sw_status serve_until(sw_comm *comm, const sw_wait *wait, bool may_yield)
{
    /* What has arrived counts even after a failure, so that ranks which agreed on an error all
     * report that error, and not the exit of whichever left first. */
    if (wait->is_over(wait->context)) return SW_OK;
    double start_s = sw_now_s();
    bool over = false;
    sw_watch_begin(comm, wait);
    comm->waiting.may_yield = may_yield;
    while (!over && comm->failure == SW_OK) {
        uint32_t rings = comm->transport->doorbell->rings;
        bool moved = make_progress(comm);
        over = wait->is_over(wait->context) || comm->waiting.has_yielded;
        if (!over) sw_watch_wait(comm);
        if (!over && !moved && comm->failure == SW_OK) pause_caller(comm, rings);
    }
    comm->waiting.wait = NULL;
    comm->stats.wait_s += sw_now_s() - start_s;
    sw_comm_trace(comm,
                  (sw_traced){.track = SW_TRACK_WAITS, .name = wait->call, .start_s = start_s});
    pthread_cond_signal(&comm->caller_left);
    sw_comm_wake_service(comm);
    return over ? SW_OK : sw_comm_status(comm, wait->call);
}

sw_status sw_comm_wait(sw_comm *comm, const sw_wait *wait)
{
    return serve_until(comm, wait, false);
}

sw_status sw_comm_wait_unless_deadlocked(sw_comm *comm, const sw_wait *wait)
{
    return serve_until(comm, wait, true);
}
