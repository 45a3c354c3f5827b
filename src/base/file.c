#include "base/file.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/file_fault.h"
#include "base/memory.h"
#include "base/numbers.h"

#define READ_CHUNK_BYTES (64 << 10)
#ifndef RWF_DONTCACHE
#define RWF_DONTCACHE 0x80 /* since Linux 6.14 */
#endif
#define LOCK_POLL_S 0.05
#define FAULT_SPAN_BYTES (2 << 20) /* what one touch of a mapping may bring in */

struct sw_file {
    int fd;
    int64_t size;
    bool bypasses_cache;
    int read_flags;
    char *path;
    char *temporary; /* a replacement's name until it is committed */
    void *mapping;
    size_t mapping_size;
};

int sw_fd_above_standard(int fd)
{
    if (fd < 0 || fd > STDERR_FILENO) return fd;
    int moved = fcntl(fd, F_DUPFD_CLOEXEC, STDERR_FILENO + 1), cause = errno;
    close(fd);
    errno = cause;
    return moved;
}

static sw_status open_for_reading(sw_file *file)
{
    /* Without O_NONBLOCK a named pipe would hang here instead of being refused. */
    file->fd = open(file->path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    return file->fd >= 0 ? SW_OK : SW_FAIL_ERRNO(SW_ERR_INPUT, "cannot open %s", file->path);
}

static sw_status open_for_writing(sw_file *file)
{
    if (sw_file_may_change(NULL))
        file->fd = sw_fd_above_standard(open(file->path, O_RDWR | O_CREAT | O_CLOEXEC, 0666));
    return file->fd >= 0 ? SW_OK : SW_FAIL_ERRNO(SW_ERR_SYSTEM, "cannot write %s", file->path);
}

static sw_status open_temporary(sw_file *file)
{
    /* A name may be taken by another thread or host, or left by a process that was killed. */
    for (int attempt = 0;; attempt++) {
        char *name = sw_format("%s.tmp-%ld-%d", file->path, (long)getpid(), attempt);
        if (!name) return SW_ERR_MEMORY;
        if (sw_file_may_change(NULL))
            file->fd =
                sw_fd_above_standard(open(name, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0666));
        if (file->fd >= 0) {
            file->temporary = name;
            return SW_OK;
        }
        bool taken = errno == EEXIST;
        sw_status status =
            taken ? SW_OK : SW_FAIL_ERRNO(SW_ERR_SYSTEM, "cannot write %s", file->path);
        sw_free(name);
        if (!taken) return status;
    }
}

static sw_status open_nameless(sw_file *file)
{
    SW_TRY(open_temporary(file));
    unlink(file->temporary);
    sw_free(file->temporary);
    file->temporary = NULL;
    return SW_OK;
}

sw_status sw_file_refresh_size(sw_file *file)
{
    struct stat info;
    if (fstat(file->fd, &info) != 0)
        return SW_FAIL_ERRNO(SW_ERR_INPUT, "cannot examine %s", file->path);
    if (!S_ISREG(info.st_mode))
        return SW_FAIL(SW_ERR_INPUT, "%s is not a regular file", file->path);
    file->size = info.st_size;
    return SW_OK;
}

static sw_status open_with(sw_status (*opener)(sw_file *), const char *path, sw_file **out)
{
    *out = NULL;
    sw_file *file = sw_calloc(1, sizeof *file);
    if (!file) return SW_ERR_MEMORY;
    file->fd = -1;
    file->path = sw_strdup(path);
    sw_status status = file->path ? opener(file) : SW_ERR_MEMORY;
    if (status == SW_OK) status = sw_file_refresh_size(file);
    if (status == SW_OK)
        *out = file;
    else
        sw_file_close(file);
    return status;
}

sw_status sw_file_open(const char *path, sw_file **out)
{
    return open_with(open_for_reading, path, out);
}

sw_status sw_file_open_writable(const char *path, sw_file **out)
{
    return open_with(open_for_writing, path, out);
}

sw_status sw_file_open_replacement(const char *path, sw_file **out)
{
    return open_with(open_temporary, path, out);
}

sw_status sw_file_open_scratch(const char *folder, sw_file **out)
{
    *out = NULL;
    sw_path path;
    if (!folder) folder = getenv("TMPDIR");
    SW_TRY(sw_path_format(&path, "%s/shardwright-scratch", folder && *folder ? folder : "/tmp"));
    return open_with(open_nameless, path.text, out);
}

void sw_file_close(sw_file *file)
{
    if (!file) return;
    if (file->mapping) munmap(file->mapping, file->mapping_size);
    if (file->fd >= 0) close(file->fd);
    if (file->temporary && sw_file_may_remove()) unlink(file->temporary);
    sw_free(file->temporary);
    sw_free(file->path);
    sw_free(file);
}

const char *sw_file_path(const sw_file *file)
{
    return file->path;
}

void sw_file_lend(const sw_file *file, sw_path *path)
{
    snprintf(path->text, sizeof path->text, "/proc/%ld/fd/%d", (long)getpid(), file->fd);
}

bool sw_file_has_room(sw_file *file, int64_t size)
{
    return posix_fallocate(file->fd, 0, size) == 0 && ftruncate(file->fd, 0) == 0;
}

int64_t sw_file_size(const sw_file *file)
{
    return file->size;
}

void sw_file_read_once(sw_file *file)
{
    char byte;
    if (preadv2(file->fd, &(struct iovec){&byte, 1}, 1, 0, RWF_DONTCACHE) > 0)
        file->read_flags = RWF_DONTCACHE;
}

sw_status sw_file_read_at(const sw_file *file, int64_t offset, void *bytes, size_t size)
{
    for (size_t done = 0; done < size;) {
        int64_t at = offset + (int64_t)done;
        struct iovec rest = {(char *)bytes + done, size - done};
        ssize_t count = file->read_flags ? preadv2(file->fd, &rest, 1, at, file->read_flags)
                                         : pread(file->fd, rest.iov_base, rest.iov_len, at);
        if (count < 0 && errno == EINTR) continue;
        if (count < 0) return SW_FAIL_ERRNO(SW_ERR_INPUT, "cannot read %s", file->path);
        if (count == 0)
            return SW_FAIL(SW_ERR_INPUT, "%s is cut off: it has no byte %" PRId64, file->path, at);
        done += (size_t)count;
    }
    return SW_OK;
}

void sw_file_bypass_cache(sw_file *file)
{
    file->bypasses_cache = fcntl(file->fd, F_SETFL, O_DIRECT) == 0;
}

static bool returns_to_cache(sw_file *file)
{
    if (!file->bypasses_cache) return false;
    file->bypasses_cache = false;
    return fcntl(file->fd, F_SETFL, 0) == 0;
}

sw_status sw_file_write_at(sw_file *file, int64_t offset, const void *bytes, size_t size)
{
    for (size_t done = 0; done < size;) {
        size_t wanted = size - done;
        ssize_t count = -1;
        if (sw_file_may_change(&wanted))
            count = pwrite(file->fd, (const char *)bytes + done, wanted, offset + (int64_t)done);
        if (count < 0 && errno == EINTR) continue;
        if (count < 0 && errno == EINVAL && returns_to_cache(file)) continue;
        if (count == 0) errno = ENOSPC;
        if (count <= 0) return SW_FAIL_ERRNO(SW_ERR_SYSTEM, "cannot write %s", file->path);
        done += (size_t)count;
        file->size = sw_max(file->size, offset + (int64_t)done);
    }
    return SW_OK;
}

sw_status sw_file_append(sw_file *file, const void *bytes, size_t size)
{
    return sw_file_write_at(file, file->size, bytes, size);
}

sw_status sw_file_truncate(sw_file *file, int64_t size)
{
    if (!sw_file_may_change(NULL) || ftruncate(file->fd, size) != 0)
        return SW_FAIL_ERRNO(SW_ERR_SYSTEM, "cannot resize %s", file->path);
    file->size = size;
    return SW_OK;
}

void sw_file_start_flush(sw_file *file, int64_t offset, int64_t size)
{
    sync_file_range(file->fd, offset, size, SYNC_FILE_RANGE_WRITE); /* fsync reports a failure */
}

sw_status sw_file_commit(sw_file *file)
{
    if (!sw_file_may_change(NULL) || fsync(file->fd) != 0)
        return SW_FAIL_ERRNO(SW_ERR_SYSTEM, "cannot write %s", file->path);
    if (!file->temporary) return SW_OK;
    SW_TRY(sw_path_rename(file->temporary, file->path));
    sw_free(file->temporary);
    file->temporary = NULL;
    return SW_OK;
}

sw_status sw_file_try_lock(sw_file *file, bool *acquired)
{
    *acquired = flock(file->fd, LOCK_EX | LOCK_NB) == 0;
    if (*acquired || errno == EWOULDBLOCK || errno == EINTR) return SW_OK;
    return SW_FAIL_ERRNO(SW_ERR_SYSTEM, "cannot lock %s", file->path);
}

void sw_file_share_lock(sw_file *file)
{
    flock(file->fd, LOCK_SH | LOCK_NB);
}

static bool is_still_named(const sw_file *file)
{
    struct stat held, named;
    return fstat(file->fd, &held) == 0 && stat(file->path, &named) == 0 &&
           held.st_dev == named.st_dev && held.st_ino == named.st_ino;
}

sw_status sw_file_wait_for_lock(const char *path, const sw_observer *observer, const char *what,
                                sw_file **out)
{
    for (bool has_told = false;;) {
        SW_TRY(sw_file_open_writable(path, out));
        int result = flock((*out)->fd, LOCK_EX | LOCK_NB), cause = errno;
        /* Whoever held the lock may have removed its file, which then keeps nobody out. */
        if (result == 0 && is_still_named(*out)) return SW_OK;
        sw_file_close(*out);
        *out = NULL;
        if (result == 0 || cause == EINTR) continue;
        if (cause != EWOULDBLOCK) return SW_OK;
        if (!has_told)
            sw_observer_noticef(observer, "waiting for another process that is busy with %s", what);
        has_told = true;
        sw_observer_progress(observer, what, 0, 0);
        sw_sleep_s(LOCK_POLL_S);
    }
}

sw_status sw_file_map(sw_file *file, const void **out)
{
    *out = NULL;
    if (!file->mapping && file->size > 0) {
        void *mapping = mmap(NULL, (size_t)file->size, PROT_READ, MAP_SHARED, file->fd, 0);
        if (mapping == MAP_FAILED) return SW_FAIL_ERRNO(SW_ERR_SYSTEM, "cannot map %s", file->path);
        file->mapping = mapping;
        file->mapping_size = (size_t)file->size;
    }
    *out = file->mapping;
    return SW_OK;
}

void sw_file_release_pages(const sw_file *file, const void *bytes, size_t size)
{
    uintptr_t first = (uintptr_t)file->mapping, at = (uintptr_t)bytes;
    if (at < first || at >= first + file->mapping_size) return;
    int64_t begin = sw_max((int64_t)(at - at % FAULT_SPAN_BYTES) - (int64_t)first, 0);
    int64_t end = sw_min(sw_round_up((int64_t)(at + size), FAULT_SPAN_BYTES) - (int64_t)first,
                         (int64_t)file->mapping_size);
    madvise((char *)file->mapping + begin, (size_t)(end - begin), MADV_DONTNEED);
}

/* Reads until the end and doesn't ask for the size, so that pipes work too. */
static sw_status read_to_end(int fd, const char *path, size_t limit_bytes, sw_buffer *out)
{
    for (size_t size = 0; size <= limit_bytes;) {
        SW_TRY(sw_buffer_resize(out, size + READ_CHUNK_BYTES));
        ssize_t count = read(fd, out->data + size, READ_CHUNK_BYTES);
        if (count == 0) return sw_buffer_resize(out, size);
        if (count > 0)
            size += (size_t)count;
        else if (errno != EINTR)
            return SW_FAIL_ERRNO(SW_ERR_INPUT, "cannot read %s", path);
    }
    return SW_FAIL(SW_ERR_INPUT, "%s is larger than the limit of %zu bytes", path, limit_bytes);
}

sw_status sw_file_read_all(const char *path, size_t limit_bytes, sw_buffer *out)
{
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0) return SW_FAIL_ERRNO(SW_ERR_INPUT, "cannot open %s", path);
    sw_status status = read_to_end(fd, path, limit_bytes, out);
    close(fd);
    return status;
}

sw_status sw_file_replace(const char *path, const void *bytes, size_t size)
{
    sw_file *file;
    SW_TRY(sw_file_open_replacement(path, &file));
    sw_status status = sw_file_append(file, bytes, size);
    if (status == SW_OK) status = sw_file_commit(file);
    sw_file_close(file);
    return status;
}
