/* What the engine gets from a communicator, beyond the public calls.
 *
 * Note on threads. A service thread answers the other ranks while the caller computes or blocks
 * elsewhere; while the caller waits in here, it does that work itself. One lock guards all that the
 * two share. Functions marked "locked" need it held, and callbacks run with it held. */
#ifndef SW_COMM_COMM_H
#define SW_COMM_COMM_H

#include <shardwright/comm.h>
#include <shardwright/trace.h>

#include "base/buffer.h"
#include "base/fifo.h"
#include "comm/group.h"
#include "device/reservation.h"

void sw_comm_lock(sw_comm *comm);
void sw_comm_unlock(sw_comm *comm);

/* Locked. SW_OK, or the failure that ended the communicator, with `call` named in the message. */
sw_status sw_comm_status(sw_comm *comm, const char *call);

/* Locked. Ends the communicator for a cause that only this rank could know, which the others get
 * as SW_ERR_PEER with this thread's last message. */
void sw_comm_fail_locally(sw_comm *comm, sw_status status);

/* Locked. sw_fifo_push(), whose failure ends the communicator. */
void *sw_comm_push(sw_comm *comm, sw_fifo *fifo);

/* What its config says. */
bool sw_comm_survives_losses(const sw_comm *comm);

/* Whether SHARDWRIGHT_TEST_DELAYS asks for random delays. */
bool sw_comm_injects_delays(const sw_comm *comm);

/* Passes a message to the caller's `warn` callback, if there is one. On the caller's thread only.
 */
void sw_comm_warn(const sw_comm *comm, const char *message);

/* MPI tells of no rank's death, but a launcher that sees one tells the others to end. While
 * `is_ending` holds, a rank that stays silent for a few seconds is taken for dead. */
void sw_comm_watch_for_end(sw_comm *comm, bool (*is_ending)(void));

/* Whether this process joined as the replacement for a lost rank. It stays so. */
bool sw_comm_is_newcomer(const sw_comm *comm);
/* The same before it has joined. */
bool sw_is_replacement(void);
/* Whether a regroup has failed because this rank is in a minority, and the job may go on. */
bool sw_comm_is_outvoted(const sw_comm *comm);
/* The loss that the last regroup followed, such as "rank 2 was killed by signal 9 (Killed)", or ""
 * if it followed none. The number is that of the world which lost it. */
const char *sw_comm_last_loss(const sw_comm *comm);

/* Has the service thread look for work that the caller has made. */
void sw_comm_wake_service(sw_comm *comm);

/* Each run of this many ranks shares a host. 1 where the ranks aren't placed so. */
int sw_comm_host_size(const sw_comm *comm);
/* Each run of this many ranks maps each other's windows. 0 where nothing is mapped. */
int sw_comm_mapped_size(const sw_comm *comm);
/* Each run of this many GPUs copies from each other's windows unaided. 1 where none do. */
int sw_comm_reached_size(const sw_comm *comm);
/* As NCCL gives it, or 0 if the communicator does without. */
int sw_comm_nccl_version(const sw_comm *comm);

/* The one that its windows lie on. */
const sw_device *sw_comm_device(const sw_comm *comm);

/* Note on devices. What a rank tells the others is already true on its device: a message that
 * vouches for work on a stream is held back until that work is done, and a transfer starts only
 * once both its buffers are ready. So no transfer ever waits on a stream, and a rank goes on
 * serving while its compute stream is stuck, as it is in another library's barrier. Collectives
 * between GPUs do wait on streams; see clique.h. */

/* The present end of the compute stream. */
sw_mark sw_comm_mark(const sw_comm *comm);
/* Locked. If it hasn't, whoever serves goes on polling, since no device rings a doorbell. */
bool sw_comm_has_passed(sw_comm *comm, sw_mark mark);
/* Serves the other ranks until the compute stream has caught up, so that a collective which
 * follows vouches for it. */
sw_status sw_comm_catch_up(sw_comm *comm, const char *call);

/* Tracing. */

typedef struct sw_traced {
    sw_track track;
    const char *name, *detail; /* are joined; `detail` may be NULL */
    double start_s;            /* from sw_now_s() */
    int peer;
    int64_t size_bytes;
} sw_traced;

/* For the caller's thread. */
bool sw_comm_traces(const sw_comm *comm);
/* Locked. Records a span that ends now, if a trace is being recorded. */
void sw_comm_trace(sw_comm *comm, sw_traced traced);

/* Waiting. */

typedef struct sw_wait {
    const char *call; /* the public function, for messages */
    bool (*is_over)(void *context);
    /* Whether the wait can't end until that rank's caller gets further. What its service thread
     * will do unasked doesn't count. NULL if that is true of no rank. */
    bool (*is_blocked_by)(void *context, int rank);
    void *context;
} sw_wait;

/* Locked. Serves the other ranks until the wait is over or the communicator fails. */
sw_status sw_comm_wait(sw_comm *comm, const sw_wait *wait);
/* The same for a wait that is only a precaution: where it would be part of a deadlock, it ends. */
sw_status sw_comm_wait_unless_deadlocked(sw_comm *comm, const sw_wait *wait);

/* Runs `finish` before this rank's next collective or sw_comm_settle(), so that no peer is kept
 * waiting for something that the caller has no call to end. NULL takes it back. */
void sw_comm_defer(sw_comm *comm, void (*finish)(void *context), void *context);
void sw_comm_settle(sw_comm *comm);

/* Collectives. Ranks that differ in `call` or `subject` fail at once. */

typedef struct sw_call {
    const char *name;
    int subject; /* the endpoint that it concerns, or 0 */
} sw_call;

typedef struct sw_bytes {
    const void *data;
    size_t size;
} sw_bytes;

/* An all-reduce: `data` becomes the merger of all ranks'. `merge` folds the bytes of higher ranks
 * into those of lower ones, in a grouping that depends on the rank count. Its cost doesn't grow
 * with the ranks, so it is the one for what travels each step. */
typedef void (*sw_merge_fn)(void *mine, const void *theirs, size_t size_bytes);
sw_status sw_combine(sw_comm *comm, sw_call call, void *data, size_t size_bytes, sw_merge_fn merge);

static inline void sw_any_merge(void *mine, const void *theirs, size_t size_bytes)
{
    (void)size_bytes;
    *(bool *)mine |= *(const bool *)theirs;
}

/* Sets `*holds` if it is set on any rank. */
static inline sw_status sw_any(sw_comm *comm, sw_call call, bool *holds)
{
    return sw_combine(comm, call, holds, sizeof *holds, sw_any_merge);
}

/* To be merged along with other data. It starts as {digest, 0}. */
typedef struct sw_consensus {
    uint64_t digest, differences;
} sw_consensus;

static inline void sw_consensus_merge(sw_consensus *mine, const sw_consensus *theirs)
{
    mine->differences |= theirs->differences | (mine->digest ^ theirs->digest);
}

sw_status sw_compare(sw_comm *comm, sw_call call, uint64_t digest, bool *is_same);

/* An all-gather, in which the sizes must match unless `any_size`. */
sw_status sw_exchange(sw_comm *comm, sw_call call, sw_bytes mine, bool any_size);
/* The same with any sizes, for rank 0 alone. */
sw_status sw_gather(sw_comm *comm, sw_call call, sw_bytes mine);
/* What a rank sent, aligned for any type. It lasts until the next collective. */
sw_bytes sw_exchanged(const sw_comm *comm, int rank);

sw_status sw_rendezvous(sw_comm *comm, sw_call call);
sw_status sw_agree(sw_comm *comm, sw_call call, sw_status status);
/* Agrees on `status`, and gives all ranks the bytes of rank 0. */
sw_status sw_pass_on(sw_comm *comm, sw_call call, sw_status status, sw_buffer *bytes);
sw_status sw_check_same(sw_comm *comm, sw_call call, const char *what, const char *value);

/* An endpoint is an object that exists on every rank and gets messages from its twins. */

typedef struct sw_endpoint sw_endpoint;
typedef struct sw_vote sw_vote;

typedef struct sw_endpoint_ops {
    /* `message` is aligned for any type. */
    sw_status (*receive)(sw_endpoint *self, int from, const void *message, size_t size_bytes);
    /* Does a little background work and sets `*moved` if there was any. May drop the lock. */
    sw_status (*advance)(sw_endpoint *self, bool *moved);
    /* Whether none of its transfers is under way, and it owes no part of what a vote agreed on. */
    bool (*is_idle)(sw_endpoint *self);
    void (*destroy)(sw_endpoint *self);
    /* Optional: takes the note of a put, and gives the counter of its unfinished transfers. */
    int *(*expect)(sw_endpoint *self, int from, const void *note);
} sw_endpoint_ops;

/* See the note on release in endpoint.c. */
typedef struct sw_release_wave {
    int report_count; /* these two are of the children */
    int64_t put_balance;
    bool has_reported, is_over;
} sw_release_wave;

struct sw_endpoint {
    const sw_endpoint_ops *ops;
    int id;
    sw_vote *votes;
    bool is_started, released, is_silent;
    int64_t put_balance; /* the puts that it sent, less those that it took */
    sw_release_wave release;
    sw_endpoint *next;
};

/* Locked. The newest, or NULL. */
sw_endpoint *sw_comm_endpoints(const sw_comm *comm);
/* All ranks open their endpoints in the same order, and meet before the first message. */
void sw_endpoint_open(sw_comm *comm, sw_endpoint *endpoint, const sw_endpoint_ops *ops);
/* After that meeting, on all ranks: collectives now take part in its votes. */
void sw_endpoint_start(sw_comm *comm, sw_endpoint *endpoint);
/* It is destroyed, on either thread, once all ranks have released it. */
void sw_endpoint_release(sw_comm *comm, sw_endpoint *endpoint);
/* Locked. Messages between two ranks arrive in order. A failure ends the communicator. */
void sw_endpoint_send(sw_comm *comm, const sw_endpoint *endpoint, int to, sw_bytes head,
                      sw_bytes tail);
/* Locked. The same to `count` ranks from `first` on, which may include this one, once `mark` has
 * passed. Such messages keep their order, but others may overtake them. */
void sw_endpoint_send_after(sw_comm *comm, const sw_endpoint *endpoint, sw_mark mark, int first,
                            int count, sw_bytes head, sw_bytes tail);

/* A window is device memory that other ranks read: in place, or through the service thread. */

typedef struct sw_window {
    int id;
    char *memory; /* this rank's, from its start */
    size_t size_bytes;
    sw_reservation reservation; /* behind `memory`, unless that is mapped */
    bool is_shared;             /* its start is memory that other GPUs reach */
    char *mapping;              /* all ranks', or NULL */
    size_t mapping_bytes;
    int sharer_count;
    struct sw_window *next;
} sw_window;

/* Collective. Where memory is mapped, each run of `sharer_count` ranks has one buffer together.
 * Close the window after a failure too. */
sw_status sw_window_open(sw_comm *comm, sw_call call, size_t size_bytes, int sharer_count,
                         sw_window *window);
/* The same for a GPU, in pinned host memory. */
sw_status sw_window_open_pinned(sw_comm *comm, sw_call call, size_t size_bytes, sw_window *window);
/* The same for one sharer, where what lies past `start_bytes` is claimed before it is used. One
 * that other ranks seldom read is never mapped. */
sw_status sw_window_reserve(sw_comm *comm, sw_call call, size_t size_bytes, size_t start_bytes,
                            bool is_seldom_read, sw_window *window);
/* Gives this rank's pages back to the system until they are next used, if they are the host's. */
void sw_window_discard(const sw_comm *comm, sw_window *window);
/* The same for the pages that lie wholly within a range. */
void sw_window_discard_part(const sw_comm *comm, sw_window *window, size_t offset_bytes,
                            size_t size_bytes);
/* Locked. */
sw_status sw_window_claim(sw_window *window, size_t offset_bytes, size_t size_bytes);
/* Locked. Only once no rank reads it any more. Accepts a zeroed window. */
void sw_window_close(sw_comm *comm, sw_window *window);
/* Locked. A place in that rank's buffer, or NULL if it must be read with sw_window_read(). */
char *sw_window_at(const sw_comm *comm, const sw_window *window, int rank, size_t offset_bytes);
/* Locked. Copies from a rank's buffer to memory that is free once `mark` has passed. `*pending`
 * goes up now, and down again once the bytes are there for the compute stream. A failure ends the
 * communicator. */
void sw_window_read_after(sw_comm *comm, sw_mark mark, const sw_window *window, int rank,
                          size_t offset_bytes, size_t size_bytes, void *to, int *pending);
/* Locked. The same, after all that is on the compute stream. */
void sw_window_read(sw_comm *comm, const sw_window *window, int rank, size_t offset_bytes,
                    size_t size_bytes, void *to, int *pending);

typedef struct sw_put_piece {
    size_t from_bytes, to_bytes, size_bytes; /* offsets in the two windows, and the size */
} sw_put_piece;

typedef struct sw_put {
    int rank;
    const sw_window *from, *to;
    const sw_put_piece *pieces;
    size_t piece_count;
    const sw_endpoint *endpoint;
    sw_bytes note; /* for the `expect` of its twin */
} sw_put;

/* Locked. Copies from this rank's buffer into another's, unasked; both must be ready for it.
 * `*pending` counts until the source is free again. A failure ends the communicator. */
void sw_window_put(sw_comm *comm, const sw_put *put, int *pending);

/* Locked. Waits for `*pending` to reach 0. */
sw_status sw_window_await(sw_comm *comm, const char *call, int *pending);
/* Locked. Frees device memory that a transfer may have been using when the communicator failed. */
void sw_comm_free_buffer(sw_comm *comm, void *memory, size_t size_bytes);

#endif
