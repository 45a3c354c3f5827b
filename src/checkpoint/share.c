#include "checkpoint/share.h"

#include <inttypes.h>
#include <stdio.h>

#include "base/memory.h"
#include "checkpoint/manifest.h"
#include "safetensors/header.h"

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
    if (key && json_object_get(header, key)) { /* a backup's holder may have several */
        sw_free(key);
        key = sw_format("%s/%s@%" PRId64, entry->part, tensor.name, piece->first_byte);
    }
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
    self->extents[0] = (sw_extent){NULL, self->header.data, {0, header_bytes}, SW_F32};
    for (int64_t i = 0; i < self->receipt->piece_count; i++) {
        sw_receipt_piece *piece = &self->receipt->pieces[i];
        const sw_entry *entry = &entries->list[piece->entry];
        piece->offset_bytes += header_bytes;
        self->extents[i + 1] =
            (sw_extent){sw_entry_device(entry),
                        sw_entry_at(entry, piece->first_byte),
                        {piece->offset_bytes, piece->offset_bytes + piece->size_bytes},
                        entry->dtype};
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
    share->back = sw_ceil_div(share->receipt->file_bytes, SW_SHARE_CHUNK_BYTES);
    return SW_OK;
}

void sw_share_free(sw_share *share)
{
    sw_buffer_free(&share->header);
    sw_free(share->extents);
    sw_free(share->receipt);
    pthread_cond_destroy(&share->changed);
    pthread_mutex_destroy(&share->lock);
}
