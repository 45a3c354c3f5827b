/* A window that slides over a file's text, converted to UTF-8 if it is in another encoding. */
#ifndef SW_DATA_READERS_TEXT_FILE_H
#define SW_DATA_READERS_TEXT_FILE_H

#include <iconv.h>

#include "data/stream.h"

typedef struct sw_text_file {
    const char *text; /* the window: not checked, and followed by a zero byte */
    size_t size;
    bool ended;   /* the window reaches the end of the file */
    int64_t line; /* on which the window starts, from 1 */

    sw_input_stream *stream;
    const char *encoding; /* NULL for UTF-8, which needs no converter */
    iconv_t converter;
    sw_buffer raw, converted;
    bool is_undecodable; /* the converter stopped where the window ends */
    bool has_cr_line_ends;
} sw_text_file;

/* Borrows the stream. `encoding`, which may be NULL, counts unless there is a byte-order mark. What
 * isn't text is refused. Close `file` whatever the outcome. Messages leave out the file's name. */
sw_status sw_text_file_start(sw_text_file *file, sw_input_stream *stream, const char *path,
                             const char *encoding);
void sw_text_file_close(sw_text_file *file);

/* For a record that the window doesn't hold whole. It at least doubles, so that scanning it again
 * from its start stays linear. Fails past SW_MAX_RECORD_BYTES. */
sw_status sw_text_file_widen(sw_text_file *file);
void sw_text_file_advance(sw_text_file *file, size_t size);

/* The size of a byte-order mark at `text`, or 0. Files that were joined have them on any line. */
size_t sw_mark_size(const char *text, size_t size);

/* Checks a record's size and that it is UTF-8. */
sw_status sw_check_record_text(const char *text, size_t size);

#endif
