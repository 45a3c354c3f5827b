/* Tells a dead rank and a deadlock from a rank that is only slow.
 *
 * Note on deadlocks. A rank that has waited for a while pings a few of the ranks that block it, and
 * so becomes their follower. It also sends its own followers a probe. One that is indeed blocked by
 * the sender passes the probe on to its followers. Streams keep their order, so when a probe
 * arrives, so has all that its sender did before it got stuck. If the probe comes back to its
 * origin from a rank that blocks it, the ranks on its trail wait for each other, whatever the rest
 * are doing. No clock enters into that, so slowness is never taken for a deadlock. (Edge chasing:
 * Chandy, Misra and Haas, 1983.) Only the lowest rank of a cycle needs to find it, so probes from
 * higher ones go no further. A rank that holds messages back, for its device or for a vote, has not
 * sent all that it did, and takes no part for that time. A cycle with a wait that may yield ends
 * that wait, and not the job.
 *
 * Service threads answer pings, which shows who is within reach. A rank whose blocker is silent or
 * not waiting itself is a witness of the delay. Only witnesses call the roll of all ranks before a
 * warning, and the lowest of them speaks. */
#include <math.h>
#include <stdio.h>
#include <string.h>

#include "comm/rank_list.h"
#include "comm/state.h"

#define LIVENESS_INTERVAL_S 0.1
#define PROBE_INTERVAL_S 1.0
#define LONGEST_BACKOFF 4
#define FOLLOWED_AT_A_TIME 4
#define FOLLOWING_LASTS_S 60.0
#define SILENCE_OF_THE_DEAD_S 5.0
#define SHORTEST_ROLL_CALL_S 0.3
#define FIRST_WARNING_S 10.0
/* A longer gap means that this process was stopped itself, which is no fault of its peers. */
#define LONGEST_COUNTED_GAP_S 1.0

typedef struct ping {
    int64_t wait_number; /* -1 in a roll call */
} ping;

typedef struct answer {
    bool is_waiting, is_witness;
} answer;

typedef struct probe {
    int64_t origin, wait_number, number;
    int64_t yielder, yielder_wait; /* a wait on its trail that may yield; the second is 0 if none */
    char last_call[SW_CALL_CAPACITY];
    char trail[600];
} probe;

/* Its last words are the better explanation, and a failure that came first stays what it was. */
static void hear_last_words(sw_comm *comm)
{
    bool moved;
    sw_messages_receive(comm, &moved);
}

static void check_for_loss(sw_comm *comm)
{
    char loss[256];
    sw_membership *membership = comm->membership;
    if (!membership || comm->failure != SW_OK ||
        !membership->ops->find_loss(membership, loss, sizeof loss))
        return;
    hear_last_words(comm);
    sw_comm_lose(comm, sw_set_error(SW_ERR_PEER, loss));
}

void sw_watch_liveness(sw_comm *comm)
{
    sw_transport *transport = comm->transport;
    double now_s = sw_now_s();
    if (now_s < comm->liveness_checked_at_s + LIVENESS_INTERVAL_S) return;
    comm->liveness_checked_at_s = now_s;
    check_for_loss(comm);
    if (!transport->ops->has_died) return;
    for (int rank = 0; rank < comm->size && comm->failure == SW_OK; rank++) {
        char how[128];
        if (rank == comm->rank || !transport->ops->has_died(transport, rank, how, sizeof how))
            continue;
        hear_last_words(comm);
        check_for_loss(comm);
        bool is_loss = comm->membership && !comm->membership->sees_exits;
        (is_loss ? sw_comm_lose : sw_comm_fail)(comm,
                                                SW_FAIL(SW_ERR_PEER, "rank %d %s", rank, how));
    }
}

static bool holds_back(const sw_comm *comm)
{
    for (const sw_endpoint *endpoint = comm->endpoints; endpoint; endpoint = endpoint->next)
        if (sw_votes_are_open(endpoint)) return true;
    return sw_comm_holds_messages(comm);
}

static bool is_blocked_by(const sw_comm *comm, int rank)
{
    const sw_wait *wait = comm->waiting.wait;
    return wait && rank != comm->rank && wait->is_blocked_by &&
           wait->is_blocked_by(wait->context, rank);
}

static bool is_stuck_behind(const sw_comm *comm, int rank)
{
    const sw_wait *wait = comm->waiting.wait;
    return is_blocked_by(comm, rank) && !holds_back(comm) && !wait->is_over(wait->context);
}

static double base_interval_s(const sw_comm *comm)
{
    return fmin(PROBE_INTERVAL_S, comm->config.timeout_s / 8);
}

static void send_ping(sw_comm *comm, int rank, int64_t wait_number)
{
    if (comm->peers[rank].pinged_at_s == 0) comm->peers[rank].pinged_at_s = sw_now_s();
    sw_message_send(comm, rank, SW_MESSAGE_PING, 0, (sw_bytes){&(ping){wait_number}, sizeof(ping)},
                    (sw_bytes){0});
}

static void send_probe(sw_comm *comm, int rank, const probe *message)
{
    sw_bytes bytes = {message, offsetof(probe, trail) + strlen(message->trail) + 1};
    sw_message_send(comm, rank, SW_MESSAGE_PROBE, 0, bytes, (sw_bytes){0});
}

static bool follows(const sw_peer *peer)
{
    return peer->followed_at_s > 0 && sw_now_s() < peer->followed_at_s + FOLLOWING_LASTS_S;
}

static void tell_followers(sw_comm *comm, const probe *message)
{
    for (int rank = (int)message->origin; rank < comm->size; rank++)
        if (follows(&comm->peers[rank])) send_probe(comm, rank, message);
}

/* Of a row of ranks in one call, as on a tree, the trail names one. */
static probe extended(const sw_comm *comm, const probe *message, const char *call)
{
    probe longer = *message;
    if (strcmp(call, message->last_call) == 0) return longer;
    snprintf(longer.last_call, sizeof longer.last_call, "%s", call);
    snprintf(longer.trail, sizeof longer.trail, "rank %d in %s, which waits for %s", comm->rank,
             call, message->trail);
    return longer;
}

/* Another library's collective may have just ended without our having been told. It counts only
 * when a later ping of the same wait finds this rank still in it. */
static bool is_stuck_outside(sw_comm *comm, int from, int64_t wait_number)
{
    sw_peer *follower = &comm->peers[from];
    if (comm->waiting.wait || !comm->outside_call[0] || holds_back(comm)) return false;
    if (follower->suspect_wait == wait_number)
        return sw_now_s() > follower->suspect_since_s + 1.5 * PROBE_INTERVAL_S;
    follower->suspect_wait = wait_number;
    follower->suspect_since_s = sw_now_s();
    return false;
}

static void receive_ping(sw_comm *comm, int from, const ping *message)
{
    answer reply = {comm->waiting.wait != NULL, comm->waiting.wait && comm->waiting.is_witness};
    sw_message_send(comm, from, SW_MESSAGE_ALIVE, 0, (sw_bytes){&reply, sizeof reply},
                    (sw_bytes){0});
    if (message->wait_number < 0) return;
    if (!follows(&comm->peers[from])) sw_watch_look_again(comm);
    comm->peers[from].followed_at_s = sw_now_s();
    /* A caller that waits elsewhere has no wait here in which to lose patience. */
    if (!comm->waiting.wait && comm->outside_call[0]) sw_votes_lose_patience(comm);
    if (!is_stuck_outside(comm, from, message->wait_number)) return;
    /* Such a collective waits for every rank, the follower too. */
    probe theirs = {.origin = from, .wait_number = message->wait_number};
    snprintf(theirs.trail, sizeof theirs.trail, "rank %d", from);
    probe back = extended(comm, &theirs, comm->outside_call);
    send_probe(comm, from, &back);
}

static void end_deadlock(sw_comm *comm, const probe *cycle)
{
    if (comm->waiting.may_yield)
        comm->waiting.has_yielded = true;
    else if (cycle->yielder_wait > 0)
        sw_message_send(comm, (int)cycle->yielder, SW_MESSAGE_YIELD, 0,
                        (sw_bytes){&cycle->yielder_wait, sizeof cycle->yielder_wait},
                        (sw_bytes){0});
    else
        sw_comm_fail(comm, SW_FAIL(SW_ERR_MISMATCH, "deadlock: rank %d in %s waits for %s",
                                   comm->rank, comm->waiting.wait->call, cycle->trail));
}

static void receive_probe(sw_comm *comm, int from, const probe *message)
{
    if (!is_stuck_behind(comm, from)) return;
    if (message->origin == comm->rank) {
        if (message->wait_number == comm->waiting.number) end_deadlock(comm, message);
        return;
    }
    sw_peer *origin = &comm->peers[message->origin];
    if (origin->relayed_probe >= message->number) return;
    origin->relayed_probe = message->number;
    probe relayed = extended(comm, message, comm->waiting.wait->call);
    if (comm->waiting.may_yield) {
        relayed.yielder = comm->rank;
        relayed.yielder_wait = comm->waiting.number;
    }
    tell_followers(comm, &relayed);
}

void sw_watch_receive(sw_comm *comm, int from, sw_message_kind kind, sw_bytes message)
{
    if (kind == SW_MESSAGE_PING) {
        receive_ping(comm, from, message.data);
    } else if (kind == SW_MESSAGE_YIELD) {
        comm->waiting.has_yielded |= *(const int64_t *)message.data == comm->waiting.number;
    } else if (kind == SW_MESSAGE_PROBE) {
        probe copy = {0};
        memcpy(&copy, message.data, message.size < sizeof copy ? message.size : sizeof copy);
        receive_probe(comm, from, &copy);
    } else {
        const answer *reply = message.data;
        comm->peers[from].pinged_at_s = 0;
        comm->peers[from].is_waiting = reply->is_waiting;
        comm->peers[from].is_witness = reply->is_witness;
    }
}

void sw_comm_note_outside_wait(sw_comm *comm, const char *call)
{
    if (!comm) return;
    sw_comm_lock(comm);
    snprintf(comm->outside_call, sizeof comm->outside_call, "%s", call ? call : "");
    for (int rank = 0; rank < comm->size; rank++) comm->peers[rank].suspect_wait = 0;
    sw_comm_unlock(comm);
}

static double silence_s(const sw_comm *comm, int rank)
{
    return comm->peers[rank].pinged_at_s > 0 ? sw_now_s() - comm->peers[rank].pinged_at_s : 0;
}

static bool is_silent(void *context, int rank)
{
    return silence_s(context, rank) > base_interval_s(context) / 2;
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

static void warn(sw_comm *comm)
{
    for (int rank = 0; rank < comm->rank; rank++)
        if (!is_silent(comm, rank) && comm->peers[rank].is_witness) return;
    char delay[400], message[SW_ERROR_CAPACITY];
    describe_delay(comm, delay, sizeof delay);
    snprintf(message, sizeof message, "%s; it gives up after %g s", delay, comm->config.timeout_s);
    sw_comm_unlock(comm);
    comm->config.warn(comm->config.user, message);
    sw_comm_lock(comm);
}

void sw_comm_watch_for_end(sw_comm *comm, bool (*is_ending)(void))
{
    if (comm->transport->misses_deaths) comm->is_ending = is_ending;
}

static bool has_long_been_silent(void *context, int rank)
{
    return silence_s(context, rank) > SILENCE_OF_THE_DEAD_S;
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

void sw_watch_begin(sw_comm *comm, const sw_wait *wait)
{
    comm->waiting =
        (sw_waiting){.wait = wait,
                     .number = comm->waiting.number + 1,
                     .checked_at_s = sw_now_s(),
                     .next_probe_s = base_interval_s(comm),
                     .probe_interval_s = base_interval_s(comm),
                     .next_warning_s = fmin(FIRST_WARNING_S, comm->config.timeout_s / 2),
                     .roll_call_s = -1};
}

void sw_watch_look_again(sw_comm *comm)
{
    sw_waiting *waiting = &comm->waiting;
    waiting->probe_interval_s = base_interval_s(comm);
    waiting->next_probe_s = fmin(waiting->next_probe_s, waiting->waited_s + base_interval_s(comm));
}

static void follow_blockers(sw_comm *comm)
{
    sw_waiting *waiting = &comm->waiting;
    int count = 0, first = waiting->next_blocker;
    waiting->is_witness = false;
    for (int step = 0; step < comm->size && count < FOLLOWED_AT_A_TIME; step++) {
        int rank = (first + step) % comm->size;
        if (!is_blocked_by(comm, rank)) continue;
        waiting->is_witness |= is_silent(comm, rank) || !comm->peers[rank].is_waiting;
        waiting->next_blocker = rank + 1;
        send_ping(comm, rank, waiting->number);
        count++;
    }
    waiting->is_witness |= count == 0 || count == FOLLOWED_AT_A_TIME;
    if (holds_back(comm)) return;
    probe message = {
        .origin = comm->rank, .wait_number = waiting->number, .number = ++comm->probe_count};
    snprintf(message.trail, sizeof message.trail, "rank %d", comm->rank);
    tell_followers(comm, &message);
}

/* Once before each of the times at which this rank may have to name others. */
static void call_the_roll_before(sw_comm *comm, double due_s)
{
    sw_waiting *waiting = &comm->waiting;
    double call_at_s = due_s - base_interval_s(comm);
    if (waiting->waited_s < call_at_s || waiting->roll_call_s >= call_at_s) return;
    waiting->roll_call_s = waiting->waited_s;
    for (int rank = 0; rank < comm->size; rank++)
        if (rank != comm->rank) send_ping(comm, rank, -1);
}

/* Going alone costs a message for each rank, so more ranks wait longer. */
static double patience_s(const sw_comm *comm)
{
    if (sw_comm_injects_delays(comm)) return LIVENESS_INTERVAL_S;
    return fmin(0.5 * log2(comm->size), 4 * base_interval_s(comm));
}

static void check_patience(sw_comm *comm)
{
    sw_waiting *waiting = &comm->waiting;
    bool is_spent = waiting->waited_s >= waiting->patient_since_s + patience_s(comm);
    if (is_spent && comm->transfer_count == 0) sw_votes_lose_patience(comm);
    if (is_spent || comm->transfer_count > 0) waiting->patient_since_s = waiting->waited_s;
}

static void check_delay(sw_comm *comm)
{
    sw_waiting *waiting = &comm->waiting;
    bool is_ending = comm->is_ending && comm->is_ending();
    if (waiting->waited_s >= waiting->next_probe_s) {
        follow_blockers(comm);
        waiting->next_probe_s = waiting->waited_s + waiting->probe_interval_s;
        waiting->probe_interval_s =
            fmin(1.5 * waiting->probe_interval_s, LONGEST_BACKOFF * base_interval_s(comm));
        if (is_ending && waiting->is_witness) call_the_roll_before(comm, waiting->waited_s);
    }
    if (is_ending) check_for_the_dead(comm);
    call_the_roll_before(comm, comm->config.timeout_s);
    if (!waiting->is_witness || !comm->config.warn) return;
    call_the_roll_before(comm, waiting->next_warning_s);
    if (waiting->waited_s < waiting->next_warning_s ||
        waiting->waited_s < waiting->roll_call_s + base_interval_s(comm))
        return;
    while (waiting->next_warning_s <= waiting->waited_s) waiting->next_warning_s *= 3;
    warn(comm);
}

static double roll_call_lasts_s(const sw_comm *comm)
{
    return fmax(SHORTEST_ROLL_CALL_S, base_interval_s(comm) / 2);
}

/* Where the job's fate hangs on who is silent, all get their time to answer. */
static bool has_timed_out(const sw_comm *comm)
{
    const sw_waiting *waiting = &comm->waiting;
    if (waiting->waited_s < comm->config.timeout_s) return false;
    return !comm->membership ||
           (waiting->roll_call_s >= comm->config.timeout_s - base_interval_s(comm) &&
            waiting->waited_s >= waiting->roll_call_s + 1.2 * roll_call_lasts_s(comm)) ||
           waiting->waited_s >= comm->config.timeout_s + 4 * roll_call_lasts_s(comm);
}

static bool missed_the_roll_call(void *context, int rank)
{
    return silence_s(context, rank) >= roll_call_lasts_s(context);
}

static void time_out(sw_comm *comm)
{
    sw_membership *membership = comm->membership;
    sw_rank_list silent = sw_rank_list_of(comm->size, missed_the_roll_call, comm);
    if (!membership || silent.count == 0) {
        char delay[400];
        describe_delay(comm, delay, sizeof delay);
        sw_comm_fail(comm, SW_FAIL(SW_ERR_TIMEOUT, "timeout: %s", delay));
        return;
    }
    for (int rank = 0; rank < comm->size && membership->ops->suspect; rank++)
        if (missed_the_roll_call(comm, rank)) membership->ops->suspect(membership, rank);
    sw_comm_lose(comm,
                 SW_FAIL(SW_ERR_PEER, "%s %s silent past the timeout (stopped or out of reach)",
                         silent.text, silent.count == 1 ? "was" : "were"));
}

void sw_watch_wait(sw_comm *comm)
{
    sw_waiting *waiting = &comm->waiting;
    double gap_s = sw_now_s() - waiting->checked_at_s;
    if (gap_s < LIVENESS_INTERVAL_S / 2 || comm->failure != SW_OK) return;
    waiting->checked_at_s += gap_s;
    waiting->waited_s += fmin(gap_s, LONGEST_COUNTED_GAP_S);

    if (has_timed_out(comm)) {
        time_out(comm);
        return;
    }
    check_patience(comm);
    check_delay(comm);
    if (comm->config.interrupted) check_interruption(comm);
}

void sw_comm_warn(const sw_comm *comm, const char *message)
{
    if (comm->config.warn) comm->config.warn(comm->config.user, message);
}
