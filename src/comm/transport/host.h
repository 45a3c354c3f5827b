/* The inside of the host transport. host.c keeps what the communicator hands over, and threads move
 * it with the caller's blocking functions, in one of two ways: host_streams.c or host_channels.c.
 *
 * The threads are detached, since a call to a peer that is out of reach may never return. They
 * touch nothing of the communicator's but the bytes of transfers. Functions here are all locked. */
#ifndef SW_COMM_HOST_H
#define SW_COMM_HOST_H

#include <pthread.h>

#include "comm/transport/spares.h"
#include "comm/transport/transport.h"

typedef enum sw_frame_kind {
    SW_FRAME_CONTROL,
    SW_FRAME_DATA,
    SW_FRAME_FAREWELL,
    SW_FRAME_DESERTION /* a farewell before the others were done */
} sw_frame_kind;

/* A receiver must know a message's size, so all begin with a frame. Bytes that don't fit in it
 * follow as a message of their own. */
typedef struct sw_frame {
    uint32_t kind, size_bytes;
    uint32_t number;      /* among the control frames of one sender to one peer */
    uint32_t ready_count; /* the transfers so far that the sender is ready for; see each way */
    char bytes[496];
} sw_frame;

/* Control bytes that wait for a thread. */
typedef struct sw_letter {
    size_t size_bytes;
    char bytes[SW_CONTROL_CHUNK_BYTES];
} sw_letter;

/* What is left of a transfer. */
typedef struct sw_host_parcel {
    struct sw_host_parcel *next;
    char *data;
    size_t size_bytes;
    bool is_finished;
} sw_host_parcel;

/* The transfers with one peer in one direction. Counts wrap around. */
typedef struct sw_host_parcel_queue {
    sw_host_parcel *first, *last;
    uint32_t started_count, finished_count;
} sw_host_parcel_queue;

typedef struct sw_host_link {
    sw_letter *letter;                   /* or NULL */
    sw_host_parcel_queue queues[2];      /* [is_send] */
    uint32_t sent_count, received_count; /* of control frames */
    uint32_t told_ready_count, heard_ready_count;
    bool is_closed; /* nothing more goes there */
} sw_host_link;

typedef struct sw_host sw_host;

typedef struct sw_host_way {
    sw_status (*start)(sw_host *host);
    /* Says that there is something new for the threads to do with that peer. */
    void (*notify)(sw_host *host, int peer);
    /* Optional: called often. */
    void (*poll)(sw_host *host);
    /* Has the threads send what is left, and end. May drop the lock, and block until `end_s`. */
    void (*close)(sw_host *host, bool clean, double end_s);
    void (*free)(sw_host *host);
    double last_words_s; /* how long they may arrive after their sender is found to be gone */
} sw_host_way;

extern const sw_host_way sw_host_streams, sw_host_channels;

struct sw_host {
    sw_transport base;
    sw_host_transport calls;
    const sw_host_way *way;
    void *way_state;
    pthread_mutex_t lock;
    int user_count; /* the threads, and the communicator; the last one frees */
    sw_doorbell own_doorbell, *doorbell;
    sw_host_link *links;
    sw_spares letters, parcels;
    char *arrivals; /* control bytes from all peers, of which [start, end) are unread */
    size_t arrivals_start, arrivals_end, arrivals_capacity;
    int lost_peer; /* the first that was found to be gone, or -1 */
    double lost_at_s;
    sw_status thread_failure;
    bool is_leaving;
};

/* `run` must end with sw_host_let_go(), which unlocks. */
sw_status sw_host_start_thread(sw_host *host, const char *name, void *(*run)(void *),
                               void *context);
void sw_host_let_go(sw_host *host);

/* Empties the link's letter, if any, into the frame or else into `rest`. */
sw_frame sw_host_pack(sw_host *host, int peer, uint32_t ready_count, char *rest);
void sw_host_unpack(sw_host *host, int peer, const sw_frame *frame, const char *rest);

static inline bool sw_frame_has_rest(const sw_frame *frame)
{
    return frame->size_bytes > sizeof frame->bytes;
}

void sw_host_finish(sw_host *host, sw_host_parcel_queue *queue, sw_host_parcel *parcel);
void sw_host_lose(sw_host *host, int peer);

/* Whether one count that wraps around is ahead of another. */
static inline bool sw_is_ahead(uint32_t count, uint32_t other)
{
    return (int32_t)(count - other) > 0;
}

#endif
