#include "data/spool.h"

#include "base/numbers.h"

#define HELD_BYTES (512 << 10)

void sw_spool_lend(sw_spool *spool, sw_path *path)
{
    path->text[0] = '\0';
    sw_file *file;
    /* On a full disk, a small spool does better to stay in memory. */
    if (sw_file_open_scratch(spool->folder, &file) != SW_OK ||
        !sw_file_has_room(file, HELD_BYTES)) {
        sw_file_close(file);
        return;
    }
    spool->file = file;
    sw_file_lend(file, path);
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
    spool->file = NULL;
}
