/* Moves a share's bytes from the tensors to its file. See the note on the snapshot in share.h. */
#include "base/file.h"
#include "base/host_memory.h"
#include "base/memory.h"
#include "checkpoint/manifest.h"
#include "checkpoint/share.h"
#include "checkpoint/transfer.h"
#include "comm/handle.h"

static sw_range chunk_range(const sw_share *self, int64_t chunk)
{
    return (sw_range){chunk * SW_SHARE_CHUNK_BYTES,
                      sw_min((chunk + 1) * SW_SHARE_CHUNK_BYTES, self->receipt->file_bytes)};
}

static void copy_range(const sw_share *self, sw_range range, char *host)
{
    int64_t low = 0, high = self->receipt->piece_count;
    while (low < high) {
        int64_t middle = (low + high) / 2;
        if (self->extents[middle].in_file.end <= range.start)
            low = middle + 1;
        else
            high = middle;
    }
    const sw_extent *extent = &self->extents[low];
    for (int64_t at = range.start; at < range.end; extent++) {
        int64_t size = sw_min(extent->in_file.end, range.end) - at;
        sw_copy_to_host(extent->device, host + (at - range.start),
                        extent->data + sw_tensor_bytes(extent->dtype, at - extent->in_file.start),
                        extent->dtype, (size_t)size);
        at += size;
    }
}

static void copy_last_chunk(void *context, int64_t task, int worker)
{
    (void)task, (void)worker;
    sw_share *self = context;
    pthread_mutex_lock(&self->lock);
    int64_t chunk = self->back > self->front ? --self->back : -1;
    pthread_mutex_unlock(&self->lock);
    if (chunk < 0) return;
    sw_range range = chunk_range(self, chunk);
    copy_range(self, range, self->snapshot + range.start);
}

/* The host's other ranks take as much, and half of what is free is left to the training. */
static bool has_room(const sw_comm *comm, int64_t size_bytes)
{
    int local_count = sw_comm_local_size(comm);
    return size_bytes * local_count <= sw_host_available_bytes(local_count) / 2;
}

void sw_share_detach(sw_share *share, sw_comm *comm)
{
    pthread_mutex_lock(&share->lock);
    int64_t chunk_count = share->back - share->front;
    if (chunk_count > 0 && has_room(comm, chunk_count * SW_SHARE_CHUNK_BYTES)) {
        share->snapshot = sw_pages_alloc((size_t)share->receipt->file_bytes);
        share->is_copying = share->snapshot != NULL;
    }
    if (share->is_copying) {
        pthread_mutex_unlock(&share->lock);
        sw_pool_run(sw_comm_hardware(comm)->pool, chunk_count, copy_last_chunk, share);
        pthread_mutex_lock(&share->lock);
        share->is_copying = false;
        pthread_cond_broadcast(&share->changed);
    }
    while (share->front < share->back) pthread_cond_wait(&share->changed, &share->lock);
    pthread_mutex_unlock(&share->lock);
}

/* The chunk's bytes: in `buffer`, or in the snapshot. */
static const char *take_chunk(sw_share *self, int64_t chunk, char *buffer)
{
    sw_range range = chunk_range(self, chunk);
    pthread_mutex_lock(&self->lock);
    const char *bytes = buffer;
    if (chunk < self->back) {
        copy_range(self, range, buffer);
        self->front = chunk + 1;
        pthread_cond_broadcast(&self->changed);
    } else {
        while (self->is_copying) pthread_cond_wait(&self->changed, &self->lock);
        bytes = self->snapshot + range.start;
    }
    pthread_mutex_unlock(&self->lock);
    return bytes;
}

static void release_memory(sw_share *self)
{
    pthread_mutex_lock(&self->lock);
    self->front = self->back;
    pthread_cond_broadcast(&self->changed);
    while (self->is_copying) pthread_cond_wait(&self->changed, &self->lock);
    char *snapshot = self->snapshot;
    self->snapshot = NULL;
    pthread_mutex_unlock(&self->lock);
    sw_pages_free(snapshot, (size_t)self->receipt->file_bytes);
}

static sw_status write_chunks(sw_share *self, sw_file *file, char *buffer)
{
    int64_t chunk_count = sw_ceil_div(self->receipt->file_bytes, SW_SHARE_CHUNK_BYTES);
    uint64_t *checksum = sw_receipt_checksums(self->receipt);
    if (chunk_count > 1) sw_file_bypass_cache(file);
    for (int64_t chunk = 0; chunk < chunk_count; chunk++) {
        if (self->is_cancelled) return SW_FAIL(SW_ERR_STATE, "the save was given up");
        const char *bytes = take_chunk(self, chunk, buffer);
        sw_range range = chunk_range(self, chunk);
        int64_t size = sw_range_size(range);
        for (int64_t at = 0; at < size; at += SW_CHECKED_BLOCK_BYTES)
            *checksum++ =
                sw_checksum(bytes + at, (size_t)sw_min(size - at, SW_CHECKED_BLOCK_BYTES));
        SW_TRY(sw_file_append(file, bytes, (size_t)size));
        sw_file_start_flush(file, range.start, size); /* where the cache can't be bypassed */
    }
    return SW_OK;
}

static sw_status check_devices(const sw_share *self)
{
    for (int64_t i = 0; i <= self->receipt->piece_count; i++) {
        const sw_device *device = self->extents[i].device;
        if (device) SW_TRY(device->status(device));
    }
    return SW_OK;
}

sw_status sw_share_write(sw_share *share, const char *path)
{
    sw_file *file = NULL;
    size_t buffer_bytes = (size_t)sw_range_size(chunk_range(share, 0));
    char *buffer = sw_pages_alloc(buffer_bytes);
    sw_status status = buffer ? sw_file_open_writable(path, &file) : SW_ERR_MEMORY;
    if (status == SW_OK) status = write_chunks(share, file, buffer);
    if (status == SW_OK) status = check_devices(share);
    release_memory(share);
    sw_pages_free(buffer, buffer_bytes);
    if (status == SW_OK) status = sw_file_commit(file);
    sw_file_close(file);
    return status;
}
