/* Memory and copies. Device memory comes and goes in stream order: cudaFree would wait for the
 * whole GPU, and so for any barrier that the caller is in. */
#include <string.h>

#include "base/numbers.h"
#include "device/cuda/state.h"

#define ALIGNMENT 256
#define SHARED_BLOCK_BYTES ((int64_t)2 << 20)
#define BOUNCE_BYTES ((size_t)1 << 20)
#define MIB(bytes) ((double)(bytes) / (1 << 20))

static cudaStream_t compute_stream(const sw_cuda_device *self)
{
    return self->timelines[SW_COMPUTE].stream;
}

static void cuda_zero(const sw_device *device, void *memory, size_t size_bytes)
{
    sw_cuda_device *self = sw_cuda_enter(device);
    if (size_bytes > 0)
        SW_CUDA_CALL(self, cudaMemsetAsync, memory, 0, size_bytes, compute_stream(self));
}

static void cuda_copy(const sw_device *device, sw_stream stream, void *to, const void *from,
                      size_t size_bytes)
{
    sw_cuda_device *self = sw_cuda_enter(device);
    if (size_bytes > 0)
        SW_CUDA_CALL(self, cudaMemcpyAsync, to, from, size_bytes, cudaMemcpyDefault,
                     self->timelines[stream].stream);
}

/* A lack of memory leaves the device usable. */
static void *refuse(const sw_device *device, const char *call, cudaError_t error, size_t size_bytes)
{
    size_t free_bytes = 0, total_bytes = 0;
    cudaGetLastError();
    if (error != cudaErrorMemoryAllocation) sw_cuda_check(device, call, error);
    if (device->status(device) != SW_OK) return NULL;
    cudaMemGetInfo(&free_bytes, &total_bytes);
    sw_error_format(
        "out of memory on GPU %d: could not allocate %.1f MiB, with %.1f of %.1f MiB free. Less is "
        "needed with more ranks, --strategy fsdp, --precision bf16, --recompute, "
        "--offload-optimizer or a smaller --micro-batch-size",
        device->index, MIB(size_bytes), MIB(free_bytes), MIB(total_bytes));
    return NULL;
}

static void *cuda_alloc(const sw_device *device, size_t size_bytes)
{
    sw_cuda_device *self = sw_cuda_enter(device);
    void *memory = NULL;
    cudaError_t error = cudaErrorMemoryAllocation;
    if (size_bytes < ALIGNMENT) size_bytes = ALIGNMENT;
    if (!self->config.allocate)
        error = cudaMallocAsync(&memory, size_bytes, compute_stream(self));
    else if ((memory = self->config.allocate(self->config.user, size_bytes, compute_stream(self))))
        error = cudaSuccess;
    if (error != cudaSuccess) return refuse(device, "cudaMallocAsync", error, size_bytes);
    cuda_zero(device, memory, size_bytes);
    return memory;
}

static int64_t cuda_free_bytes(const sw_device *device)
{
    sw_cuda_device *self = sw_cuda_enter(device);
    size_t free_bytes = 0, total_bytes = 0;
    SW_CUDA_CALL(self, cudaMemGetInfo, &free_bytes, &total_bytes);
    return (int64_t)free_bytes;
}

static void join_streams(const sw_device *device)
{
    for (sw_stream stream = SW_TRANSFER; stream < SW_STREAM_COUNT; stream++)
        device->wait(device, SW_COMPUTE, device->mark(device, stream));
}

void sw_cuda_finish_streams(sw_cuda_device *self)
{
    join_streams(&self->table);
    SW_CUDA_CALL(self, cudaStreamSynchronize, compute_stream(self));
}

static void cuda_free(const sw_device *device, void *memory, size_t size_bytes)
{
    (void)size_bytes;
    if (!memory) return;
    sw_cuda_device *self = sw_cuda_enter(device);
    join_streams(device);
    if (self->config.release)
        self->config.release(self->config.user, memory, compute_stream(self));
    else
        SW_CUDA_CALL(self, cudaFreeAsync, memory, compute_stream(self));
}

static void *cannot_share(const char *call, cudaError_t error)
{
    cudaGetLastError();
    sw_error_format("%s failed: %s", call, cudaGetErrorString(error));
    return NULL;
}

/* Only cudaMalloc's memory has a handle, and smaller allocations would have one between them. */
static void *cuda_alloc_shared(const sw_device *device, size_t size_bytes, sw_memory_handle *handle)
{
    _Static_assert(sizeof *handle == sizeof(cudaIpcMemHandle_t), "a handle is CUDA's");
    sw_cuda_enter(device);
    void *memory = NULL;
    cudaIpcMemHandle_t theirs;
    cudaError_t error =
        cudaMalloc(&memory, (size_t)sw_round_up((int64_t)size_bytes, SHARED_BLOCK_BYTES));
    if (error != cudaSuccess) return refuse(device, "cudaMalloc", error, size_bytes);
    if ((error = cudaIpcGetMemHandle(&theirs, memory)) != cudaSuccess) {
        cudaFree(memory);
        return cannot_share("cudaIpcGetMemHandle", error);
    }
    memcpy(handle, &theirs, sizeof theirs);
    cuda_zero(device, memory, size_bytes);
    return memory;
}

static void cuda_free_shared(const sw_device *device, void *memory)
{
    sw_cuda_device *self = sw_cuda_enter(device);
    SW_CUDA_CALL(self, cudaFree, memory);
}

static void *cuda_open_shared(const sw_device *device, const sw_memory_handle *handle)
{
    sw_cuda_enter(device);
    void *memory = NULL;
    cudaIpcMemHandle_t theirs;
    memcpy(&theirs, handle, sizeof theirs);
    cudaError_t error = cudaIpcOpenMemHandle(&memory, theirs, cudaIpcMemLazyEnablePeerAccess);
    return error == cudaSuccess ? memory : cannot_share("cudaIpcOpenMemHandle", error);
}

static void cuda_close_shared(const sw_device *device, void *memory)
{
    sw_cuda_device *self = sw_cuda_enter(device);
    SW_CUDA_CALL(self, cudaIpcCloseMemHandle, memory);
}

/* With unified addressing, which every 64-bit platform has, kernels use the host's own address. */
static void *cuda_alloc_pinned(const sw_device *device, size_t size_bytes)
{
    void *memory = NULL;
    sw_cuda_enter(device);
    cudaError_t error = cudaHostAlloc(&memory, size_bytes ? size_bytes : 1, cudaHostAllocMapped);
    if (error == cudaSuccess) return memset(memory, 0, size_bytes);
    cudaGetLastError();
    sw_error_format("could not allocate %.1f MiB of pinned host memory: %s", MIB(size_bytes),
                    cudaGetErrorString(error));
    return NULL;
}

static void cuda_free_pinned(const sw_device *device, void *memory, size_t size_bytes)
{
    (void)size_bytes;
    if (!memory) return;
    sw_cuda_device *self = sw_cuda_enter(device);
    sw_cuda_finish_streams(self);
    SW_CUDA_CALL(self, cudaFreeHost, memory);
}

/* One piece of an upload or a download. An upload's bounce stays in use until its event. */
static void pass_through(sw_cuda_device *self, bool is_upload, char *to, const char *from,
                         size_t size_bytes)
{
    unsigned index = self->bounce_turn++ % SW_CUDA_BOUNCE_COUNT;
    sw_cuda_bounce *bounce = &self->bounces[index];
    char *pinned = self->bounce_memory + index * BOUNCE_BYTES;
    pthread_mutex_lock(&bounce->lock);
    if (is_upload) {
        SW_CUDA_CALL(self, cudaEventSynchronize, bounce->used);
        memcpy(pinned, from, size_bytes);
    }
    cuda_copy(&self->table, SW_COMPUTE, is_upload ? to : pinned, is_upload ? pinned : from,
              size_bytes);
    SW_CUDA_CALL(self, cudaEventRecord, bounce->used, compute_stream(self));
    if (!is_upload) {
        SW_CUDA_CALL(self, cudaEventSynchronize, bounce->used);
        memcpy(to, pinned, size_bytes);
    }
    pthread_mutex_unlock(&bounce->lock);
}

static void pass_all(const sw_device *device, bool is_upload, char *to, const char *from,
                     size_t size_bytes)
{
    sw_cuda_device *self = sw_cuda_enter(device);
    for (size_t at = 0; at < size_bytes; at += BOUNCE_BYTES)
        pass_through(self, is_upload, to + at, from + at,
                     size_bytes - at < BOUNCE_BYTES ? size_bytes - at : BOUNCE_BYTES);
}

static void cuda_upload(const sw_device *device, void *to, const void *host, size_t size_bytes)
{
    pass_all(device, true, to, host, size_bytes);
}

static sw_status cuda_download(const sw_device *device, void *host, const void *from,
                               size_t size_bytes)
{
    pass_all(device, false, host, from, size_bytes);
    return device->status(device);
}

void sw_cuda_memory_open(sw_cuda_device *self)
{
    self->table.alloc = cuda_alloc;
    self->table.free = cuda_free;
    self->table.free_bytes = cuda_free_bytes;
    self->table.alloc_shared = cuda_alloc_shared;
    self->table.free_shared = cuda_free_shared;
    self->table.open_shared = cuda_open_shared;
    self->table.close_shared = cuda_close_shared;
    self->table.alloc_pinned = cuda_alloc_pinned;
    self->table.free_pinned = cuda_free_pinned;
    self->table.copy = cuda_copy;
    self->table.zero = cuda_zero;
    self->table.upload = cuda_upload;
    self->table.download = cuda_download;

    void *memory;
    if (SW_CUDA_CALL(self, cudaHostAlloc, &memory, SW_CUDA_BOUNCE_COUNT * BOUNCE_BYTES,
                     cudaHostAllocDefault))
        self->bounce_memory = memory;
    for (int i = 0; i < SW_CUDA_BOUNCE_COUNT; i++) {
        pthread_mutex_init(&self->bounces[i].lock, NULL);
        SW_CUDA_CALL(self, cudaEventCreateWithFlags, &self->bounces[i].used,
                     cudaEventDisableTiming);
    }
}

void sw_cuda_memory_close(sw_cuda_device *self)
{
    cuda_free_pinned(&self->table, self->bounce_memory, 0);
    for (int i = 0; i < SW_CUDA_BOUNCE_COUNT; i++) {
        if (self->bounces[i].used) cudaEventDestroy(self->bounces[i].used);
        pthread_mutex_destroy(&self->bounces[i].lock);
    }
}
