/* The inside of the CUDA device. */
#ifndef SW_DEVICE_CUDA_STATE_H
#define SW_DEVICE_CUDA_STATE_H

#include <cuda_runtime_api.h>
#include <pthread.h>

#include "base/error.h"
#include "device/cuda/cuda.h"

#define SW_CUDA_EVENT_COUNT 256
#define SW_CUDA_BOUNCE_COUNT 32

/* A stream's marks count from 1, and take turns with its events. */
typedef struct sw_cuda_timeline {
    pthread_mutex_t lock;
    _Atomic(cudaStream_t) stream;
    int64_t marked_count;
    _Atomic int64_t passed_count; /* as far as is known */
    cudaEvent_t events[SW_CUDA_EVENT_COUNT];
} sw_cuda_timeline;

/* Pinned memory for uploads and downloads. A copy from pageable memory would wait for the stream
 * inside the driver, where it can hold up other threads' calls. */
typedef struct sw_cuda_bounce {
    pthread_mutex_t lock;
    cudaEvent_t used;
} sw_cuda_bounce;

typedef struct sw_cuda_device {
    sw_device table;
    sw_comm_config config;
    sw_cuda_timeline timelines[SW_STREAM_COUNT];
    sw_cuda_bounce bounces[SW_CUDA_BOUNCE_COUNT];
    char *bounce_memory;
    _Atomic unsigned bounce_turn;
    _Atomic(const char *) failed_call;
    _Atomic int error;
} sw_cuda_device;

/* Also makes the GPU this thread's current one. */
sw_cuda_device *sw_cuda_enter(const sw_device *device);

#define SW_CUDA_CALL(self, function, ...)                                                          \
    sw_cuda_check(&(self)->table, #function, function(__VA_ARGS__))

/* Each part fills in its entries of the table. One that has been opened is closed, whatever the
 * device's status. */
void sw_cuda_streams_open(sw_cuda_device *self);
void sw_cuda_streams_close(sw_cuda_device *self);
void sw_cuda_memory_open(sw_cuda_device *self);
void sw_cuda_memory_close(sw_cuda_device *self);
void sw_cuda_shared_pinned_open(sw_cuda_device *self); /* needs no closing */

/* Returns once all that is on the device's streams has run. */
void sw_cuda_finish_streams(sw_cuda_device *self);

#endif
