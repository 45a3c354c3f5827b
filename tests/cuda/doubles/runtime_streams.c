/* Streams and events, and the choice of what runs when. */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/clock.h"
#include "doubles/runtime_state.h"

/* A point on a stream: after its first `count` pieces of work. */
struct CUevent_st {
    cudaStream_t stream;
    int64_t count;
};

typedef struct work {
    bool (*attempt)(void *); /* NULL to wait for `awaited` */
    void *context;
    struct CUevent_st awaited;
    double due_s;
    struct work *next;
} work;

struct CUstream_st {
    int device, number;
    bool is_destroyed, is_eager;
    int64_t pushed_count, done_count;
    work *first, *last;
    cudaStream_t next;
};

sw_double_counts sw_double_totals;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct CUstream_st default_stream;
static int stream_count = 1;
static cudaError_t lasting_error;

static bool chance(unsigned one_in)
{
    static uint64_t state;
    if (state == 0) {
        const char *seed = sw_double_environment()->seed, *rank = sw_double_environment()->rank;
        state = 1 + (seed ? strtoull(seed, NULL, 10) : 0) * 1000 +
                (rank ? strtoull(rank, NULL, 10) : 0);
    }
    state = state * 6364136223846793005U + 1442695040888963407U;
    return (state >> 33) % one_in == 0;
}

static bool is_dropped(const char *kind, cudaStream_t stream)
{
    const char *setting = sw_double_environment()->drop;
    char name[32];
    return setting && snprintf(name, sizeof name, "%s:%d", kind, stream->number) > 0 &&
           strcmp(setting, name) == 0;
}

static double delay_s(cudaStream_t stream)
{
    const char *setting = sw_double_environment()->slow, *rank = sw_double_environment()->rank;
    char *end;
    if (!setting || !rank || strtol(rank, NULL, 10) % 2 == 0) return 0;
    return strtol(setting, &end, 10) == stream->number ? strtod(end + 1, NULL) * 1e-3 : 0;
}

static cudaStream_t resolve(cudaStream_t stream)
{
    int device = sw_double_current_device();
    if (!stream) return &default_stream;
    if (stream->is_destroyed) sw_double_fail("a stream is used after it was destroyed");
    if (stream->device != device) sw_double_fail("a stream is used with another GPU current");
    return stream;
}

static bool has_passed(struct CUevent_st point)
{
    return !point.stream || point.stream->done_count >= point.count;
}

/* Does the stream's next piece of work, or if `insists` one that it depends on. */
static bool step(cudaStream_t stream, bool insists)
{
    work *next = stream->first;
    if (!next || (next->due_s > 0 && sw_now_s() < next->due_s)) return false;
    if (!next->attempt && !has_passed(next->awaited))
        return insists && step(next->awaited.stream, true);
    if (next->attempt && !lasting_error) {
        sw_double_open_memory(true);
        if (!next->attempt(next->context)) return false;
    }
    stream->first = next->next;
    stream->done_count++;
    free(next);
    return true;
}

static bool reach(struct CUevent_st point)
{
    while (!has_passed(point) && step(point.stream, true)) continue;
    return has_passed(point);
}

void sw_double_enter(void)
{
    pthread_mutex_lock(&lock);
}

cudaError_t sw_double_leave(cudaError_t result)
{
    bool is_prompt = sw_double_environment()->unguarded;
    for (cudaStream_t *link = &(cudaStream_t){&default_stream}; *link;) {
        cudaStream_t stream = *link;
        if (chance(stream->is_eager ? 20 : 60)) stream->is_eager = !stream->is_eager;
        while ((is_prompt || (stream->is_eager && !chance(3))) && step(stream, is_prompt)) continue;
        if (stream->is_destroyed && !stream->first)
            *link = stream->next; /* events may still point at it */
        else
            link = &stream->next;
    }
    if (chance(16)) sw_double_open_memory(false); /* each time would take most of a test's time */
    if (lasting_error) result = lasting_error;
    pthread_mutex_unlock(&lock);
    return result;
}

static void await(struct CUevent_st point)
{
    while (!reach(point)) {
        sw_double_leave(cudaSuccess);
        sw_sleep_s(1e-4);
        sw_double_enter();
    }
}

static struct CUevent_st end_of(cudaStream_t stream)
{
    return (struct CUevent_st){stream, stream->pushed_count};
}

void sw_double_drain(cudaStream_t stream)
{
    sw_double_totals.wait_count++;
    await(end_of(resolve(stream)));
}

void sw_double_drain_all(void)
{
    sw_double_totals.wait_count++;
    for (cudaStream_t stream = &default_stream; stream; stream = stream->next)
        await(end_of(stream));
}

void sw_double_drain_all_locked(void)
{
    sw_double_totals.wait_count++;
    for (bool is_drained = false; !is_drained;) {
        is_drained = true;
        for (cudaStream_t stream = &default_stream; stream; stream = stream->next)
            is_drained &= reach(end_of(stream));
        if (!is_drained) sw_sleep_s(1e-4);
    }
}

static work *append(cudaStream_t stream)
{
    work *added = calloc(1, sizeof *added);
    *(stream->first ? &stream->last->next : &stream->first) = added;
    stream->pushed_count++;
    return stream->last = added;
}

cudaError_t sw_double_push(cudaStream_t stream, bool (*attempt)(void *), void *context)
{
    double delay = delay_s(resolve(stream));
    *append(resolve(stream)) =
        (work){attempt, context, .due_s = delay > 0 ? sw_now_s() + delay : 0};
    return cudaSuccess;
}

cudaError_t sw_double_enqueue(cudaStream_t stream, bool (*attempt)(void *), void *context)
{
    sw_double_enter();
    return sw_double_leave(sw_double_push(stream, attempt, context));
}

void sw_double_hurry(cudaStream_t stream)
{
    sw_double_enter();
    reach(end_of(stream ? stream : &default_stream));
    sw_double_leave(cudaSuccess);
}

void sw_double_wait_for_device(void)
{
    sw_double_enter();
    sw_double_drain_all();
    sw_double_leave(cudaSuccess);
}

void sw_double_load_kernel(void)
{
    sw_double_enter();
    sw_double_drain_all_locked();
    sw_double_leave(cudaSuccess);
}

sw_double_counts sw_double_count(void)
{
    sw_double_enter();
    sw_double_counts counts = sw_double_totals;
    sw_double_leave(cudaSuccess);
    return counts;
}

void sw_double_break(void)
{
    sw_double_enter();
    lasting_error = cudaErrorIllegalAddress;
    sw_double_leave(cudaSuccess);
}

typedef struct host_call {
    cudaHostFn_t function;
    void *context;
} host_call;

static bool call_host(void *context)
{
    host_call *call = context;
    call->function(call->context);
    free(call);
    return true;
}

cudaError_t cudaLaunchHostFunc(cudaStream_t stream, cudaHostFn_t fn, void *userData)
{
    sw_double_enter();
    if (lasting_error) return sw_double_leave(lasting_error);
    host_call *call = malloc(sizeof *call);
    *call = (host_call){fn, userData};
    return sw_double_leave(sw_double_push(stream, call_host, call));
}

cudaError_t cudaDeviceGetStreamPriorityRange(int *leastPriority, int *greatestPriority)
{
    *leastPriority = 0;
    *greatestPriority = -5;
    return cudaSuccess;
}

cudaError_t cudaStreamCreateWithPriority(cudaStream_t *pStream, unsigned flags, int priority)
{
    (void)priority;
    if (flags != cudaStreamNonBlocking) sw_double_fail("a stream would wait for the default one");
    sw_double_enter();
    *pStream = malloc(sizeof **pStream);
    **pStream = (struct CUstream_st){sw_double_current_device(), stream_count++,
                                     .next = default_stream.next};
    default_stream.next = *pStream;
    return sw_double_leave(cudaSuccess);
}

cudaError_t cudaStreamDestroy(cudaStream_t stream)
{
    if (!stream) return cudaErrorInvalidResourceHandle;
    sw_double_enter();
    resolve(stream)->is_destroyed = true;
    return sw_double_leave(cudaSuccess);
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream)
{
    sw_double_enter();
    sw_double_drain(stream);
    return sw_double_leave(cudaSuccess);
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned flags)
{
    if (!event || flags != cudaEventWaitDefault) return cudaErrorInvalidValue;
    sw_double_enter();
    if (sw_double_environment()->unguarded)
        await(*event); /* the host's own work can't be held back */
    if (!is_dropped("wait", resolve(stream))) append(resolve(stream))->awaited = *event;
    return sw_double_leave(cudaSuccess);
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t *event, unsigned flags)
{
    (void)flags;
    sw_double_current_device();
    *event = calloc(1, sizeof **event);
    return cudaSuccess;
}

cudaError_t cudaEventDestroy(cudaEvent_t event)
{
    free(event);
    return cudaSuccess;
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream)
{
    if (!event) return cudaErrorInvalidResourceHandle;
    sw_double_enter();
    *event = end_of(resolve(stream));
    return sw_double_leave(cudaSuccess);
}

cudaError_t cudaEventQuery(cudaEvent_t event)
{
    sw_double_enter();
    bool is_done =
        has_passed(*event) || is_dropped("query", event->stream) || (chance(3) && reach(*event));
    return sw_double_leave(is_done ? cudaSuccess : cudaErrorNotReady);
}

cudaError_t cudaEventSynchronize(cudaEvent_t event)
{
    sw_double_enter();
    sw_double_totals.wait_count += !has_passed(*event);
    await(*event);
    return sw_double_leave(cudaSuccess);
}
