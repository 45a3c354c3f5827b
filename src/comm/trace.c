#include <stdio.h>
#include <string.h>

#include "base/memory.h"
#include "comm/state.h"

/* Additions come in small pieces, which are one span unless they are further apart than this. */
#define JOINED_GAP_S 100e-6

struct sw_trace {
    double origin_s;
    char phase[SW_SPAN_NAME_CAPACITY];
    double phase_start_s;
    int count, capacity, last_reduction;
    int64_t lost_count;
    sw_trace_span spans[];
};

sw_status sw_trace_start(sw_comm *comm, int capacity)
{
    if (!comm || capacity < 1)
        return SW_FAIL(SW_ERR_ARGUMENT, "%s: it needs a communicator and some room", __func__);
    sw_trace_stop(comm);
    sw_trace *trace = sw_calloc(1, sizeof *trace + (size_t)capacity * sizeof(sw_trace_span));
    sw_status status = sw_agree(comm, (sw_call){__func__, 0}, trace ? SW_OK : SW_ERR_MEMORY);
    if (status != SW_OK || !trace) {
        sw_free(trace);
        return status;
    }
    *trace = (sw_trace){.origin_s = sw_now_s(), .capacity = capacity, .last_reduction = -1};
    sw_comm_lock(comm);
    comm->trace = trace;
    sw_comm_unlock(comm);
    return sw_rendezvous(comm, (sw_call){__func__, 0}); /* or a peer's first read may be missed */
}

void sw_trace_stop(sw_comm *comm)
{
    if (!comm || !comm->trace) return;
    sw_comm_lock(comm);
    sw_free(comm->trace);
    comm->trace = NULL;
    sw_comm_unlock(comm);
}

bool sw_comm_traces(const sw_comm *comm)
{
    return comm->trace != NULL;
}

void sw_comm_trace(sw_comm *comm, sw_traced traced)
{
    sw_trace *trace = comm->trace;
    if (!trace || traced.start_s < trace->origin_s) return;
    double start_s = traced.start_s - trace->origin_s, end_s = sw_now_s() - trace->origin_s;
    if (traced.track == SW_TRACK_REDUCTION && trace->last_reduction >= 0) {
        sw_trace_span *last = &trace->spans[trace->last_reduction];
        if (start_s < last->end_s + JOINED_GAP_S) {
            last->end_s = end_s;
            last->size_bytes += traced.size_bytes;
            return;
        }
    }
    if (trace->count == trace->capacity) {
        trace->lost_count++;
        return;
    }
    if (traced.track == SW_TRACK_REDUCTION) trace->last_reduction = trace->count;
    int peer = traced.track >= SW_TRACK_RECEIVE ? traced.peer : -1;
    sw_trace_span *span = &trace->spans[trace->count++];
    *span = (sw_trace_span){traced.track, peer, start_s, end_s, traced.size_bytes, ""};
    snprintf(span->name, sizeof span->name, "%s%s", traced.name,
             traced.detail ? traced.detail : "");
}

void sw_trace_phase(sw_comm *comm, const char *name)
{
    if (!comm || !comm->trace) return;
    sw_trace *trace = comm->trace;
    sw_comm_lock(comm);
    if (trace->phase[0])
        sw_comm_trace(comm, (sw_traced){.track = SW_TRACK_CALLER,
                                        .name = trace->phase,
                                        .start_s = trace->phase_start_s});
    snprintf(trace->phase, sizeof trace->phase, "%s", name ? name : "");
    trace->phase_start_s = sw_now_s();
    sw_comm_unlock(comm);
}

int64_t sw_trace_drain(sw_comm *comm, void (*visit)(void *user, const sw_trace_span *span),
                       void *user)
{
    if (!comm || !comm->trace || !visit) return 0;
    sw_trace *trace = comm->trace;
    sw_comm_lock(comm);
    for (int i = 0; i < trace->count; i++) visit(user, &trace->spans[i]);
    int64_t lost_count = trace->lost_count;
    trace->count = 0;
    trace->lost_count = 0;
    trace->last_reduction = -1;
    sw_comm_unlock(comm);
    return lost_count;
}
