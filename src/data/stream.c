#include "data/stream.h"

#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/memory.h"
#include "base/numbers.h"
#include "data/file_list.h"
#include "data/unpack.h"

#ifdef FUZZING_BUILD_MODE_UNSAFE_FOR_PRODUCTION
#define CHUNK_BYTES 64 /* so that short inputs cross the chunks' edges */
#else
#define CHUNK_BYTES (256 << 10)
#endif
#define START_BYTES (256 << 10)

struct sw_input_stream {
    const char *name;
    const sw_observer *observer;
    int fd;
    int64_t stored_size; /* 0 for a pipe */
    int64_t read_size;
    sw_unpacker *unpacker; /* NULL unless it is packed */
    sw_buffer stored;
    sw_byte_range unused; /* the end of `stored` */
    sw_buffer start;
    size_t start_used;
    bool has_started, is_drained, has_ended;
};

static sw_status attach(sw_input_stream *stream, int fd)
{
    struct stat info;
    if (fstat(fd, &info) != 0) return SW_FAIL_ERRNO(SW_ERR_INPUT, "cannot read %s", stream->name);
    if (S_ISDIR(info.st_mode))
        return SW_FAIL(SW_ERR_INPUT, "%s is a folder; name the files in it", stream->name);
    stream->stored_size = S_ISREG(info.st_mode) ? info.st_size : 0;
    stream->fd = fd;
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
    close(stream->fd);
    sw_unpacker_destroy(stream->unpacker);
    sw_buffer_free(&stream->stored);
    sw_buffer_free(&stream->start);
    sw_free(stream);
}

/* Fills `room`, unless the file ends first. */
static sw_status read_stored(sw_input_stream *stream, sw_byte_range *room)
{
    while (room->size > 0 && !stream->is_drained) {
        ssize_t count = read(stream->fd, room->at, room->size);
        if (count < 0 && errno == EINTR) continue;
        if (count < 0) return SW_FAIL_ERRNO(SW_ERR_INPUT, "cannot read");
        *room = (sw_byte_range){room->at + count, room->size - (size_t)count};
        stream->read_size += count;
        stream->is_drained = count == 0;
    }
    return SW_OK;
}

static sw_status refill(sw_input_stream *stream)
{
    SW_TRY(sw_buffer_resize(&stream->stored, CHUNK_BYTES / 4));
    sw_byte_range whole = {(uint8_t *)stream->stored.data, stream->stored.size}, room = whole;
    SW_TRY(read_stored(stream, &room));
    stream->unused = (sw_byte_range){whole.at, whole.size - room.size};
    return SW_OK;
}

/* Appends `size` bytes, or what is left. */
static sw_status append(sw_input_stream *stream, sw_buffer *out, size_t size)
{
    SW_TRY(sw_buffer_resize(out, out->size + size));
    sw_byte_range room = {(uint8_t *)out->data + out->size - size, size};
    if (!stream->unpacker) {
        SW_TRY(read_stored(stream, &room));
        stream->has_ended = stream->is_drained;
    }
    while (room.size > 0 && !stream->has_ended) {
        if (stream->unused.size == 0) SW_TRY(refill(stream));
        SW_TRY(sw_unpacker_run(stream->unpacker, &stream->unused, &room, &stream->has_ended));
        if (sw_unpacker_has_surplus(stream->unpacker))
            sw_observer_noticef(stream->observer,
                                "warning: %s: left out the bytes that follow its gzip data",
                                stream->name);
    }
    return sw_buffer_resize(out, out->size - room.size);
}

sw_status sw_stream_peek(sw_input_stream *stream, const sw_buffer **start)
{
    *start = &stream->start;
    if (stream->has_started) return SW_OK;
    stream->has_started = true;
    SW_TRY(refill(stream));
    SW_TRY(sw_unpacker_create(stream->unused, &stream->unpacker));
    if (!stream->unpacker)
        SW_TRY(sw_buffer_append(&stream->start, stream->unused.at, stream->unused.size));
    return append(stream, &stream->start, START_BYTES - stream->start.size);
}

bool sw_stream_is_plain_file(const sw_input_stream *stream)
{
    return !stream->unpacker && stream->stored_size > 0;
}

sw_status sw_stream_read(sw_input_stream *stream, sw_buffer *out, bool *ended)
{
    const sw_buffer *start;
    SW_TRY(sw_stream_peek(stream, &start));
    size_t held = (size_t)sw_min((int64_t)(start->size - stream->start_used), CHUNK_BYTES);
    SW_TRY(sw_buffer_append(out, start->data + stream->start_used, held));
    stream->start_used += held;
    SW_TRY(append(stream, out, CHUNK_BYTES - held));
    *ended = stream->has_ended && stream->start_used == start->size;
    int64_t total = stream->stored_size;
    if (total > 0)
        sw_observer_progress(stream->observer, stream->name,
                             *ended ? total : sw_min(stream->read_size, total - 1), total);
    return SW_OK;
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
