#include "data/token_store.h"

#include <xxhash.h>

#include "base/numbers.h"
#include "data/dataset_storage.h"

/* A smaller store is left resident, which saves the page faults. */
#define RESIDENT_BYTES (32 << 20)

typedef struct trailer {
    sw_dataset_info info;
    int64_t index_offset, notices_offset, trailer_offset;
    uint64_t checksum; /* of the notices and the members above */
} trailer;

sw_status sw_token_store_add(sw_token_store *store, const int32_t *ids, const int32_t *labels,
                             size_t length)
{
    sw_dataset_info *info = &store->info;
    size_t size = length * sizeof *ids;
    SW_TRY(sw_spool_append(&store->bytes, ids, size));
    if (labels) SW_TRY(sw_spool_append(&store->bytes, labels, size));
    uint64_t entry = 2 * ((uint64_t)sw_spool_size(&store->bytes) / sizeof *ids) + (labels != NULL);
    info->unlabelled_count += !labels;
    info->token_count += (int64_t)length;
    info->max_length = sw_max(info->max_length, (int64_t)length);
    sw_dataset_count_sample(info, ids, size, labels ? XXH3_64bits(labels, size) : 0);
    return sw_spool_append(&store->pending_index, &entry, sizeof entry);
}

static uint64_t checksum_of(const trailer *end, const char *notices)
{
    size_t size = (size_t)(end->trailer_offset - end->notices_offset);
    return XXH3_64bits_withSeed(end, offsetof(trailer, checksum),
                                XXH3_64bits_withSeed(notices, size, SW_TOKEN_STORE_VERSION));
}

sw_status sw_token_store_finish(sw_token_store *store)
{
    sw_spool *bytes = &store->bytes;
    const sw_buffer *notices = &store->pending_notices;
    const uint64_t zero = 0;
    trailer end = {.info = store->info};
    SW_TRY(sw_spool_append(bytes, &zero, (size_t)sw_spool_size(bytes) % sizeof zero));
    end.index_offset = sw_spool_size(bytes);
    SW_TRY(sw_spool_append(bytes, &zero, sizeof zero));
    SW_TRY(sw_spool_append_spool(bytes, &store->pending_index));
    sw_spool_free(&store->pending_index);
    end.notices_offset = sw_spool_size(bytes);
    SW_TRY(sw_spool_append(bytes, notices->data, notices->size));
    end.trailer_offset = sw_spool_size(bytes);
    end.checksum = checksum_of(&end, notices->data);
    SW_TRY(sw_spool_append(bytes, &end, sizeof end));
    return sw_token_store_open(store);
}

sw_status sw_token_store_open(sw_token_store *store)
{
    const void *view;
    SW_TRY(sw_spool_view(&store->bytes, &view));
    const char *bytes = view;
    int64_t trailer_offset = sw_spool_size(&store->bytes) - (int64_t)sizeof(trailer);
    trailer end = {0};
    if (trailer_offset >= 0) memcpy(&end, bytes + trailer_offset, sizeof end);
    if (end.trailer_offset != trailer_offset || end.notices_offset < 0 ||
        end.notices_offset > trailer_offset ||
        end.checksum != checksum_of(&end, bytes + end.notices_offset))
        return SW_FAIL(SW_ERR_INPUT, "it is damaged");
    store->info = end.info;
    store->tokens = view;
    store->index = (const void *)(bytes + end.index_offset);
    store->notices = bytes + end.notices_offset;
    store->notices_size = (size_t)(trailer_offset - end.notices_offset);
    return SW_OK;
}

void sw_token_store_free(sw_token_store *store)
{
    sw_spool_free(&store->bytes);
    sw_spool_free(&store->pending_index);
    sw_buffer_free(&store->pending_notices);
    *store = (sw_token_store){0};
}

sw_sample sw_token_store_sample(const sw_token_store *store, int64_t index)
{
    static const int32_t no_token = SW_NO_TOKEN;
    uint64_t begin = store->index[index] / 2, end = store->index[index + 1] / 2;
    bool has_labels = store->index[index + 1] % 2;
    uint64_t length = (end - begin) >> has_labels;
    uint64_t stored = (uint64_t)((const int32_t *)store->index - store->tokens);
    /* A damaged index gives a sample that the model refuses, and no stray read or write. */
    if (begin >= end || end > stored || length > (uint64_t)store->info.max_length)
        return (sw_sample){index, 1, &no_token, &no_token};
    const int32_t *ids = store->tokens + begin;
    return (sw_sample){index, (int64_t)length, ids, has_labels ? ids + length : NULL};
}

void sw_token_store_release(const sw_token_store *store, const sw_sample *sample)
{
    const sw_file *file = store->bytes.file;
    if (!file || sw_file_size(file) < RESIDENT_BYTES) return;
    size_t size = (size_t)sample->length * sizeof *sample->ids;
    sw_file_release_pages(file, sample->ids, sample->labels ? 2 * size : size);
    sw_file_release_pages(file, store->index + sample->index, 2 * sizeof *store->index);
}
