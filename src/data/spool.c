#include "data/spool.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/numbers.h"

#define HELD_BYTES (512 << 10)

static const char *folder_of(const sw_spool *spool)
{
    const char *folder = spool->folder ? spool->folder : getenv("TMPDIR");
    return folder && *folder ? folder : "/tmp";
}

void sw_spool_lend(sw_spool *spool, sw_path *path)
{
    bool has_name =
        sw_path_format(path, "%s/shardwright-scratch-XXXXXX", folder_of(spool)) == SW_OK;
    int fd = has_name ? sw_fd_above_standard(mkostemp(path->text, O_CLOEXEC)) : -1;
    if (fd >= 0) unlink(path->text);
    /* On a full disk, a small spool does better to stay in memory. */
    bool has_room = fd >= 0 && posix_fallocate(fd, 0, HELD_BYTES) == 0 && ftruncate(fd, 0) == 0;
    /* Our pid means another process in the /proc of another namespace, so we write through "self".
     */
    if (has_room && sw_path_format(path, "/proc/self/fd/%d", fd) == SW_OK &&
        sw_file_open_writable(path->text, &spool->file) == SW_OK) {
        spool->lent_fd = fd;
        snprintf(path->text, sizeof path->text, "/proc/%ld/fd/%d", (long)getpid(), fd);
        return;
    }
    if (fd >= 0) close(fd);
    path->text[0] = '\0';
}

int64_t sw_spool_size(const sw_spool *spool)
{
    return (spool->file ? sw_file_size(spool->file) : 0) + (int64_t)spool->held.size;
}

static sw_status flush(sw_spool *spool)
{
    sw_status status = spool->file ? SW_OK : sw_file_open_scratch(spool->folder, &spool->file);
    if (status == SW_OK) status = sw_file_append(spool->file, spool->held.data, spool->held.size);
    spool->held.size = 0;
    if (status == SW_OK) return SW_OK;
    if (spool->lent_fd) status = SW_FAIL_WITHIN(status, "a temporary file in %s", folder_of(spool));
    return SW_FAIL(status, "%s; --cache-dir names another place for the tokens", sw_last_error());
}

sw_status sw_spool_append(sw_spool *spool, const void *bytes, size_t size)
{
    SW_TRY(sw_buffer_append(&spool->held, bytes, size));
    return spool->held.size < HELD_BYTES ? SW_OK : flush(spool);
}

sw_status sw_spool_append_spool(sw_spool *spool, const sw_spool *other)
{
    int64_t stored = other->file ? sw_file_size(other->file) : 0;
    for (int64_t at = 0; at < stored; at += HELD_BYTES) {
        size_t size = (size_t)sw_min(stored - at, HELD_BYTES);
        SW_TRY(flush(spool));
        SW_TRY(sw_buffer_resize(&spool->held, size));
        SW_TRY(sw_file_read_at(other->file, at, spool->held.data, size));
    }
    return sw_spool_append(spool, other->held.data, other->held.size);
}

sw_status sw_spool_view(sw_spool *spool, const void **out)
{
    *out = spool->held.data;
    if (!spool->file) return SW_OK;
    SW_TRY(flush(spool));
    sw_buffer_free(&spool->held);
    return sw_file_map(spool->file, out);
}

void sw_spool_free(sw_spool *spool)
{
    sw_file_close(spool->file);
    sw_buffer_free(&spool->held);
    if (spool->lent_fd) close(spool->lent_fd);
    spool->file = NULL;
    spool->lent_fd = 0;
}
