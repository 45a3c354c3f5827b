/* Pinned memory that the processes of a host share: a file with no name, which each of them maps
 * and registers with CUDA. A GPU then copies from it with no help from its owner. */
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "device/cuda/state.h"

typedef struct shared_file {
    int pid, fd;
    ino_t inode; /* in another container, the same pid is another process */
    size_t size_bytes;
} shared_file;

_Static_assert(sizeof(shared_file) <= sizeof(sw_memory_handle), "it travels as a handle");

static void *refuse(size_t size_bytes, const char *cause)
{
    sw_error_format("could not pin %.1f MiB of host memory for offloaded shards: %s",
                    (double)size_bytes / (1 << 20), cause);
    return NULL;
}

static void *map_and_pin(const sw_device *device, int fd, size_t size_bytes)
{
    void *memory = mmap(NULL, size_bytes, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    if (memory == MAP_FAILED) return refuse(size_bytes, strerror(errno));
    sw_cuda_enter(device);
    void *on_device = NULL;
    cudaError_t error = cudaHostRegister(memory, size_bytes, cudaHostRegisterMapped);
    if (error == cudaSuccess) {
        error = cudaHostGetDevicePointer(&on_device, memory, 0);
        if (on_device == memory) return memory;
        cudaHostUnregister(memory);
    }
    cudaGetLastError();
    munmap(memory, size_bytes);
    return refuse(size_bytes, error == cudaSuccess ? "this GPU can't use the host's addresses"
                                                   : cudaGetErrorString(error));
}

static void *cuda_alloc_shared_pinned(const sw_device *device, size_t size_bytes,
                                      sw_memory_handle *handle)
{
    struct stat info = {0};
    int fd = memfd_create("shardwright-offload", MFD_CLOEXEC);
    bool has_file = fd >= 0 && ftruncate(fd, (off_t)size_bytes) == 0 && fstat(fd, &info) == 0;
    void *memory =
        has_file ? map_and_pin(device, fd, size_bytes) : refuse(size_bytes, strerror(errno));
    if (!memory && fd >= 0) close(fd);
    memcpy(handle, &(shared_file){getpid(), fd, info.st_ino, size_bytes}, sizeof(shared_file));
    return memory;
}

static void *cuda_open_shared_pinned(const sw_device *device, const sw_memory_handle *handle)
{
    shared_file file;
    struct stat info;
    char path[64];
    memcpy(&file, handle, sizeof file);
    snprintf(path, sizeof path, "/proc/%d/fd/%d", file.pid, file.fd);
    bool is_theirs = stat(path, &info) == 0 && info.st_ino == file.inode;
    int fd = is_theirs ? open(path, O_RDWR | O_CLOEXEC) : -1;
    if (fd < 0) {
        sw_error_format("could not open another rank's offloaded shards at %s; run a host's ranks "
                        "in one container, or set SHARDWRIGHT_MAPPING=0",
                        path);
        return NULL;
    }
    void *memory = map_and_pin(device, fd, file.size_bytes);
    close(fd);
    return memory;
}

static void cuda_close_shared_pinned(const sw_device *device, void *memory, size_t size_bytes,
                                     const sw_memory_handle *handle)
{
    sw_cuda_device *self = sw_cuda_enter(device);
    sw_cuda_finish_streams(self);
    SW_CUDA_CALL(self, cudaHostUnregister, memory);
    munmap(memory, size_bytes);
    if (!handle) return;
    shared_file file;
    memcpy(&file, handle, sizeof file);
    close(file.fd);
}

void sw_cuda_shared_pinned_open(sw_cuda_device *self)
{
    self->table.alloc_shared_pinned = cuda_alloc_shared_pinned;
    self->table.open_shared_pinned = cuda_open_shared_pinned;
    self->table.close_shared_pinned = cuda_close_shared_pinned;
}
