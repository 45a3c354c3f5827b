/* Streams and marks. A mark is its number on its stream, times the number of streams, plus the
 * stream. If its event has been recorded again since, it stands for that later point, which is
 * safe. */
#include "device/cuda/state.h"

static sw_cuda_timeline *timeline_of(const sw_device *device, sw_mark mark)
{
    return &((sw_cuda_device *)device)->timelines[mark % SW_STREAM_COUNT];
}

static int64_t number_of(sw_mark mark)
{
    return mark / SW_STREAM_COUNT;
}

/* With the timeline's lock. */
static bool poll_event(sw_cuda_device *self, sw_cuda_timeline *line, int64_t number)
{
    if (number <= line->passed_count) return true;
    cudaError_t state = cudaEventQuery(line->events[number % SW_CUDA_EVENT_COUNT]);
    if (state == cudaErrorNotReady) {
        cudaGetLastError(); /* or another user of the runtime may take it for a failure */
        return false;
    }
    sw_cuda_check(&self->table, "cudaEventQuery", state);
    line->passed_count = number;
    return true;
}

/* With the timeline's lock. */
static int64_t record(sw_cuda_device *self, sw_cuda_timeline *line)
{
    int64_t number = ++line->marked_count;
    poll_event(self, line, number - SW_CUDA_EVENT_COUNT); /* the last chance to learn of that one */
    SW_CUDA_CALL(self, cudaEventRecord, line->events[number % SW_CUDA_EVENT_COUNT], line->stream);
    return number;
}

static sw_mark cuda_mark(const sw_device *device, sw_stream stream)
{
    sw_cuda_device *self = sw_cuda_enter(device);
    sw_cuda_timeline *line = &self->timelines[stream];
    pthread_mutex_lock(&line->lock);
    int64_t number = record(self, line);
    pthread_mutex_unlock(&line->lock);
    return number * SW_STREAM_COUNT + stream;
}

static bool is_known_to_have_passed(const sw_device *device, sw_mark mark)
{
    return number_of(mark) <= timeline_of(device, mark)->passed_count ||
           ((const sw_cuda_device *)device)->failed_call;
}

static bool cuda_has_passed(const sw_device *device, sw_mark mark)
{
    if (is_known_to_have_passed(device, mark)) return true;
    sw_cuda_timeline *line = timeline_of(device, mark);
    pthread_mutex_lock(&line->lock);
    bool has_passed = poll_event(sw_cuda_enter(device), line, number_of(mark));
    pthread_mutex_unlock(&line->lock);
    return has_passed;
}

static void cuda_wait(const sw_device *device, sw_stream stream, sw_mark mark)
{
    if (is_known_to_have_passed(device, mark)) return;
    sw_cuda_device *self = sw_cuda_enter(device);
    cudaEvent_t event = timeline_of(device, mark)->events[number_of(mark) % SW_CUDA_EVENT_COUNT];
    SW_CUDA_CALL(self, cudaStreamWaitEvent, self->timelines[stream].stream, event,
                 cudaEventWaitDefault);
}

static void *cuda_native_stream(const sw_device *device, sw_stream stream)
{
    return sw_cuda_enter(device)->timelines[stream].stream;
}

/* The streams that the caller goes through make one timeline. */
static void cuda_set_compute_stream(const sw_device *device, void *native_stream)
{
    sw_cuda_timeline *line = &((sw_cuda_device *)device)->timelines[SW_COMPUTE];
    if (line->stream == native_stream) return;
    sw_cuda_device *self = sw_cuda_enter(device);
    pthread_mutex_lock(&line->lock);
    cudaEvent_t end = line->events[record(self, line) % SW_CUDA_EVENT_COUNT];
    SW_CUDA_CALL(self, cudaStreamWaitEvent, native_stream, end, cudaEventWaitDefault);
    line->stream = native_stream;
    pthread_mutex_unlock(&line->lock);
}

void sw_cuda_streams_open(sw_cuda_device *self)
{
    self->table.mark = cuda_mark;
    self->table.has_passed = cuda_has_passed;
    self->table.wait = cuda_wait;
    self->table.native_stream = cuda_native_stream;
    self->table.set_compute_stream = cuda_set_compute_stream;

    /* Other ranks wait for what is on our own streams, so it goes ahead of the caller's work. They
     * don't synchronise with the default stream, which may be the caller's. */
    int lowest = 0, highest = 0;
    SW_CUDA_CALL(self, cudaDeviceGetStreamPriorityRange, &lowest, &highest);
    for (int stream = 0; stream < SW_STREAM_COUNT; stream++) {
        sw_cuda_timeline *line = &self->timelines[stream];
        cudaStream_t own;
        pthread_mutex_init(&line->lock, NULL);
        if (stream != SW_COMPUTE &&
            SW_CUDA_CALL(self, cudaStreamCreateWithPriority, &own, cudaStreamNonBlocking, highest))
            line->stream = own;
        for (int i = 0; i < SW_CUDA_EVENT_COUNT && !self->failed_call; i++)
            SW_CUDA_CALL(self, cudaEventCreateWithFlags, &line->events[i], cudaEventDisableTiming);
    }
}

void sw_cuda_streams_close(sw_cuda_device *self)
{
    for (int stream = 0; stream < SW_STREAM_COUNT; stream++) {
        sw_cuda_timeline *line = &self->timelines[stream];
        for (int i = 0; i < SW_CUDA_EVENT_COUNT; i++)
            if (line->events[i]) cudaEventDestroy(line->events[i]);
        if (stream != SW_COMPUTE && line->stream) cudaStreamDestroy(line->stream);
        pthread_mutex_destroy(&line->lock);
    }
}
