#include "checkpoint/draft.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "base/memory.h"
#include "checkpoint/manifest.h"
#include "checkpoint/optimizer_record.h"
#include "checkpoint/series.h"

sw_status sw_draft_locate(sw_draft *draft, const char *path)
{
    size_t length = strlen(path);
    while (length > 0 && path[length - 1] == '/') length--;
    SW_TRY(sw_path_format(&draft->path, "%.*s", (int)length, path));
    if (!sw_path_is_plain_name(sw_path_name(draft->path.text)))
        return SW_FAIL(SW_ERR_ARGUMENT, "the path must end in the name of a folder");
    return sw_path_format(&draft->folder, "%s" SW_PARTIAL_SUFFIX, draft->path.text);
}

typedef struct replacement {
    const sw_draft *draft;
    sw_checkpoint *old; /* NULL if it can't be opened */
} replacement;

static sw_status refuse_entry(void *context, const char *name)
{
    const replacement *self = context;
    return SW_FAIL(SW_ERR_INPUT, "it would replace %s/%s, which is no part of a checkpoint",
                   self->draft->path.text, name);
}

static sw_status check_is_ours(void *context, const char *name)
{
    const replacement *self = context;
    if (json_object_get(self->draft->files, name) || strcmp(name, SW_MANIFEST_FILE) == 0 ||
        strncmp(name, SW_SHARD_FILE_PREFIX, strlen(SW_SHARD_FILE_PREFIX)) == 0)
        return SW_OK;
    for (int i = 0; self->old && sw_checkpoint_file_name(self->old, i); i++)
        if (strcmp(name, sw_checkpoint_file_name(self->old, i)) == 0) return SW_OK;
    return refuse_entry(context, name);
}

/* A save takes the place of nothing but an empty folder or a checkpoint. */
static sw_status check_replaceable(const sw_draft *self)
{
    const char *path = self->path.text;
    struct stat info;
    if (lstat(path, &info) != 0) return SW_OK;
    if (!S_ISDIR(info.st_mode))
        return SW_FAIL(SW_ERR_INPUT, "that is a %s, not a folder",
                       S_ISLNK(info.st_mode) ? "symbolic link" : "file");
    replacement visit = {self, NULL};
    if (!sw_dir_has(path, SW_MANIFEST_FILE)) return sw_dir_visit(path, refuse_entry, &visit);
    sw_status status = sw_checkpoint_open(path, &visit.old);
    if (status == SW_OK || status == SW_ERR_INPUT)
        status = sw_dir_visit(path, check_is_ours, &visit);
    sw_checkpoint_close(visit.old);
    return status;
}

static sw_status start_manifest(sw_draft *self, const sw_state *state, const sw_entries *entries)
{
    /* clang-format off */
    self->manifest = json_pack("{ss si ss+ s[] s[] s{} sO}",
        "format", SW_MANIFEST_FORMAT,
        "format_version", SW_MANIFEST_VERSION,
        "written_by", "shardwright ", sw_version(),
        "shards", "files", "optimizers",
        "tensors", entries->parts);
    /* clang-format on */
    self->files = json_copy(state->files);
    if (!self->manifest || json_object_size(self->files) != json_object_size(state->files))
        return SW_FAIL(SW_ERR_MEMORY, "out of memory while making the manifest");
    if (state->records)
        SW_TRY(sw_manifest_set(self->manifest, "optimizers", json_deep_copy(state->records)));
    for (size_t i = 0; i < state->item_count; i++) {
        const sw_item *item = &state->items[i];
        if (!item->optimizer) continue;
        SW_TRY(sw_optimizer_record_add(json_object_get(self->manifest, "optimizers"), item->part,
                                       item->optimizer));
    }
    for (size_t i = 0; i < entries->count; i++) {
        const json_t *tensors = json_object_get(entries->parts, entries->list[i].part);
        self->piece_lists[i] =
            json_object_get(json_object_get(tensors, entries->list[i].whole.name), "pieces");
    }
    return SW_OK;
}

sw_status sw_draft_open(sw_draft *draft, const sw_state *state, const sw_entries *entries)
{
    draft->rank_count = sw_comm_size(state->comm);
    draft->receipts = sw_calloc((size_t)draft->rank_count, sizeof *draft->receipts);
    draft->piece_lists = sw_calloc(entries->count, sizeof *draft->piece_lists);
    if (!draft->receipts || !draft->piece_lists) return SW_ERR_MEMORY;
    SW_TRY(start_manifest(draft, state, entries));
    SW_TRY(check_replaceable(draft));
    SW_TRY(sw_path_remove(draft->folder.text)); /* left by a save that was killed */
    return sw_dir_create(draft->folder.text);
}

static const sw_receipt *receipt_of(const sw_draft *self, int rank)
{
    return (const sw_receipt *)(const void *)self->receipts[rank].data;
}

static sw_status add_shard(sw_draft *self, int rank)
{
    const sw_receipt *receipt = receipt_of(self, rank);
    sw_share_name name = sw_share_name_of(rank, self->rank_count);
    sw_path path;
    sw_file *file;
    SW_TRY(sw_path_format(&path, "%s/%s", self->folder.text, name.text));
    /* Opening it makes a network file system ask its server. */
    sw_status status = sw_file_open(path.text, &file);
    bool is_there = status == SW_OK && sw_file_size(file) == receipt->file_bytes;
    sw_file_close(file);
    if (status == SW_ERR_MEMORY) return status;
    if (!is_there)
        return SW_FAIL(SW_ERR_SYSTEM,
                       "rank 0 doesn't see %s as rank %d wrote it; all ranks must share the folder",
                       path.text, rank);
    return sw_manifest_append(
        json_object_get(self->manifest, "shards"),
        sw_manifest_file_json(name.text, receipt->file_bytes, sw_receipt_checksums(receipt)));
}

typedef struct ranked_piece {
    const sw_receipt_piece *piece;
    int rank;
} ranked_piece;

static int by_first_byte(const void *left, const void *right)
{
    int64_t a = ((const ranked_piece *)left)->piece->first_byte;
    int64_t b = ((const ranked_piece *)right)->piece->first_byte;
    return (a > b) - (a < b);
}

static sw_status add_pieces(sw_draft *self)
{
    size_t count = 0;
    for (int rank = 0; rank < self->rank_count; rank++)
        count += (size_t)receipt_of(self, rank)->piece_count;
    ranked_piece *all = sw_calloc(count, sizeof *all), *next = all;
    if (!all) return SW_ERR_MEMORY;
    for (int rank = 0; rank < self->rank_count; rank++)
        for (int64_t i = 0; i < receipt_of(self, rank)->piece_count; i++)
            *next++ = (ranked_piece){&receipt_of(self, rank)->pieces[i], rank};
    qsort(all, count, sizeof *all, by_first_byte);

    sw_status status = SW_OK;
    for (next = all; status == SW_OK && next < all + count; next++)
        status =
            sw_manifest_append(self->piece_lists[next->piece->entry],
                               json_pack("[iII]", next->rank, (json_int_t)next->piece->offset_bytes,
                                         (json_int_t)next->piece->size_bytes));
    sw_free(all);
    return status;
}

static sw_status write_file(const sw_draft *self, const char *name, const char *bytes, size_t size)
{
    sw_path path;
    sw_file *file;
    SW_TRY(sw_path_format(&path, "%s/%s", self->folder.text, name));
    SW_TRY(sw_file_open_writable(path.text, &file));
    sw_status status = sw_file_append(file, bytes, size);
    if (status == SW_OK) status = sw_file_commit(file);
    sw_file_close(file);
    return status;
}

static sw_status add_file(sw_draft *self, const char *name, const char *bytes, int64_t size)
{
    uint64_t checksums[SW_SMALL_FILE_LIMIT_BYTES / SW_CHECKED_BLOCK_BYTES];
    for (int64_t at = 0; at < size; at += SW_CHECKED_BLOCK_BYTES)
        checksums[at / SW_CHECKED_BLOCK_BYTES] =
            sw_checksum(bytes + at, (size_t)sw_min(size - at, SW_CHECKED_BLOCK_BYTES));
    SW_TRY(write_file(self, name, bytes, (size_t)size));
    return sw_manifest_append(json_object_get(self->manifest, "files"),
                              sw_manifest_file_json(name, size, checksums));
}

static sw_status write_manifest(const sw_draft *self)
{
    sw_buffer text = {0};
    sw_status status = sw_manifest_format(self->manifest, &text);
    if (status == SW_OK) status = write_file(self, SW_MANIFEST_FILE, text.data, text.size);
    sw_buffer_free(&text);
    return status;
}

sw_status sw_draft_publish(sw_draft *draft)
{
    for (int rank = 0; rank < draft->rank_count; rank++) SW_TRY(add_shard(draft, rank));
    SW_TRY(add_pieces(draft));
    const char *name;
    json_t *contents;
    json_object_foreach (draft->files, name, contents)
        SW_TRY(add_file(draft, name, json_string_value(contents),
                        (int64_t)json_string_length(contents)));
    SW_TRY(write_manifest(draft));
    SW_TRY(sw_dir_sync(draft->folder.text));
    return sw_dir_replace(draft->folder.text, draft->path.text);
}

void sw_draft_discard(const sw_draft *draft)
{
    char message[SW_ERROR_CAPACITY];
    snprintf(message, sizeof message, "%s", sw_last_error());
    if (sw_path_remove(draft->folder.text) != SW_OK) sw_set_error(SW_OK, message);
}

void sw_draft_free(sw_draft *draft)
{
    for (int rank = 0; draft->receipts && rank < draft->rank_count; rank++)
        sw_buffer_free(&draft->receipts[rank]);
    sw_free(draft->receipts);
    sw_free(draft->piece_lists);
    json_decref(draft->manifest);
    json_decref(draft->files);
}
