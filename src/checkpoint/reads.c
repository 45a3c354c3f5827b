#include <inttypes.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/memory.h"
#include "checkpoint/reader.h"
#include "checkpoint/transfer.h"

sw_status sw_reads_add(sw_reads *reads, sw_read read)
{
    do {
        sw_read part = read;
        part.size_bytes = sw_min(read.size_bytes, SW_CHECKED_BLOCK_BYTES -
                                                      read.offset_bytes % SW_CHECKED_BLOCK_BYTES);
        SW_TRY(sw_reserve(&reads->list, &reads->capacity, reads->count + 1, sizeof part));
        reads->list[reads->count++] = part;
        read.offset_bytes += part.size_bytes;
        read.size_bytes -= part.size_bytes;
        if (read.to) read.to += sw_tensor_bytes(read.dtype, part.size_bytes);
    } while (read.size_bytes > 0);
    return SW_OK;
}

sw_status sw_reads_add_tensor(sw_reads *reads, int tensor, sw_range bytes, sw_read into)
{
    const sw_manifest *manifest = &reads->checkpoint->manifest;
    const sw_saved_tensor *saved = &manifest->tensors[tensor];
    sw_range covered = {0, 0};
    for (size_t i = 0; i < saved->piece_count && covered.end < bytes.end; i++) {
        const sw_piece *piece = &manifest->pieces[saved->first_piece + i];
        covered = (sw_range){covered.end, covered.end + piece->size_bytes};
        sw_range wanted = sw_range_meet(covered, bytes);
        if (sw_range_size(wanted) == 0) continue;
        sw_read read = into;
        read.file = piece->file;
        read.offset_bytes = piece->offset_bytes + (wanted.start - covered.start);
        read.size_bytes = sw_range_size(wanted);
        read.to += sw_tensor_bytes(into.dtype, wanted.start - bytes.start);
        SW_TRY(sw_reads_add(reads, read));
    }
    return SW_OK;
}

/* The reads from one file. Each is a task, and the first in a block does the work of all. */
typedef struct job {
    const sw_saved_file *saved;
    sw_file *file;
    const sw_read *reads;
    int64_t read_count;
    char *blocks; /* one for each worker */
    atomic_bool has_failed, has_rounded;
    char message[SW_ERROR_CAPACITY];
} job;

static int64_t block_of(const sw_read *read)
{
    return read->offset_bytes / SW_CHECKED_BLOCK_BYTES;
}

static sw_status read_block(const job *self, int64_t block, char *bytes)
{
    int64_t start = block * SW_CHECKED_BLOCK_BYTES;
    int64_t size = sw_min(SW_CHECKED_BLOCK_BYTES, self->saved->size_bytes - start);
    if (size == 0) return SW_OK;
    SW_TRY(sw_file_read_at(self->file, start, bytes, (size_t)size));
    if (memcmp(sw_checksum_format(sw_checksum(bytes, (size_t)size)).text,
               self->saved->checksums + block * SW_CHECKSUM_DIGITS, SW_CHECKSUM_DIGITS) == 0)
        return SW_OK;
    return SW_FAIL(SW_ERR_INPUT,
                   "%s is damaged: bytes %" PRId64 " to %" PRId64 " don't match their checksum",
                   sw_file_path(self->file), start, start + size - 1);
}

static void run_block(void *context, int64_t task, int worker)
{
    job *self = context;
    const sw_read *read = &self->reads[task];
    int64_t block = block_of(read);
    if (self->has_failed || (task > 0 && block_of(read - 1) == block)) return;
    char *bytes = self->blocks + worker * SW_CHECKED_BLOCK_BYTES;
    if (read_block(self, block, bytes) != SW_OK) {
        if (!atomic_exchange(&self->has_failed, true))
            snprintf(self->message, sizeof self->message, "%s", sw_last_error());
        return;
    }
    for (; read < self->reads + self->read_count && block_of(read) == block; read++) {
        if (!read->to) continue;
        bool is_exact = sw_copy_from_host(read->device, read->to, read->dtype,
                                          bytes + read->offset_bytes % SW_CHECKED_BLOCK_BYTES,
                                          (size_t)read->size_bytes);
        bool has_whole_values = read->size_bytes % (int64_t)sizeof(float) == 0;
        if (!is_exact && !(read->may_round && has_whole_values)) self->has_rounded = true;
    }
}

static sw_status run_job(job *self, sw_pool *pool)
{
    int64_t size = sw_file_size(self->file), saved_size = self->saved->size_bytes;
    if (size != saved_size)
        return SW_FAIL(SW_ERR_INPUT, "%s is %s: it has %" PRId64 " bytes, not %" PRId64,
                       sw_file_path(self->file), size < saved_size ? "cut off" : "damaged", size,
                       saved_size);
    if (pool) sw_pool_run(pool, self->read_count, run_block, self);
    for (int64_t task = 0; !pool && task < self->read_count; task++) run_block(self, task, 0);
    if (self->has_failed) return sw_set_error(SW_ERR_INPUT, self->message);
    if (!self->has_rounded) return SW_OK;
    return SW_FAIL(SW_ERR_UNSUPPORTED,
                   "%s has values that a masterless tensor would round; load it into a model that "
                   "keeps its masters",
                   sw_file_path(self->file));
}

static int by_position(const void *left, const void *right)
{
    const sw_read *a = left, *b = right;
    if (a->file != b->file) return a->file < b->file ? -1 : 1;
    return (a->offset_bytes > b->offset_bytes) - (a->offset_bytes < b->offset_bytes);
}

/* A file at a time, since one rank may read what thousands wrote. */
static sw_status run_files(sw_reads *reads, sw_pool *pool, char *blocks)
{
    qsort(reads->list, reads->count, sizeof *reads->list, by_position);
    for (size_t next = 0; next < reads->count;) {
        int file = reads->list[next].file;
        job self = {.saved = &reads->checkpoint->manifest.files[file],
                    .reads = &reads->list[next],
                    .blocks = blocks};
        for (; next < reads->count && reads->list[next].file == file; next++) self.read_count++;
        SW_TRY(sw_checkpoint_open_file(reads->checkpoint, self.saved->name, &self.file));
        if (reads->is_read_once) sw_file_read_once(self.file);
        sw_status status = run_job(&self, pool);
        sw_file_close(self.file);
        SW_TRY(status);
    }
    return SW_OK;
}

sw_status sw_reads_finish(sw_reads *reads, sw_pool *pool, sw_status status)
{
    if (status == SW_OK && reads->count > 0) {
        size_t size = (size_t)(SW_CHECKED_BLOCK_BYTES * (pool ? sw_pool_thread_count(pool) : 1));
        char *blocks = sw_pages_alloc(size);
        status = blocks ? run_files(reads, pool, blocks) : SW_ERR_MEMORY;
        sw_pages_free(blocks, size);
    }
    sw_free(reads->list);
    *reads = (sw_reads){.checkpoint = reads->checkpoint};
    return status;
}
