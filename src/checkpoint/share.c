#include "checkpoint/share.h"

#include <stdio.h>

#include "base/file.h"
#include "base/host_memory.h"
#include "base/memory.h"
#include "checkpoint/manifest.h"
#include "checkpoint/transfer.h"
#include "safetensors/header.h"

/* Whole huge pages, so that no two threads fault on the same one. */
#define SNAPSHOT_TASK_BYTES ((int64_t)8 << 20)
#define FLUSH_BYTES (8 * SW_CHECKED_BLOCK_BYTES)
#define WIDEST_ELEM_BYTES 8

sw_share_name sw_share_name_of(int rank, int rank_count)
{
    sw_share_name name;
    snprintf(name.text, sizeof name.text, SW_SHARD_FILE_PREFIX "%05d-of-%05d.safetensors", rank,
             rank_count);
    return name;
}

/* A piece that is less than its tensor is stored flat. */
static sw_status declare(json_t *header, const sw_entry *entry, const sw_receipt_piece *piece)
{
    sw_stored_tensor tensor = entry->whole;
    if (piece->size_bytes < tensor.size_bytes) {
        tensor.dim_count = 1;
        tensor.shape[0] = piece->size_bytes / (int64_t)sizeof(float);
        tensor.size_bytes = piece->size_bytes;
    }
    char *key = sw_format("%s/%s", entry->part, tensor.name);
    if (!key) return SW_ERR_MEMORY;
    tensor.name = key;
    sw_status status = sw_safetensors_header_add(header, &tensor, piece->offset_bytes);
    sw_free(key);
    return status;
}

static int64_t elem_bytes_of(const sw_stored_tensor *tensor)
{
    return sw_max(1, tensor->size_bytes / sw_max(1, tensor->elem_count));
}

/* The format has no padding, so wide elements go first to keep every tensor aligned. */
static sw_status list_pieces(sw_receipt *receipt, json_t *header, const sw_entries *entries,
                             int rank)
{
    for (int64_t width = WIDEST_ELEM_BYTES; width > 0; width /= 2) {
        for (size_t i = 0; i < entries->count; i++) {
            const sw_entry *entry = &entries->list[i];
            sw_range saved = sw_entry_saved_range(entry, rank);
            if (sw_range_size(saved) == 0 || elem_bytes_of(&entry->whole) != width) continue;
            sw_receipt_piece *piece = &receipt->pieces[receipt->piece_count++];
            *piece = (sw_receipt_piece){(int64_t)i, saved.start, receipt->file_bytes,
                                        sw_range_size(saved)};
            receipt->file_bytes += piece->size_bytes;
            SW_TRY(declare(header, entry, piece));
        }
    }
    return SW_OK;
}

static void place_after_header(sw_share *self, const sw_entries *entries)
{
    int64_t header_bytes = (int64_t)self->header.size;
    self->receipt->file_bytes += header_bytes;
    self->extents[0] = (sw_extent){NULL, self->header.data, {0, header_bytes}};
    for (int64_t i = 0; i < self->receipt->piece_count; i++) {
        sw_receipt_piece *piece = &self->receipt->pieces[i];
        const sw_entry *entry = &entries->list[piece->entry];
        piece->offset_bytes += header_bytes;
        self->extents[i + 1] =
            (sw_extent){sw_entry_device(entry),
                        entry->data + (piece->first_byte - entry->held.start),
                        {piece->offset_bytes, piece->offset_bytes + piece->size_bytes}};
    }
}

sw_status sw_share_plan(sw_share *share, const sw_entries *entries, int rank)
{
    share->receipt = sw_calloc(1, sizeof(sw_receipt) + entries->count * sizeof(sw_receipt_piece));
    share->extents = sw_calloc(entries->count + 1, sizeof *share->extents);
    if (!share->receipt || !share->extents) return SW_ERR_MEMORY;
    json_t *header = json_pack("{s{ss}}", SW_SAFETENSORS_METADATA_KEY, "format", "pt");
    sw_status status = list_pieces(share->receipt, header, entries, rank);
    if (status == SW_OK) status = sw_safetensors_header_format(header, &share->header);
    json_decref(header);
    SW_TRY(status);
    place_after_header(share, entries);

    size_t block_count = (size_t)sw_ceil_div(share->receipt->file_bytes, SW_CHECKED_BLOCK_BYTES);
    share->receipt_bytes = sizeof(sw_receipt) +
                           (size_t)share->receipt->piece_count * sizeof(sw_receipt_piece) +
                           block_count * sizeof(uint64_t);
    sw_receipt *with_checksums = sw_realloc(share->receipt, 1, share->receipt_bytes);
    if (!with_checksums) return SW_ERR_MEMORY;
    share->receipt = with_checksums;
    return SW_OK;
}

static sw_range file_range(const sw_share *self, int64_t index, int64_t size_bytes)
{
    return (sw_range){index * size_bytes,
                      sw_min((index + 1) * size_bytes, self->receipt->file_bytes)};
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
                        extent->data + (at - extent->in_file.start), (size_t)size);
        at += size;
    }
}

static void copy_to_snapshot(void *context, int64_t task, int worker)
{
    (void)worker;
    const sw_share *self = context;
    sw_range range = file_range(self, task, SNAPSHOT_TASK_BYTES);
    copy_range(self, range, self->snapshot + range.start);
}

bool sw_share_take_snapshot(sw_share *share, sw_comm *comm)
{
    /* The host's other ranks take as much, and half of what is free is left to the training. */
    int64_t size = share->receipt->file_bytes;
    int local_count = sw_comm_local_size(comm);
    if (size * local_count > sw_host_available_bytes(local_count) / 2) return false;
    share->snapshot = sw_pages_alloc((size_t)size);
    if (!share->snapshot) return false;
    sw_pool_run(sw_comm_pool(comm), sw_ceil_div(size, SNAPSHOT_TASK_BYTES), copy_to_snapshot,
                share);
    return true;
}

static void drop_snapshot(sw_share *self)
{
    if (self->snapshot) sw_pages_free(self->snapshot, (size_t)self->receipt->file_bytes);
    self->snapshot = NULL;
}

/* Without a snapshot, the file passes through `block`. */
static sw_status write_blocks(sw_share *self, sw_file *file, char *block)
{
    int64_t block_count = sw_ceil_div(self->receipt->file_bytes, SW_CHECKED_BLOCK_BYTES);
    for (int64_t i = 0; i < block_count; i++) {
        if (self->is_cancelled) return SW_FAIL(SW_ERR_STATE, "the save was given up");
        sw_range range = file_range(self, i, SW_CHECKED_BLOCK_BYTES);
        size_t size = (size_t)sw_range_size(range);
        const char *bytes = self->snapshot ? self->snapshot + range.start : block;
        if (!self->snapshot) copy_range(self, range, block);
        sw_receipt_checksums(self->receipt)[i] = sw_checksum(bytes, size);
        SW_TRY(sw_file_append(file, bytes, size));
        if (range.end % FLUSH_BYTES == 0)
            sw_file_start_flush(file, range.end - FLUSH_BYTES, FLUSH_BYTES);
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
    char *block = sw_pages_alloc(SW_CHECKED_BLOCK_BYTES);
    sw_status status = block ? sw_file_open_writable(path, &file) : SW_ERR_MEMORY;
    if (status == SW_OK) status = write_blocks(share, file, block);
    if (status == SW_OK) status = check_devices(share);
    sw_pages_free(block, SW_CHECKED_BLOCK_BYTES);
    drop_snapshot(share);
    if (status == SW_OK) status = sw_file_commit(file);
    sw_file_close(file);
    return status;
}

void sw_share_free(sw_share *share)
{
    drop_snapshot(share);
    sw_buffer_free(&share->header);
    sw_free(share->extents);
    sw_free(share->receipt);
}
