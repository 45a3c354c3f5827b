#include "data/stream.h"

#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>
#include <zlib.h>

#include "base/memory.h"
#include "base/numbers.h"
#include "data/file_list.h"

#ifdef FUZZING_BUILD_MODE_UNSAFE_FOR_PRODUCTION
#define CHUNK_BYTES 64 /* so that short inputs cross the chunks' edges */
#else
#define CHUNK_BYTES (256 << 10)
#endif

struct sw_input_stream {
    const char *name;
    const sw_observer *observer;
    gzFile file;
    int64_t stored_size; /* 0 for a pipe */
};

static sw_status attach(sw_input_stream *stream, int fd)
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

sw_status sw_stream_open(const char *path, const sw_observer *observer, sw_input_stream **out)
{
    *out = NULL;
    bool is_stdin = strcmp(path, "-") == 0;
    sw_input_stream opened = {.name = sw_data_file_name(path), .observer = observer};
    int fd = is_stdin ? fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 0) : open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0) return SW_FAIL_ERRNO(SW_ERR_INPUT, "cannot open %s", opened.name);
    sw_input_stream *stream = sw_calloc(1, sizeof *stream);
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

void sw_stream_close(sw_input_stream *stream)
{
    if (!stream) return;
    gzclose(stream->file);
    sw_free(stream);
}

sw_status sw_stream_read(sw_input_stream *stream, sw_buffer *out, bool *ended)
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
    *ended = count < CHUNK_BYTES;
    int64_t total = stream->stored_size;
    if (total > 0)
        sw_observer_progress(stream->observer, stream->name,
                             *ended ? total : sw_min(gzoffset(stream->file), total - 1), total);
    return sw_buffer_resize(out, start + (size_t)count);
}

sw_status sw_stream_read_all(const char *path, const sw_observer *observer, size_t limit_bytes,
                             sw_buffer *out)
{
    sw_input_stream *stream;
    SW_TRY(sw_stream_open(path, observer, &stream));
    sw_status status = SW_OK;
    for (bool ended = false; status == SW_OK && !ended;) {
        status = sw_stream_read(stream, out, &ended);
        if (status == SW_OK && out->size > limit_bytes)
            status = SW_FAIL(SW_ERR_INPUT, "larger than the limit of %zu bytes", limit_bytes);
    }
    if (status != SW_OK) sw_error_prefix("%s", stream->name);
    sw_stream_close(stream);
    return status;
}
