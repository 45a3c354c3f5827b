/* The inside of a communicator, shared by the files of this layer. Functions here are all locked.
 */
#ifndef SW_COMM_STATE_H
#define SW_COMM_STATE_H

#include <pthread.h>

#include "comm/carrier/carrier.h"
#include "comm/carrier/nccl_link.h"
#include "comm/carrier/peers.h"
#include "comm/collectives/sweep.h"
#include "comm/collectives/vote.h"
#include "comm/membership.h"
#include "device/hardware.h"

typedef enum sw_message_kind {
    SW_MESSAGE_SWEEP,
    SW_MESSAGE_ENDPOINT,
    SW_MESSAGE_RELEASE,
    SW_MESSAGE_VOTE,
    SW_MESSAGE_READ,
    SW_MESSAGE_REPLY,
    SW_MESSAGE_PUT,
    SW_MESSAGE_PING,
    SW_MESSAGE_ALIVE,
    SW_MESSAGE_PROBE,
    SW_MESSAGE_YIELD,
    SW_MESSAGE_FAILURE,
    SW_MESSAGE_CARRIER,
    SW_MESSAGE_UNMAPPED
} sw_message_kind;

/* Bytes [start, end) are in use. */
typedef struct sw_byte_queue {
    char *bytes;
    size_t start, end, capacity;
} sw_byte_queue;

typedef struct sw_transfer_queue {
    sw_transfer *first, *last;
    double first_since_s; /* when its turn came */
} sw_transfer_queue;

typedef struct sw_transfer_batch {
    struct sw_transfer_batch *next;
    sw_transfer transfers[];
} sw_transfer_batch;

typedef struct sw_peer {
    sw_byte_queue outbox, inbox;
    sw_transfer_queue transfers[2]; /* indexed by is_send */
    sw_transfer_queue requested;    /* reads that it has yet to answer */
    /* See the note on deadlocks in watch.c. */
    double pinged_at_s;   /* of the oldest ping that it hasn't answered, or 0 */
    double followed_at_s; /* when it last said that it waits for this rank, or 0 */
    bool is_waiting, is_witness;
    int64_t relayed_probe;
    int64_t suspect_wait;
    double suspect_since_s;
} sw_peer;

/* The caller's current wait. */
typedef struct sw_waiting {
    const sw_wait *wait; /* NULL if there is none */
    int64_t number;
    double waited_s, checked_at_s;
    /* These are on the scale of waited_s. */
    double next_probe_s, probe_interval_s, next_warning_s, roll_call_s;
    double patient_since_s;
    int next_blocker;
    bool is_witness;
    bool may_yield, has_yielded; /* to a deadlock */
} sw_waiting;

typedef struct sw_put_counts {
    int64_t sent, taken;
} sw_put_counts;

typedef struct sw_trace sw_trace;

struct sw_comm {
    sw_comm_config config;
    int rank, size;
    sw_transport *transport;
    sw_membership *membership; /* borrowed; NULL unless it survives losses */
    int generation;
    sw_carrier *carrier, direct;
    const sw_device *device; /* borrowed */
    int mapped_size;         /* the transport's, or 0 where mapping is off */
    int reached_size;        /* each run of so many GPUs reaches each other's windows; at least 1 */
    sw_share *shares;
    sw_nccl_link *nccl; /* or NULL */

    pthread_mutex_t lock;
    pthread_cond_t caller_left;
    _Atomic int lock_wanted;
    pthread_t service;
    bool service_started, stopping;
    double moved_at_s;

    sw_peer *peers;
    size_t unsent_bytes;
    sw_byte_queue held_messages;
    sw_transfer_queue held_reads;
    sw_transfer_queue copies;       /* from and to peers' memory, on the transfer stream */
    sw_byte_queue copied_envelopes; /* of the puts among those */
    sw_buffer envelope;             /* scratch */
    int transfer_count;             /* with the reads that have no answer yet */
    sw_put_counts puts;
    sw_transfer *spare_transfers;
    sw_transfer_batch *transfer_batches;
    sw_sweeps sweeps;
    sw_endpoint *endpoints;
    int endpoint_count;
    sw_window *windows;
    int window_count;
    void (*deferred)(void *context);
    void *deferred_context;

    sw_waiting waiting;
    bool awaits_device; /* a mark had not passed when it was last asked about */
    int64_t probe_count;
    bool (*is_ending)(void); /* or NULL */
    double liveness_checked_at_s;
    char outside_call[SW_CALL_CAPACITY];
    sw_status failure;
    bool failed_here, is_loss;
    bool is_retired, has_left; /* the second, if all ranks did so together */
    bool is_finished;          /* the job is; see sw_comm_finish() */
    char failure_message[SW_ERROR_CAPACITY];

    sw_comm_stats stats;
    sw_trace *trace;     /* NULL unless one is being recorded */
    uint64_t delay_seed; /* 0 unless a test asks for random delays */
    _Atomic uint64_t delay_count;
};

/* What a caller holds; see handle.h. A regroup replaces `comm`, and keeps the rest. */
typedef struct sw_handle {
    sw_comm comm; /* first, so that each can be cast to the other */
    sw_hardware hardware;
    sw_comm_config config;
    char last_loss[SW_ERROR_CAPACITY];
} sw_handle;

/* handle.c: they take over their first argument, also on failure. Not locked. */
sw_status sw_comm_start(sw_transport *transport, const sw_comm_config *config, sw_comm **out);
sw_status sw_comm_start_surviving(sw_membership *membership, const sw_comm_config *config,
                                  sw_comm **out);

/* regroup.c, not locked: sw_comm_regroup() without its checks. */
sw_status sw_handle_regroup(sw_handle *self, const char *call);

/* comm.c, not locked. Opening fills a zeroed `comm` and takes over `transport`; free it after a
 * failure too. `status` is that of this rank's own set-up, on which the ranks agree. */
sw_status sw_comm_open(sw_comm *comm, sw_transport *transport, sw_membership *membership,
                       const sw_device *device, const sw_comm_config *config, sw_status status);
/* Has the world fall idle; see the note on regrouping in membership.h. */
sw_status sw_comm_retire(sw_comm *comm, const char *call);
void sw_comm_free(sw_comm *comm, bool clean);
/* Meets the others, and frees. */
sw_status sw_comm_close(sw_comm *comm, const char *call);

/* messages.c */
/* Room for `size_bytes` more at the end of the queue, or NULL. */
char *sw_queue_extend(sw_byte_queue *queue, size_t size_bytes);
void sw_message_send(sw_comm *comm, int to, sw_message_kind kind, int id, sw_bytes head,
                     sw_bytes tail);
sw_status sw_messages_flush(sw_comm *comm, bool *moved);
sw_status sw_messages_receive(sw_comm *comm, bool *moved);
/* Keeps flushing for a moment, for last words. */
void sw_messages_drain(sw_comm *comm, double limit_s);

/* progress.c */
sw_status sw_service_start(sw_comm *comm); /* not locked */
void sw_service_stop(sw_comm *comm);       /* not locked */

/* endpoint.c */
sw_status sw_endpoints_receive(sw_comm *comm, int from, sw_message_kind kind, int id,
                               sw_bytes message);
sw_endpoint *sw_endpoint_find(const sw_comm *comm, int id);
/* Runs its `expect`, for a put that has come. */
int *sw_endpoint_expect(sw_endpoint *endpoint, int from, const void *note);
sw_status sw_endpoints_advance(sw_comm *comm, bool *moved);

static inline bool sw_comm_holds_messages(const sw_comm *comm)
{
    return comm->held_messages.start < comm->held_messages.end;
}

/* vote.c */
sw_status sw_votes_receive(sw_endpoint *endpoint, int from, sw_bytes bytes);
void sw_votes_advance(sw_endpoint *endpoint, bool *moved);
void sw_votes_abandon(sw_endpoint *endpoint);
/* Whether one that may break has a ballot without a verdict. */
bool sw_votes_are_open(const sw_endpoint *endpoint);
void sw_votes_lose_patience(sw_comm *comm);

/* window.c: a place in this rank's buffer of that window, or NULL. */
char *sw_window_find(const sw_comm *comm, int id, size_t offset_bytes, size_t size_bytes);

/* transfer.c */
sw_status sw_transfers_receive(sw_comm *comm, int from, sw_message_kind kind, int id,
                               sw_bytes message);
/* All of sw_window_put() but the counting. */
void sw_transfers_put(sw_comm *comm, const sw_put *put, int *pending);
sw_status sw_transfers_advance(sw_comm *comm, bool *moved);
/* Not locked. Waits for the reads and collectives that this rank has under way, and gives its
 * counts as of then. */
sw_status sw_transfers_await(sw_comm *comm, const char *call, sw_put_counts *puts);
sw_status sw_transfers_add_spares(sw_comm *comm);
void sw_transfers_free(sw_comm *comm);

/* clique.c: the first waits until the cliques are free, and the second also asks for errors. */
sw_status sw_cliques_await(sw_comm *comm, const char *call);
sw_status sw_cliques_confirm(sw_comm *comm, const char *call);

/* failure.c: ends the communicator on all ranks, with this thread's last message. */
void sw_comm_fail(sw_comm *comm, sw_status status);
/* The same for a loss, where the communicator survives those. */
void sw_comm_lose(sw_comm *comm, sw_status status);
/* Does that, and says so, if the membership knows of one. */
bool sw_comm_find_loss(sw_comm *comm);
/* `id` is the status, negated for a loss. */
void sw_failure_receive(sw_comm *comm, int from, int id, sw_bytes message);

/* watch.c */
void sw_watch_liveness(sw_comm *comm);
void sw_watch_begin(sw_comm *comm, const sw_wait *wait);
/* Who waits for whom has changed. */
void sw_watch_look_again(sw_comm *comm);
void sw_watch_wait(sw_comm *comm);
void sw_watch_receive(sw_comm *comm, int from, sw_message_kind kind, sw_bytes message);

#endif
