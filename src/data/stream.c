#include "data/stream.h"

#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>
#include <zlib.h>

#include "base/memory.h"
#include "base/numbers.h"
#include "data/records.h"

#define CHUNK_BYTES (256 << 10)

struct sw_stream {
    const char *name;
    const sw_observer *observer;
    gzFile file;
    int64_t stored_size; /* 0 for a pipe */
    bool ended;
    char line_end;     /* 0 until the first line is asked for */
    sw_buffer pending; /* of which `consumed` bytes have been handed out */
    size_t consumed;
};

static sw_status attach(sw_stream *stream, int fd)
{
    struct stat info;
    if (fstat(fd, &info) != 0) return SW_FAIL_ERRNO(SW_ERR_INPUT, "cannot read %s", stream->name);
    if (S_ISDIR(info.st_mode))
        return SW_FAIL(SW_ERR_INPUT, "%s is a folder; name the files in it", stream->name);
    stream->stored_size = S_ISREG(info.st_mode) ? info.st_size : 0;
    stream->file = gzdopen(fd, "rb");
    if (!stream->file) return SW_FAIL(SW_ERR_MEMORY, "out of memory to read %s", stream->name);
    gzbuffer(stream->file, CHUNK_BYTES / 4);
    return SW_OK;
}

sw_status sw_stream_open(const char *path, const sw_observer *observer, sw_stream **out)
{
    *out = NULL;
    bool is_stdin = strcmp(path, "-") == 0;
    sw_stream opened = {.name = is_stdin ? "standard input" : path, .observer = observer};
    int fd = is_stdin ? fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 0) : open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0) return SW_FAIL_ERRNO(SW_ERR_INPUT, "cannot open %s", opened.name);
    sw_stream *stream = sw_calloc(1, sizeof *stream);
    sw_status status = stream ? attach(&opened, fd) : SW_ERR_MEMORY;
    if (status != SW_OK) {
        close(fd);
        sw_free(stream);
        return status;
    }
    *stream = opened;
    *out = stream;
    return SW_OK;
}

void sw_stream_close(sw_stream *stream)
{
    if (!stream) return;
    gzclose(stream->file);
    sw_buffer_free(&stream->pending);
    sw_free(stream);
}

const char *sw_stream_name(const sw_stream *stream)
{
    return stream->name;
}

static sw_status append_chunk(sw_stream *stream, sw_buffer *out)
{
    size_t start = out->size;
    SW_TRY(sw_buffer_resize(out, start + CHUNK_BYTES));
    int count = gzread(stream->file, out->data + start, CHUNK_BYTES), error;
    gzerror(stream->file, &error);
    if (error == Z_ERRNO) return SW_FAIL_ERRNO(SW_ERR_INPUT, "cannot read");
    if (error == Z_MEM_ERROR) return SW_FAIL(SW_ERR_MEMORY, "out of memory to unpack gzip data");
    if (error != Z_OK || count < 0)
        return SW_FAIL(SW_ERR_INPUT, "the gzip data is %s",
                       error == Z_BUF_ERROR ? "cut off" : "damaged");
    stream->ended = count < CHUNK_BYTES;
    int64_t total = stream->stored_size;
    if (total > 0)
        sw_observer_progress(stream->observer, stream->name,
                             stream->ended ? total : sw_min(gzoffset(stream->file), total - 1),
                             total);
    return sw_buffer_resize(out, start + (size_t)count);
}

static bool looks_like_utf16(const char *bytes, size_t size)
{
    if (size < 2) return false;
    if (memcmp(bytes, "\xFF\xFE", 2) == 0 || memcmp(bytes, "\xFE\xFF", 2) == 0) return true;
    return size >= 4 && !bytes[0] == !bytes[2] && !bytes[1] == !bytes[3] && !bytes[0] != !bytes[1];
}

static sw_status start_lines(sw_stream *stream)
{
    SW_TRY(append_chunk(stream, &stream->pending));
    const char *bytes = stream->pending.data;
    size_t size = stream->pending.size;
    if (looks_like_utf16(bytes, size))
        return SW_FAIL(SW_ERR_INPUT, "the text is UTF-16; save it as UTF-8");
    /* A lone CR ends lines only in a file that uses nothing else. */
    stream->line_end = memchr(bytes, '\r', size) && !memchr(bytes, '\n', size) ? '\r' : '\n';
    return SW_OK;
}

/* Reads on until `pending` holds a whole line, which then has `*size` bytes. */
static sw_status find_line(sw_stream *stream, size_t *size)
{
    sw_buffer *pending = &stream->pending;
    for (size_t searched = 0;; searched = *size) {
        const char *start = pending->data + stream->consumed;
        size_t available = pending->size - stream->consumed;
        const char *end = memchr(start + searched, stream->line_end, available - searched);
        *size = end ? (size_t)(end - start) : available;
        if (*size > SW_MAX_LINE_BYTES)
            return SW_FAIL(SW_ERR_INPUT, "the line is longer than the limit of %d MiB",
                           SW_MAX_LINE_BYTES >> 20);
        if (end || stream->ended) return SW_OK;
        if (stream->consumed > 0) memmove(pending->data, start, available);
        pending->size = available;
        stream->consumed = 0;
        SW_TRY(append_chunk(stream, pending));
    }
}

sw_status sw_stream_next_line(sw_stream *stream, const char **line, size_t *size)
{
    *line = NULL;
    if (!stream->line_end) SW_TRY(start_lines(stream));
    SW_TRY(find_line(stream, size));
    size_t available = stream->pending.size - stream->consumed;
    if (available == 0) return SW_OK;
    *line = stream->pending.data + stream->consumed;
    stream->consumed += *size < available ? *size + 1 : available;
    if (*size > 0 && (*line)[*size - 1] == '\r') --*size;
    /* On any line, because files that were joined keep their marks. */
    if (*size >= 3 && memcmp(*line, "\xEF\xBB\xBF", 3) == 0) {
        *line += 3;
        *size -= 3;
    }
    return SW_OK;
}

sw_status sw_stream_read_all(const char *path, const sw_observer *observer, size_t limit_bytes,
                             sw_buffer *out)
{
    sw_stream *stream;
    SW_TRY(sw_stream_open(path, observer, &stream));
    sw_status status = SW_OK;
    while (status == SW_OK && !stream->ended) {
        status = append_chunk(stream, out);
        if (status == SW_OK && out->size > limit_bytes)
            status = SW_FAIL(SW_ERR_INPUT, "larger than the limit of %zu bytes", limit_bytes);
    }
    if (status != SW_OK) sw_error_prefix("%s", stream->name);
    sw_stream_close(stream);
    return status;
}
