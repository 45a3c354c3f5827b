/* Device memory is carved from one range, and no address is ever used twice. */
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <unistd.h>

#include "doubles/runtime_state.h"

#define RANGE_BYTES ((size_t)1 << 38)
#define PAGE_BYTES ((size_t)4096)
#define POISON 0xff /* a NaN in every floating-point type */
/* Poisoning more would cost the tests of huge, untouched buffers their speed. */
#define MOST_POISON_BYTES ((size_t)1 << 20)
#define WATCHED_AFTER_FREEING 16

typedef struct allocation {
    char *start;
    size_t size_bytes;
    bool is_pinned;
    bool is_held; /* by the host: allocated and not freed, whatever the streams have got to */
    bool is_live; /* for work on the streams */
    struct allocation *next;
    /* Memory from cudaMalloc is a file, whose last page counts the processes that have opened it.
     */
    _Atomic int *opener_count;
    int fd; /* -1 for another process's */
    bool is_registered;
} allocation;

static char *range, *range_top;
static bool range_is_open;
static allocation *allocations;

void sw_double_open_memory(bool is_open)
{
    if (is_open == range_is_open || sw_double_environment()->unguarded) return;
    range_is_open = is_open;
    if (range_top > range &&
        mprotect(range, (size_t)(range_top - range), is_open ? PROT_READ | PROT_WRITE : PROT_NONE))
        sw_double_fail("mprotect failed");
}

static allocation *find(const void *memory, size_t size_bytes)
{
    for (allocation *it = allocations; it; it = it->next)
        if ((const char *)memory >= it->start &&
            (const char *)memory + size_bytes <= it->start + it->size_bytes)
            return it;
    static allocation of_a_framework = {.is_held = true, .is_live = true};
    return sw_double_environment()->unguarded ? &of_a_framework : NULL;
}

static allocation *expect_held(const void *memory, size_t size_bytes)
{
    allocation *found = find(memory, size_bytes);
    if (!found || !found->is_held) sw_double_fail("memory is pageable, freed or out of bounds");
    return found;
}

static const allocation *expect_live(const void *memory, size_t size_bytes)
{
    const allocation *found = find(memory, size_bytes);
    if (!found || !found->is_live)
        sw_double_fail("work reached memory before its allocation or after its freeing");
    return found;
}

void sw_double_expect_device_memory(const void *memory, size_t size_bytes)
{
    const allocation *found = expect_live(memory, size_bytes);
    if (found->is_pinned && !found->is_registered) sw_double_fail("this is host memory");
}

/* With some room after it, to catch an overrun. */
static size_t padded_bytes(const allocation *it)
{
    return (it->size_bytes + 256 + PAGE_BYTES - 1) / PAGE_BYTES * PAGE_BYTES;
}

static size_t poisoned_bytes(const allocation *it)
{
    return it->size_bytes < MOST_POISON_BYTES ? it->size_bytes : MOST_POISON_BYTES;
}

static void expect_poison(const char *start, size_t size_bytes, const char *problem)
{
    if (size_bytes > 0 &&
        ((unsigned char)*start != POISON || memcmp(start, start + 1, size_bytes - 1) != 0))
        sw_double_fail(problem);
}

static allocation *add(char *start, size_t size_bytes, bool is_pinned)
{
    allocation *it = malloc(sizeof *it);
    *it = (allocation){start, size_bytes, is_pinned, true, is_pinned, .next = allocations};
    return allocations = it;
}

static void forget(allocation *it)
{
    allocation **link = &allocations;
    while (*link != it) link = &(*link)->next;
    *link = it->next;
    free(it);
}

static bool come_to_life(void *context)
{
    allocation *it = context;
    it->is_live = true;
    memset(it->start, POISON, poisoned_bytes(it));
    memset(it->start + it->size_bytes, POISON, padded_bytes(it) - it->size_bytes);
    return true;
}

static bool pass_away(void *context)
{
    static allocation *watched[WATCHED_AFTER_FREEING];
    static int turn;
    allocation *it = context, *oldest = watched[turn];
    if (!it->is_live) sw_double_fail("memory is freed before its allocation");
    it->is_live = false;
    expect_poison(it->start + it->size_bytes, padded_bytes(it) - it->size_bytes,
                  "a write went past the end of an allocation");
    memset(it->start, POISON, poisoned_bytes(it));
    watched[turn] = it;
    turn = (turn + 1) % WATCHED_AFTER_FREEING;
    if (!oldest) return true;
    expect_poison(oldest->start, poisoned_bytes(oldest), "freed memory was written");
    madvise(oldest->start, padded_bytes(oldest), MADV_DONTNEED);
    forget(oldest);
    return true;
}

static size_t total_bytes(void)
{
    const char *limit = sw_double_environment()->memory_mib;
    return (limit ? strtoull(limit, NULL, 10) : 80 << 10) << 20;
}

cudaError_t cudaMemGetInfo(size_t *free, size_t *total)
{
    *total = total_bytes();
    *free = *total - (size_t)sw_double_count().device_bytes;
    return cudaSuccess;
}

static bool fits(size_t size)
{
    return size <= total_bytes() - (size_t)sw_double_totals.device_bytes;
}

static allocation *carve(size_t size)
{
    if (!range) {
        range = range_top =
            mmap(NULL, RANGE_BYTES,
                 sw_double_environment()->unguarded ? PROT_READ | PROT_WRITE : PROT_NONE,
                 MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
        if (range == MAP_FAILED) sw_double_fail("there is no address space for device memory");
        madvise(range, RANGE_BYTES, MADV_NOHUGEPAGE);
    }
    sw_double_open_memory(false); /* as the new part is */
    allocation *it = add(range_top, size, false);
    range_top += padded_bytes(it);
    if (range_top > range + RANGE_BYTES) sw_double_fail("the addresses have run out");
    return it;
}

static allocation *allocate(void **devPtr, size_t size)
{
    allocation *it = carve(size);
    sw_double_totals.device_bytes += (int64_t)size;
    sw_double_totals.allocation_count++;
    *devPtr = it->start;
    return it;
}

cudaError_t cudaMallocAsync(void **devPtr, size_t size, cudaStream_t hStream)
{
    sw_double_enter();
    if (!fits(size)) return sw_double_leave(cudaErrorMemoryAllocation);
    allocation *it = allocate(devPtr, size);
    return sw_double_leave(sw_double_push(hStream, come_to_life, it));
}

cudaError_t cudaFreeAsync(void *devPtr, cudaStream_t hStream)
{
    sw_double_enter();
    allocation *it = expect_held(devPtr, 1);
    if (it->start != devPtr || it->is_pinned || it->opener_count)
        sw_double_fail("this is not what was allocated");
    it->is_held = false;
    sw_double_totals.device_bytes -= (int64_t)it->size_bytes;
    return sw_double_leave(sw_double_push(hStream, pass_away, it));
}

/* Memory that other processes open. */

typedef struct shared_file {
    int pid, fd, device;
    size_t size_bytes;
} shared_file;

static int protection(void)
{
    return range_is_open || sw_double_environment()->unguarded ? PROT_READ | PROT_WRITE : PROT_NONE;
}

static void map_file(allocation *it, int fd)
{
    size_t size_bytes = padded_bytes(it);
    it->opener_count =
        mmap(NULL, PAGE_BYTES, PROT_READ | PROT_WRITE, MAP_SHARED, fd, (off_t)size_bytes);
    if (it->opener_count == MAP_FAILED ||
        mmap(it->start, size_bytes, protection(), MAP_SHARED | MAP_FIXED, fd, 0) == MAP_FAILED)
        sw_double_fail("a file of device memory can't be mapped");
}

static void unmap_file(allocation *it)
{
    munmap((void *)it->opener_count, PAGE_BYTES);
    if (mmap(it->start, padded_bytes(it), protection(),
             MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_FIXED, -1, 0) == MAP_FAILED)
        sw_double_fail("a file of device memory can't be unmapped");
    forget(it);
}

cudaError_t cudaMalloc(void **devPtr, size_t size)
{
    sw_double_enter();
    if (!fits(size)) return sw_double_leave(cudaErrorMemoryAllocation);
    allocation *it = allocate(devPtr, size);
    it->fd = memfd_create("gpu", MFD_CLOEXEC);
    if (ftruncate(it->fd, (off_t)(padded_bytes(it) + PAGE_BYTES)) != 0)
        sw_double_fail("there is no file for device memory");
    map_file(it, it->fd);
    sw_double_open_memory(true);
    memset(it->start, POISON, PAGE_BYTES);
    it->is_live = true;
    return sw_double_leave(cudaSuccess);
}

static allocation *expect_file(const void *memory, bool is_own)
{
    allocation *it = expect_held(memory, 1);
    if (it->start != memory || !it->opener_count || (it->fd >= 0) != is_own)
        sw_double_fail(is_own ? "this is not from cudaMalloc" : "this was not opened");
    return it;
}

cudaError_t cudaFree(void *devPtr)
{
    sw_double_enter();
    sw_double_drain_all_locked();
    allocation *it = expect_file(devPtr, true);
    /* An opener's lock lasts as long as its mapping, so the dead have none. */
    if (*it->opener_count > 0 && flock(it->fd, LOCK_EX | LOCK_NB) != 0)
        sw_double_fail("memory is freed while another process has it open");
    sw_double_totals.device_bytes -= (int64_t)it->size_bytes;
    close(it->fd);
    unmap_file(it);
    return sw_double_leave(cudaSuccess);
}

cudaError_t cudaIpcGetMemHandle(cudaIpcMemHandle_t *handle, void *devPtr)
{
    sw_double_enter();
    const allocation *it = expect_file(devPtr, true);
    shared_file ours = {getpid(), it->fd, sw_double_physical_device(), it->size_bytes};
    memset(handle, 0, sizeof *handle);
    memcpy(handle, &ours, sizeof ours);
    return sw_double_leave(cudaSuccess);
}

cudaError_t cudaIpcOpenMemHandle(void **devPtr, cudaIpcMemHandle_t handle, unsigned flags)
{
    shared_file theirs;
    char path[64];
    memcpy(&theirs, &handle, sizeof theirs);
    if (flags != cudaIpcMemLazyEnablePeerAccess || theirs.pid == getpid())
        return cudaErrorInvalidValue;
    if (!sw_double_sees(theirs.device)) return cudaErrorInvalidDevice;
    snprintf(path, sizeof path, "/proc/%d/fd/%d", theirs.pid, theirs.fd);
    int fd = open(path, O_RDWR | O_CLOEXEC);
    if (fd < 0) return cudaErrorInvalidValue;
    sw_double_enter();
    allocation *it = carve(theirs.size_bytes);
    flock(fd, LOCK_SH);
    map_file(it, fd);
    close(fd);
    it->fd = -1;
    it->is_live = true;
    ++*it->opener_count;
    *devPtr = it->start;
    return sw_double_leave(cudaSuccess);
}

cudaError_t cudaIpcCloseMemHandle(void *devPtr)
{
    sw_double_enter();
    sw_double_drain_all_locked();
    allocation *it = expect_file(devPtr, false);
    --*it->opener_count;
    unmap_file(it);
    return sw_double_leave(cudaSuccess);
}

/* Pinned memory, and copies. */

cudaError_t cudaHostAlloc(void **pHost, size_t size, unsigned flags)
{
    (void)flags;
    char *start = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (start == MAP_FAILED) return cudaErrorMemoryAllocation;
    sw_double_enter();
    sw_double_current_device();
    sw_double_drain_all();
    memset(start, POISON, size < PAGE_BYTES ? size : PAGE_BYTES);
    *pHost = add(start, size, true)->start;
    return sw_double_leave(cudaSuccess);
}

cudaError_t cudaFreeHost(void *ptr)
{
    sw_double_enter();
    allocation *it = expect_held(ptr, 1);
    if (it->start != ptr || !it->is_pinned) sw_double_fail("this is not what was allocated");
    munmap(ptr, it->size_bytes);
    forget(it);
    sw_double_drain_all();
    return sw_double_leave(cudaSuccess);
}

cudaError_t cudaHostRegister(void *ptr, size_t size, unsigned flags)
{
    if (!(flags & cudaHostRegisterMapped) || size == 0) return cudaErrorInvalidValue;
    sw_double_enter();
    sw_double_current_device();
    sw_double_drain_all();
    add(ptr, size, true)->is_registered = true;
    return sw_double_leave(cudaSuccess);
}

cudaError_t cudaHostGetDevicePointer(void **pDevice, void *pHost, unsigned flags)
{
    sw_double_enter();
    bool is_valid = flags == 0 && expect_held(pHost, 1)->is_pinned;
    *pDevice = pHost;
    return sw_double_leave(is_valid ? cudaSuccess : cudaErrorInvalidValue);
}

/* It isn't documented to wait for the work that uses the memory. */
cudaError_t cudaHostUnregister(void *ptr)
{
    sw_double_enter();
    allocation *it = expect_held(ptr, 1);
    if (it->start != ptr || !it->is_registered) sw_double_fail("this is not what was registered");
    forget(it);
    return sw_double_leave(cudaSuccess);
}

typedef struct filling {
    char *to;
    const char *from; /* NULL to fill with `value` */
    int value;
    size_t size_bytes;
} filling;

static bool fill(void *context)
{
    filling job = *(filling *)context;
    free(context);
    bool is_file = expect_live(job.to, job.size_bytes)->opener_count != NULL;
    if (job.from) {
        bool is_of_a_peer = expect_live(job.from, job.size_bytes)->fd < 0;
        memcpy(job.to, job.from, job.size_bytes);
        if (is_of_a_peer && sw_double_environment()->damage) job.to[job.size_bytes / 2] ^= 1;
        return true;
    }
    bool can_drop_pages =
        job.value == 0 && job.size_bytes > MOST_POISON_BYTES && (uintptr_t)job.to % PAGE_BYTES == 0;
    size_t dropped_bytes = can_drop_pages ? job.size_bytes / PAGE_BYTES * PAGE_BYTES : 0;
    if (can_drop_pages) madvise(job.to, dropped_bytes, is_file ? MADV_REMOVE : MADV_DONTNEED);
    memset(job.to + dropped_bytes, job.value, job.size_bytes - dropped_bytes);
    return true;
}

static cudaError_t push_filling(cudaStream_t stream, filling job)
{
    filling *copy = malloc(sizeof job);
    *copy = job;
    return sw_double_push(stream, fill, copy);
}

cudaError_t cudaMemsetAsync(void *devPtr, int value, size_t count, cudaStream_t stream)
{
    sw_double_enter();
    expect_held(devPtr, count);
    return sw_double_leave(push_filling(stream, (filling){devPtr, NULL, value, count}));
}

cudaError_t cudaMemcpyAsync(void *dst, const void *src, size_t count, enum cudaMemcpyKind kind,
                            cudaStream_t stream)
{
    const char *to = dst, *from = src;
    sw_double_enter();
    bool to_host = expect_held(to, count)->is_pinned,
         from_host = expect_held(from, count)->is_pinned;
    enum cudaMemcpyKind actual =
        from_host ? (to_host ? cudaMemcpyHostToHost : cudaMemcpyHostToDevice)
                  : (to_host ? cudaMemcpyDeviceToHost : cudaMemcpyDeviceToDevice);
    if (kind != cudaMemcpyDefault && kind != actual) sw_double_fail("a copy has the wrong kind");
    if (to < from + count && from < to + count) sw_double_fail("a copy overlaps itself");
    cudaError_t result = push_filling(stream, (filling){dst, from, 0, count});
    if (actual == cudaMemcpyHostToHost) sw_double_drain(stream);
    return sw_double_leave(result);
}
