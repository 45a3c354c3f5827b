/* The bytes or lines of a data file, unpacked if it is gzipped. */
#ifndef SW_DATA_STREAM_H
#define SW_DATA_STREAM_H

#include "base/buffer.h"
#include "base/observer.h"

typedef struct sw_stream sw_stream;

/* "-" is standard input. Borrows both arguments. Release `*out` with sw_stream_close(); it is NULL
 * on failure. */
sw_status sw_stream_open(const char *path, const sw_observer *observer, sw_stream **out);
/* Accepts NULL. */
void sw_stream_close(sw_stream *stream);

/* What messages call it. */
const char *sw_stream_name(const sw_stream *stream);

/* The next line without its ending or a byte-order mark, or NULL at the end. It lasts until the
 * next call. The message of a failure leaves naming the file and line to the caller. */
sw_status sw_stream_next_line(sw_stream *stream, const char **line, size_t *size);

/* Appends a whole file to `out`. */
sw_status sw_stream_read_all(const char *path, const sw_observer *observer, size_t limit_bytes,
                             sw_buffer *out);

#endif
