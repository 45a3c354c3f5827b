/* Tells a dead rank and a deadlock from a rank that is only slow.
 *
 * Note on deadlocks. A rank that has waited for a while sends every rank a probe. Their service
 * threads answer, which shows who is within reach. A rank that is itself blocked by the sender
 * also passes the probe on to all. Streams keep their order, so when a probe arrives, so has all
 * that its sender did before it got stuck. If the probe comes back to its origin from a rank that
 * blocks it, the ranks on its trail wait for each other, whatever the rest are doing. No clock
 * enters into that, so slowness is never taken for a deadlock. (Edge chasing: Chandy, Misra and
 * Haas, 1983.) A rank that holds messages back for its device has not sent all that it did, so it
 * takes no part for that time. */
#include <stdio.h>
#include <string.h>

#include "base/numbers.h"
#include "comm/rank_list.h"
#include "comm/state.h"

#define LIVENESS_INTERVAL_S 0.1
#define PROBE_INTERVAL_S 1.0
#define PROBES_MISSED_BY_THE_DEAD 5
#define FIRST_WARNING_S 10.0
/* A longer gap means that this process was stopped itself, which is no fault of its peers. */
#define LONGEST_COUNTED_GAP_S 1.0

typedef struct probe {
    int64_t origin, wait_number, number;
    char trail[600];
} probe;

typedef struct answer {
    int64_t probe_number, is_waiting;
} answer;

void sw_watch_liveness(sw_comm *comm)
{
    sw_transport *transport = comm->transport;
    double now_s = sw_now_s();
    if (!transport->ops->has_died || now_s < comm->liveness_checked_at_s + LIVENESS_INTERVAL_S)
        return;
    comm->liveness_checked_at_s = now_s;
    for (int rank = 0; rank < comm->size && comm->failure == SW_OK; rank++) {
        char how[128];
        if (rank == comm->rank || !transport->ops->has_died(transport, rank, how, sizeof how))
            continue;
        bool moved;
        sw_messages_receive(comm, &moved); /* its last words are the better explanation */
        sw_comm_fail(comm, SW_FAIL(SW_ERR_PEER, "rank %d %s", rank, how));
    }
}

static bool is_blocked_by(const sw_comm *comm, int rank)
{
    const sw_wait *wait = comm->waiting.wait;
    return wait && !sw_comm_holds_messages(comm) && rank != comm->rank && wait->is_blocked_by &&
           !wait->is_over(wait->context) && wait->is_blocked_by(wait->context, rank);
}

static void send_to_all(sw_comm *comm, const probe *message)
{
    sw_bytes bytes = {message, offsetof(probe, trail) + strlen(message->trail) + 1};
    for (int rank = 0; rank < comm->size; rank++)
        if (rank != comm->rank)
            sw_message_send(comm, rank, SW_MESSAGE_PROBE, 0, bytes, (sw_bytes){0});
}

/* Another library's collective may have just ended without our having been told. It counts only
 * when a second probe of the same wait finds this rank still in it. */
static bool is_stuck_outside(sw_comm *comm, const probe *message)
{
    sw_peer *origin = &comm->peers[message->origin];
    if (comm->waiting.wait || !comm->outside_call[0] || sw_comm_holds_messages(comm)) return false;
    if (origin->suspect_wait == message->wait_number)
        return sw_now_s() > origin->suspect_since_s + 1.5 * PROBE_INTERVAL_S;
    origin->suspect_wait = message->wait_number;
    origin->suspect_since_s = sw_now_s();
    return false;
}

static void receive_probe(sw_comm *comm, int from, const probe *message)
{
    if (from == message->origin) {
        answer reply = {message->number, comm->waiting.wait != NULL};
        sw_message_send(comm, from, SW_MESSAGE_ALIVE, 0, (sw_bytes){&reply, sizeof reply},
                        (sw_bytes){0});
    }
    if (message->origin == comm->rank) {
        if (message->wait_number == comm->waiting.number && is_blocked_by(comm, from))
            sw_comm_fail(comm, SW_FAIL(SW_ERR_MISMATCH, "deadlock: rank %d in %s waits for %s",
                                       comm->rank, comm->waiting.wait->call, message->trail));
        return;
    }
    sw_peer *origin = &comm->peers[message->origin];
    if (origin->relayed_probe >= message->number) return;
    if (!is_blocked_by(comm, from) && !is_stuck_outside(comm, message)) return;
    origin->relayed_probe = message->number;
    probe relayed = {message->origin, message->wait_number, message->number, ""};
    snprintf(relayed.trail, sizeof relayed.trail, "rank %d in %s, which waits for %s", comm->rank,
             comm->waiting.wait ? comm->waiting.wait->call : comm->outside_call, message->trail);
    send_to_all(comm, &relayed);
}

void sw_watch_receive(sw_comm *comm, int from, sw_message_kind kind, sw_bytes message)
{
    if (kind == SW_MESSAGE_PROBE) {
        probe copy = {0};
        memcpy(&copy, message.data, message.size < sizeof copy ? message.size : sizeof copy);
        receive_probe(comm, from, &copy);
        return;
    }
    const answer *reply = message.data;
    comm->peers[from].answered_probe = reply->probe_number;
    comm->peers[from].is_waiting = reply->is_waiting;
}

void sw_comm_note_outside_wait(sw_comm *comm, const char *call)
{
    if (!comm) return;
    sw_comm_lock(comm);
    snprintf(comm->outside_call, sizeof comm->outside_call, "%s", call ? call : "");
    for (int rank = 0; rank < comm->size; rank++) comm->peers[rank].suspect_wait = 0;
    sw_comm_unlock(comm);
}

/* The newest probe may still be on its way, unless it is this wait's only one. */
static bool is_silent(void *context, int rank)
{
    const sw_comm *comm = context;
    int64_t due = comm->probe_count - (comm->probe_count > comm->waiting.first_probe);
    return rank != comm->rank && comm->peers[rank].answered_probe < due;
}

static bool is_busy(void *context, int rank)
{
    const sw_comm *comm = context;
    return rank != comm->rank && !is_silent(context, rank) && !comm->peers[rank].is_waiting;
}

static bool is_busy_blocker(void *context, int rank)
{
    return is_busy(context, rank) && is_blocked_by(context, rank);
}

static void describe_delay(sw_comm *comm, char *text, size_t capacity)
{
    sw_rank_list silent = sw_rank_list_of(comm->size, is_silent, comm);
    sw_rank_list busy = sw_rank_list_of(comm->size, is_busy_blocker, comm);
    if (busy.count == 0) busy = sw_rank_list_of(comm->size, is_busy, comm);
    const sw_rank_list *named = silent.count ? &silent : &busy;
    const char *state = silent.count ? "stopped or out of reach" : "running but not there yet";
    snprintf(text, capacity, "rank %d has waited %.0f s in %s for %s (%s)", comm->rank,
             comm->waiting.waited_s, comm->waiting.wait->call,
             named->count ? named->text : "a transfer", named->count ? state : "not finished");
}

/* Of the ranks that wait, the lowest speaks for all. */
static void warn(sw_comm *comm)
{
    for (int rank = 0; rank < comm->rank; rank++)
        if (!is_silent(comm, rank) && comm->peers[rank].is_waiting) return;
    char delay[400], message[SW_ERROR_CAPACITY];
    describe_delay(comm, delay, sizeof delay);
    snprintf(message, sizeof message, "%s; it gives up after %g s", delay, comm->config.timeout_s);
    sw_comm_unlock(comm);
    comm->config.warn(comm->config.user, message);
    sw_comm_lock(comm);
}

void sw_comm_watch_for_end(sw_comm *comm, bool (*is_ending)(void))
{
    if (!comm->transport->ops->has_died) comm->is_ending = is_ending;
}

static bool has_long_been_silent(void *context, int rank)
{
    const sw_comm *comm = context;
    int64_t heard = sw_max(comm->peers[rank].answered_probe, comm->waiting.first_probe - 1);
    return rank != comm->rank && comm->probe_count - heard > PROBES_MISSED_BY_THE_DEAD;
}

static void check_for_the_dead(sw_comm *comm)
{
    sw_rank_list dead = sw_rank_list_of(comm->size, has_long_been_silent, comm);
    if (dead.count > 0)
        sw_comm_fail(comm, SW_FAIL(SW_ERR_PEER,
                                   "%s must have died: the job was told to end, and no answer "
                                   "comes from there",
                                   dead.text));
}

static void check_interruption(sw_comm *comm)
{
    sw_comm_unlock(comm);
    bool interrupted = comm->config.interrupted(comm->config.user);
    sw_comm_lock(comm);
    if (interrupted)
        sw_comm_fail_locally(
            comm, SW_FAIL(SW_ERR_INTERRUPTED, "interrupted in %s", comm->waiting.wait->call));
}

static double at_most(double seconds, double limit)
{
    return seconds < limit ? seconds : limit;
}

void sw_watch_begin(sw_comm *comm, const sw_wait *wait)
{
    double timeout_s = comm->config.timeout_s;
    comm->waiting = (sw_waiting){.wait = wait,
                                 .number = comm->waiting.number + 1,
                                 .checked_at_s = sw_now_s(),
                                 .next_probe_s = at_most(PROBE_INTERVAL_S, timeout_s / 8),
                                 .next_warning_s = at_most(FIRST_WARNING_S, timeout_s / 2),
                                 .first_probe = comm->probe_count + 1};
}

void sw_watch_wait(sw_comm *comm)
{
    sw_waiting *waiting = &comm->waiting;
    double gap_s = sw_now_s() - waiting->checked_at_s;
    if (gap_s < LIVENESS_INTERVAL_S / 2 || comm->failure != SW_OK) return;
    waiting->checked_at_s += gap_s;
    waiting->waited_s += at_most(gap_s, LONGEST_COUNTED_GAP_S);

    if (waiting->waited_s >= comm->config.timeout_s) {
        char delay[400];
        describe_delay(comm, delay, sizeof delay);
        sw_comm_fail(comm, SW_FAIL(SW_ERR_TIMEOUT, "timeout: %s", delay));
        return;
    }
    if (waiting->waited_s >= waiting->next_warning_s) {
        waiting->next_warning_s *= 3;
        if (comm->config.warn) warn(comm);
    }
    if (waiting->waited_s >= waiting->next_probe_s) {
        waiting->next_probe_s += at_most(PROBE_INTERVAL_S, comm->config.timeout_s / 8);
        int64_t wait_number = sw_comm_holds_messages(comm) ? -1 : waiting->number;
        probe message = {comm->rank, wait_number, ++comm->probe_count, ""};
        snprintf(message.trail, sizeof message.trail, "rank %d", comm->rank);
        send_to_all(comm, &message);
    }
    if (comm->is_ending && comm->is_ending()) check_for_the_dead(comm);
    if (comm->config.interrupted) check_interruption(comm);
}

void sw_comm_warn(const sw_comm *comm, const char *message)
{
    if (comm->config.warn) comm->config.warn(comm->config.user, message);
}
