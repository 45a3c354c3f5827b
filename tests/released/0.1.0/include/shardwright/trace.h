/* A timeline of what a rank did: on a GPU, of when the host asked for it. */
#ifndef SHARDWRIGHT_TRACE_H
#define SHARDWRIGHT_TRACE_H

#include <shardwright/comm.h>

#define SW_SPAN_NAME_CAPACITY 64

typedef enum sw_track {
    SW_TRACK_CALLER = 0,    /* from sw_trace_phase() */
    SW_TRACK_UNITS = 1,     /* forward and backward brackets */
    SW_TRACK_WAITS = 2,     /* for other ranks or for transfers, named after the call */
    SW_TRACK_REDUCTION = 3, /* adding gradients */
    SW_TRACK_RECEIVE = 4,
    SW_TRACK_SEND = 5
} sw_track;

/* Only the library makes these. */
typedef struct sw_trace_span {
    sw_track track;
    int peer;              /* of a transfer, else -1 */
    double start_s, end_s; /* since sw_trace_start() */
    int64_t size_bytes;    /* moved or added, else 0 */
    char name[SW_SPAN_NAME_CAPACITY];
} sw_trace_span;

/** Starts to record, with room for `capacity` spans between two calls of sw_trace_drain(). The
 *  ranks meet first, so that their times agree. Collective. */
SW_API sw_status sw_trace_start(sw_comm *comm, int capacity);

/** Names what the caller does from now until the next call; NULL is nothing. Copies `name`. Does
 *  nothing unless a trace is being recorded. Not collective. */
SW_API void sw_trace_phase(sw_comm *comm, const char *name);

/** Passes each recorded span to `visit`, which must not call the library, and forgets it. Returns
 *  the number of spans for which there was no room. Not collective. */
SW_API int64_t sw_trace_drain(sw_comm *comm, void (*visit)(void *user, const sw_trace_span *span),
                              void *user);

/** Stops recording, and frees the spans. Not collective. */
SW_API void sw_trace_stop(sw_comm *comm);

#endif
