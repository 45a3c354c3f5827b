/* The bytes of a data file, unpacked if it is packed with gzip, zstd or xz. */
#ifndef SW_DATA_STREAM_H
#define SW_DATA_STREAM_H

#include "base/buffer.h"
#include "base/observer.h"

typedef struct sw_input_stream sw_input_stream;

/* "-" is standard input. Borrows both arguments. Release `*out` with sw_stream_close(); it is NULL
 * on failure. */
sw_status sw_stream_open(const char *path, const sw_observer *observer, sw_input_stream **out);
/* Accepts NULL. */
void sw_stream_close(sw_input_stream *stream);

/* Appends the next 256 KiB, or what is left. A failure's message leaves out the file's name. */
sw_status sw_stream_read(sw_input_stream *stream, sw_buffer *out, bool *ended);

/* The first 256 KiB, which sw_stream_read() still gives. They last as long as the stream. */
sw_status sw_stream_peek(sw_input_stream *stream, const sw_buffer **start);
/* Whether it is neither packed nor a pipe. Known after the first peek or read. */
bool sw_stream_is_plain_file(const sw_input_stream *stream);

/* Appends a whole file to `out`. */
sw_status sw_stream_read_all(const char *path, const sw_observer *observer, size_t limit_bytes,
                             sw_buffer *out);

#endif
