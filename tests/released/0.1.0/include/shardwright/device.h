/* Where a communicator's models live: in host memory, or on one NVIDIA GPU for each rank.
 *
 * On a GPU, every address of weights, gradients or optimizer state that the library gives is device
 * memory, and what it says of that memory holds in the order of the compute stream: work that the
 * caller has put on that stream before a call counts as done, and work put there afterwards sees
 * what the call did. No call needs a synchronisation before or after it. A call may make the GPU
 * the calling thread's current device.
 *
 * The CUDA path is compiled and checked in emulation. It has not run on a GPU. */
#ifndef SHARDWRIGHT_DEVICE_H
#define SHARDWRIGHT_DEVICE_H

#include <shardwright/types.h>

typedef struct sw_comm sw_comm;

typedef enum sw_device_kind {
    SW_DEVICE_CPU = 0,
    SW_DEVICE_CUDA = 1
} sw_device_kind;

/* A framework's own pool of GPU memory. `stream` is the compute stream: `allocate` gives 256-byte
 * aligned memory that work on it may use, or NULL, and after `release` such work may still be
 * running. Any thread may call them, and they must not call the library. */
typedef void *(*sw_allocate_fn)(void *user, size_t size_bytes, void *stream);
typedef void (*sw_release_fn)(void *user, void *memory, void *stream);

/** The GPUs that this process can use. If there are none, sw_last_error() says why.
 *  Not collective. */
SW_API int sw_cuda_device_count(void);

/** The kind of this rank's device. Not collective. */
SW_API sw_device_kind sw_comm_device_kind(const sw_comm *comm);

/** CUDA's number for this rank's GPU, or -1 on the CPU. Not collective. */
SW_API int sw_comm_device_index(const sw_comm *comm);

/** The compute stream as a cudaStream_t: at first NULL, CUDA's default stream. Not collective. */
SW_API void *sw_comm_stream(const sw_comm *comm);

/** Makes the cudaStream_t `stream` the compute stream, ordered after all that is on the present
 *  one. Borrows it until it has been replaced. Other threads use it too, so it can't be
 *  cudaStreamPerThread. Does nothing on the CPU. Not collective. */
SW_API sw_status sw_comm_set_stream(sw_comm *comm, void *stream);

/** Copies from the caller's host memory, which is free again at once, to the device's memory in
 *  the order of the compute stream. Not collective. */
SW_API sw_status sw_comm_upload(sw_comm *comm, void *to, const void *host, size_t size_bytes);

/** Waits for the compute stream, and copies from the device's memory to the caller's host memory.
 *  Not collective. */
SW_API sw_status sw_comm_download(sw_comm *comm, void *host, const void *from, size_t size_bytes);

#endif
