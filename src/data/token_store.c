#include "data/token_store.h"

#include <xxhash.h>

#include "base/numbers.h"
#include "data/dataset_storage.h"

/* A smaller store is left resident, which saves the page faults. */
#define RESIDENT_BYTES (32 << 20)

typedef struct trailer {
    sw_dataset_info info;
    int64_t index_offset, classes_offset, notices_offset, trailer_offset;
    int64_t is_regression;
    uint64_t checksum; /* of the classes, the notices and the members above */
} trailer;

/* What ends a classifier's sample. */
typedef struct tail {
    int32_t second_start, label;
    float value;
} tail;

static sw_status add(sw_token_store *store, const int32_t *ids, const int32_t *labels,
                     size_t length, const tail *end)
{
    sw_dataset_info *info = &store->info;
    size_t size = length * sizeof *ids;
    SW_TRY(sw_spool_append(&store->bytes, ids, size));
    if (labels) SW_TRY(sw_spool_append(&store->bytes, labels, size));
    if (end) SW_TRY(sw_spool_append(&store->bytes, end, sizeof *end));
    uint64_t entry = 2 * ((uint64_t)sw_spool_size(&store->bytes) / sizeof *ids) + (labels != NULL);
    info->unlabelled_count += !labels && !end;
    info->token_count += (int64_t)length;
    info->max_length = sw_max(info->max_length, (int64_t)length);
    uint64_t tag = labels ? XXH3_64bits(labels, size) : 0;
    sw_dataset_count_sample(info, ids, size,
                            end ? XXH3_64bits_withSeed(end, sizeof *end, tag) : tag);
    return sw_spool_append(&store->pending_index, &entry, sizeof entry);
}

sw_status sw_token_store_add(sw_token_store *store, const int32_t *ids, const int32_t *labels,
                             size_t length)
{
    return add(store, ids, labels, length, NULL);
}

sw_status sw_token_store_add_labelled(sw_token_store *store, const sw_sample *sample)
{
    tail end = {(int32_t)sample->second_start, sample->label, sample->value};
    return add(store, sample->ids, sample->labels, (size_t)sample->length, &end);
}

sw_status sw_token_store_name_classes(sw_token_store *store, const sw_buffer *names,
                                      bool is_regression)
{
    store->labels.is_regression = is_regression;
    return sw_buffer_append(&store->pending_classes, names->data, names->size);
}

static uint64_t checksum_of(const trailer *end, const char *classes, const char *notices)
{
    size_t classes_size = (size_t)(end->notices_offset - end->classes_offset);
    size_t notices_size = (size_t)(end->trailer_offset - end->notices_offset);
    uint64_t hash = XXH3_64bits_withSeed(classes, classes_size, SW_TOKEN_STORE_VERSION);
    return XXH3_64bits_withSeed(end, offsetof(trailer, checksum),
                                XXH3_64bits_withSeed(notices, notices_size, hash));
}

sw_status sw_token_store_finish(sw_token_store *store)
{
    sw_spool *bytes = &store->bytes;
    const sw_buffer *classes = &store->pending_classes, *notices = &store->pending_notices;
    const uint64_t zero = 0;
    trailer end = {.info = store->info, .is_regression = store->labels.is_regression};
    SW_TRY(sw_spool_append(bytes, &zero, (size_t)sw_spool_size(bytes) % sizeof zero));
    end.index_offset = sw_spool_size(bytes);
    SW_TRY(sw_spool_append(bytes, &zero, sizeof zero));
    SW_TRY(sw_spool_append_spool(bytes, &store->pending_index));
    sw_spool_free(&store->pending_index);
    end.classes_offset = sw_spool_size(bytes);
    SW_TRY(sw_spool_append(bytes, classes->data, classes->size));
    end.notices_offset = sw_spool_size(bytes);
    SW_TRY(sw_spool_append(bytes, notices->data, notices->size));
    end.trailer_offset = sw_spool_size(bytes);
    end.checksum = checksum_of(&end, classes->data, notices->data);
    SW_TRY(sw_spool_append(bytes, &end, sizeof end));
    return sw_token_store_open(store);
}

static sw_status list_classes(sw_token_store *store, const char *name, const char *end)
{
    size_t capacity = 0, count = 0;
    for (; name < end; name += strlen(name) + 1) {
        SW_TRY(sw_reserve(&store->class_names, &capacity, count + 1, sizeof *store->class_names));
        store->class_names[count++] = name;
    }
    store->labels.names = store->class_names;
    store->labels.count = (int64_t)count;
    return SW_OK;
}

sw_status sw_token_store_open(sw_token_store *store)
{
    const void *view;
    SW_TRY(sw_spool_view(&store->bytes, &view));
    const char *bytes = view;
    int64_t trailer_offset = sw_spool_size(&store->bytes) - (int64_t)sizeof(trailer);
    trailer end = {0};
    if (trailer_offset >= 0) memcpy(&end, bytes + trailer_offset, sizeof end);
    if (end.trailer_offset != trailer_offset || end.classes_offset < 0 ||
        end.classes_offset > end.notices_offset || end.notices_offset > trailer_offset ||
        end.checksum != checksum_of(&end, bytes + end.classes_offset, bytes + end.notices_offset))
        return SW_FAIL(SW_ERR_INPUT, "it is damaged");
    store->info = end.info;
    store->tokens = view;
    store->index = (const void *)(bytes + end.index_offset);
    store->notices = bytes + end.notices_offset;
    store->notices_size = (size_t)(trailer_offset - end.notices_offset);
    store->labels.is_regression = end.is_regression;
    return list_classes(store, bytes + end.classes_offset, store->notices);
}

void sw_token_store_free(sw_token_store *store)
{
    sw_spool_free(&store->bytes);
    sw_spool_free(&store->pending_index);
    sw_buffer_free(&store->pending_classes);
    sw_buffer_free(&store->pending_notices);
    sw_free(store->class_names);
    *store = (sw_token_store){0};
}

sw_sample sw_token_store_sample(const sw_token_store *store, int64_t index)
{
    static const int32_t no_token = SW_NO_TOKEN;
    uint64_t begin = store->index[index] / 2, end = store->index[index + 1] / 2;
    bool has_labels = store->index[index + 1] % 2;
    uint64_t tail_count = store->labels.count > 0 ? sizeof(tail) / sizeof(int32_t) : 0;
    uint64_t length = (end - begin - tail_count) >> has_labels;
    uint64_t stored = (uint64_t)((const int32_t *)store->index - store->tokens);
    /* A damaged index gives a sample that the model refuses, and no stray read or write. */
    if (begin + tail_count >= end || end > stored || length > (uint64_t)store->info.max_length)
        return (sw_sample){index, 1, &no_token, &no_token, 1, SW_NO_TOKEN, 0};
    const int32_t *ids = store->tokens + begin;
    tail last = {.second_start = (int32_t)length};
    if (tail_count > 0) memcpy(&last, store->tokens + end - tail_count, sizeof last);
    return (sw_sample){.index = index,
                       .length = (int64_t)length,
                       .ids = ids,
                       .labels = has_labels ? ids + length : NULL,
                       .second_start = last.second_start,
                       .label = last.label,
                       .value = last.value};
}

void sw_token_store_release(const sw_token_store *store, const sw_sample *sample)
{
    const sw_file *file = store->bytes.file;
    if (!file || sw_file_size(file) < RESIDENT_BYTES) return;
    size_t size = (size_t)sample->length * sizeof *sample->ids;
    sw_file_release_pages(file, sample->ids,
                          (sample->labels ? 2 * size : size) +
                              (store->labels.count > 0 ? sizeof(tail) : 0));
    sw_file_release_pages(file, store->index + sample->index, 2 * sizeof *store->index);
}
