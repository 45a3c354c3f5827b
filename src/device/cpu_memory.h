/* The CPU's memory, and its streams, on which all work is done by the time a call returns. */
#ifndef SW_DEVICE_CPU_MEMORY_H
#define SW_DEVICE_CPU_MEMORY_H

#include <string.h>

#include "base/memory.h"
#include "device/device.h"

static inline void *cpu_alloc(const sw_device *self, size_t size_bytes)
{
    (void)self;
    return sw_pages_alloc(size_bytes);
}

static inline void cpu_free(const sw_device *self, void *memory, size_t size_bytes)
{
    (void)self;
    sw_pages_free(memory, size_bytes);
}

static inline void cpu_copy(const sw_device *self, sw_stream stream, void *to, const void *from,
                            size_t size_bytes)
{
    (void)self, (void)stream;
    if (size_bytes > 0) memcpy(to, from, size_bytes);
}

static inline void cpu_zero(const sw_device *self, void *memory, size_t size_bytes)
{
    (void)self;
    memset(memory, 0, size_bytes);
}

static inline void cpu_upload(const sw_device *self, void *to, const void *host, size_t size_bytes)
{
    cpu_copy(self, SW_COMPUTE, to, host, size_bytes);
}

static inline sw_status cpu_download(const sw_device *self, void *host, const void *from,
                                     size_t size_bytes)
{
    cpu_copy(self, SW_COMPUTE, host, from, size_bytes);
    return SW_OK;
}

static inline sw_mark cpu_mark(const sw_device *self, sw_stream stream)
{
    (void)self, (void)stream;
    return 0;
}

static inline bool cpu_has_passed(const sw_device *self, sw_mark mark)
{
    (void)self, (void)mark;
    return true;
}

static inline void cpu_wait(const sw_device *self, sw_stream stream, sw_mark mark)
{
    (void)self, (void)stream, (void)mark;
}

static inline void *cpu_native_stream(const sw_device *self, sw_stream stream)
{
    (void)self, (void)stream;
    return NULL;
}

static inline void cpu_set_compute_stream(const sw_device *self, void *native_stream)
{
    (void)self, (void)native_stream;
}

static inline sw_status cpu_status(const sw_device *self)
{
    (void)self;
    return SW_OK;
}

static inline void cpu_destroy(const sw_device *self)
{
    (void)self;
}

#define CPU_MEMORY_ENTRIES                                                                         \
    .kind = SW_DEVICE_CPU, .index = -1, .is_host = true, .alloc = cpu_alloc, .free = cpu_free,     \
    .alloc_pinned = cpu_alloc, .free_pinned = cpu_free, .copy = cpu_copy, .zero = cpu_zero,        \
    .upload = cpu_upload, .download = cpu_download, .mark = cpu_mark,                              \
    .has_passed = cpu_has_passed, .wait = cpu_wait, .native_stream = cpu_native_stream,            \
    .set_compute_stream = cpu_set_compute_stream, .status = cpu_status, .destroy = cpu_destroy

#endif
