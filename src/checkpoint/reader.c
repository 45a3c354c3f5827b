#include "checkpoint/reader.h"

#include <inttypes.h>
#include <string.h>
#include <sys/stat.h>

#include "base/memory.h"
#include "comm/handle.h"

sw_status sw_checkpoint_open_file(const sw_checkpoint *checkpoint, const char *name, sw_file **out)
{
    *out = NULL;
    sw_path path;
    struct stat info;
    SW_TRY(sw_path_format(&path, "%s/%s", checkpoint->path.text, name));
    bool is_found = stat(path.text, &info) == 0;
    if (!is_found && (errno == ENOENT || errno == ENOTDIR))
        return SW_FAIL(SW_ERR_INPUT, "%s is missing", path.text);
    if (is_found && !S_ISREG(info.st_mode))
        return SW_FAIL(SW_ERR_INPUT, "%s is not a regular file", path.text);
    sw_status status = sw_file_open(path.text, out);
    return status == SW_ERR_INPUT ? SW_ERR_SYSTEM : status;
}

static sw_status read_manifest(const sw_checkpoint *self, sw_buffer *text)
{
    sw_file *file;
    SW_TRY(sw_checkpoint_open_file(self, SW_MANIFEST_FILE, &file));
    sw_status status = sw_file_size(file) <= SW_MANIFEST_LIMIT_BYTES
                           ? sw_buffer_resize(text, (size_t)sw_file_size(file))
                           : SW_FAIL(SW_ERR_INPUT, "%s is larger than the limit of %d bytes",
                                     sw_file_path(file), SW_MANIFEST_LIMIT_BYTES);
    if (status == SW_OK) status = sw_file_read_at(file, 0, text->data, text->size);
    sw_file_close(file);
    return status;
}

static sw_status parse_manifest(sw_checkpoint *self, const sw_buffer *text)
{
    sw_path path;
    SW_TRY(sw_path_format(&path, "%s/" SW_MANIFEST_FILE, self->path.text));
    SW_TRY(sw_manifest_parse(text->data, text->size, path.text, &self->manifest));
    self->contents = sw_calloc((size_t)self->manifest.file_count, sizeof *self->contents);
    return self->contents ? SW_OK : SW_ERR_MEMORY;
}

/* A kill while `path` was being replaced may have left it under another name. */
static sw_status locate(sw_checkpoint *self, const char *path)
{
    int length = (int)strnlen(path, SW_PATH_CAPACITY);
    while (length > 1 && path[length - 1] == '/') length--;
    SW_TRY(sw_path_format(&self->path, "%.*s" SW_REPLACED_SUFFIX, length, path));
    if (sw_path_exists(path) || !sw_path_exists(self->path.text)) self->path.text[length] = '\0';
    struct stat info;
    if (stat(self->path.text, &info) != 0 && errno == ENOENT)
        return SW_FAIL(SW_ERR_INPUT, "there is no checkpoint at %s", path);
    return SW_OK;
}

sw_status sw_checkpoint_open_on(sw_comm *comm, sw_call call, const char *path, sw_checkpoint **out)
{
    sw_checkpoint *self = sw_calloc(1, sizeof *self);
    sw_buffer text = {0};
    sw_status status = self ? locate(self, path) : SW_ERR_MEMORY;
    if (status == SW_OK && (!comm || sw_comm_rank(comm) == 0)) status = read_manifest(self, &text);
    if (comm) status = sw_pass_on(comm, call, status, &text);
    if (status == SW_OK && self) status = parse_manifest(self, &text);
    if (comm) status = sw_agree(comm, call, status);
    sw_buffer_free(&text);
    *out = status == SW_OK ? self : NULL;
    if (status != SW_OK) sw_checkpoint_close(self);
    return status;
}

sw_status sw_checkpoint_open(const char *path, sw_checkpoint **out)
{
    if (out) *out = NULL;
    if (!path || !out) return SW_FAIL(SW_ERR_ARGUMENT, "%s: an argument is NULL", __func__);
    return sw_checkpoint_open_on(NULL, (sw_call){__func__, 0}, path, out);
}

void sw_checkpoint_close(sw_checkpoint *checkpoint)
{
    if (!checkpoint) return;
    for (int i = 0; checkpoint->contents && i < checkpoint->manifest.file_count; i++)
        sw_free(checkpoint->contents[i]);
    sw_free(checkpoint->contents);
    sw_free(checkpoint->holders);
    sw_manifest_free(&checkpoint->manifest);
    sw_free(checkpoint);
}

const char *sw_checkpoint_path(const sw_checkpoint *checkpoint)
{
    return checkpoint->path.text;
}

sw_status sw_checkpoint_check_same(const sw_checkpoint *checkpoint, sw_comm *comm, sw_call call)
{
    return sw_check_same(comm, call, "the checkpoint's checksum", checkpoint->manifest.checksum);
}

/* Each rank takes an equal run of blocks, which on the mesh that saved is about its own shard. */
static sw_status list_checks(sw_reads *reads, int rank, int rank_count)
{
    const sw_manifest *manifest = &reads->checkpoint->manifest;
    int64_t total = 0, number = 0;
    for (int file = 0; file < manifest->file_count; file++)
        total += sw_max(1, sw_ceil_div(manifest->files[file].size_bytes, SW_CHECKED_BLOCK_BYTES));
    for (int file = 0; file < manifest->file_count; file++)
        for (int64_t at = 0; at == 0 || at < manifest->files[file].size_bytes;
             at += SW_CHECKED_BLOCK_BYTES)
            if (number++ * rank_count / total == rank)
                SW_TRY(sw_reads_add(reads, (sw_read){.file = file, .offset_bytes = at}));
    return SW_OK;
}

static sw_status check_on_disk(const sw_checkpoint *checkpoint, const char *call)
{
    if (!checkpoint->holders) return SW_OK;
    return SW_FAIL(SW_ERR_UNSUPPORTED, "%s: only sw_checkpoint_load reads a backup's tensors",
                   call);
}

sw_status sw_checkpoint_verify(const sw_checkpoint *checkpoint, sw_comm *comm)
{
    if (!checkpoint) return SW_FAIL(SW_ERR_ARGUMENT, "%s: checkpoint is NULL", __func__);
    SW_TRY(check_on_disk(checkpoint, __func__));
    sw_reads reads = {.checkpoint = checkpoint};
    if (!comm) return sw_reads_finish(&reads, NULL, list_checks(&reads, 0, 1));
    sw_call call = {__func__, 0};
    SW_TRY(sw_checkpoint_check_same(checkpoint, comm, call));
    sw_status status = list_checks(&reads, sw_comm_rank(comm), sw_comm_size(comm));
    return sw_agree(comm, call, sw_reads_finish(&reads, sw_comm_hardware(comm)->pool, status));
}

int sw_checkpoint_tensor_count(const sw_checkpoint *checkpoint)
{
    return checkpoint->manifest.tensor_count;
}

const sw_tensor_info *sw_checkpoint_tensor(const sw_checkpoint *checkpoint, int index)
{
    if (!checkpoint || index < 0 || index >= checkpoint->manifest.tensor_count) return NULL;
    return &checkpoint->manifest.tensors[index].info;
}

int sw_checkpoint_find(const sw_checkpoint *checkpoint, const char *part, const char *name)
{
    return checkpoint && part && name ? sw_manifest_find(&checkpoint->manifest, part, name) : -1;
}

sw_status sw_checkpoint_read(const sw_checkpoint *checkpoint, int index, int64_t first_byte,
                             int64_t size_bytes, void *bytes)
{
    const sw_tensor_info *info = sw_checkpoint_tensor(checkpoint, index);
    if (!info) return SW_FAIL(SW_ERR_ARGUMENT, "%s: there is no tensor %d", __func__, index);
    SW_TRY(check_on_disk(checkpoint, __func__));
    if (first_byte < 0 || size_bytes < 0 || size_bytes > info->size_bytes - first_byte)
        return SW_FAIL(SW_ERR_ARGUMENT,
                       "%s: %s has %" PRId64 " bytes; cannot read %" PRId64 " from %" PRId64,
                       __func__, info->name, info->size_bytes, size_bytes, first_byte);
    if (!bytes && size_bytes > 0) return SW_FAIL(SW_ERR_ARGUMENT, "%s: bytes is NULL", __func__);
    sw_reads reads = {.checkpoint = checkpoint};
    sw_range range = {first_byte, first_byte + size_bytes};
    return sw_reads_finish(&reads, NULL,
                           sw_reads_add_tensor(&reads, index, range, (sw_read){.to = bytes}));
}

const char *sw_checkpoint_file_name(const sw_checkpoint *checkpoint, int index)
{
    const sw_manifest *manifest = &checkpoint->manifest;
    if (index < 0 || index >= manifest->file_count - manifest->shard_count) return NULL;
    return manifest->files[manifest->shard_count + index].name;
}

static sw_status read_contents(sw_checkpoint *self, int file)
{
    int64_t size = self->manifest.files[file].size_bytes;
    char *contents = sw_calloc((size_t)size + 1, 1);
    if (!contents) return SW_ERR_MEMORY;
    sw_reads reads = {.checkpoint = self};
    sw_status status =
        sw_reads_add(&reads, (sw_read){.file = file, .size_bytes = size, .to = contents});
    status = sw_reads_finish(&reads, NULL, status);
    if (status == SW_OK)
        self->contents[file] = contents;
    else
        sw_free(contents);
    return status;
}

sw_status sw_checkpoint_file(sw_checkpoint *checkpoint, const char *name, const char **bytes,
                             size_t *size_bytes)
{
    if (bytes) *bytes = NULL;
    if (size_bytes) *size_bytes = 0;
    if (!checkpoint || !name || !bytes)
        return SW_FAIL(SW_ERR_ARGUMENT, "%s: an argument is NULL", __func__);
    const sw_manifest *manifest = &checkpoint->manifest;
    for (int file = manifest->shard_count; file < manifest->file_count; file++) {
        if (strcmp(manifest->files[file].name, name) != 0) continue;
        if (!checkpoint->contents[file]) SW_TRY(read_contents(checkpoint, file));
        *bytes = checkpoint->contents[file];
        if (size_bytes) *size_bytes = (size_t)manifest->files[file].size_bytes;
    }
    return SW_OK;
}
