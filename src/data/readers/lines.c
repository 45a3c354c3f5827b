/* Plain text: a record is a line that isn't blank, a run of such lines, or the whole file. */
#include "data/readers/readers.h"

#include <string.h>

#include "data/utf8.h"

typedef struct line {
    const char *text;
    size_t size;  /* without its end */
    size_t whole; /* with it, and with a byte-order mark; 0 at the end of the file */
    bool is_ended, is_blank;
} line;

/* The line that starts the window. */
static sw_status next_line(sw_text_file *file, line *out)
{
    const char *end;
    while (!(end = memchr(file->text, '\n', file->size)) && !file->ended)
        SW_TRY(sw_text_file_widen(file));
    size_t size = end ? (size_t)(end - file->text) : file->size;
    size_t mark = sw_mark_size(file->text, size);
    *out = (line){file->text + mark, size - mark, size + (end != NULL), end != NULL, false};
    while (out->size > 0 && out->text[out->size - 1] == '\r') out->size--;
    SW_TRY(sw_check_record_text(out->text, out->size));
    out->is_blank = sw_utf8_skip_spaces(out->text, out->size, 0) == out->size;
    return SW_OK;
}

static sw_status read_lines(sw_reading *reading)
{
    for (line next;; sw_text_file_advance(&reading->file, next.whole)) {
        SW_TRY(next_line(&reading->file, &next));
        if (next.whole == 0) return SW_OK;
        sw_record record = {.text = next.text, .text_size = next.size};
        if (!next.is_blank) SW_TRY(sw_reading_emit(reading, record, false));
    }
}

/* A file keeps its blank lines and its last line break, and a paragraph has neither. */
static sw_status read_passages(sw_reading *reading, bool is_whole_file, sw_buffer *passage)
{
    sw_text_file *file = &reading->file;
    int64_t first_line = 0; /* of the passage's text, once it has any */
    for (line next;; sw_text_file_advance(file, next.whole)) {
        SW_TRY(next_line(file, &next));
        if (is_whole_file || !next.is_blank) {
            if (!next.is_blank && first_line == 0) first_line = file->line;
            if (!is_whole_file && passage->size > 0) SW_TRY(sw_buffer_append_text(passage, "\n"));
            if (passage->size + next.size > SW_MAX_RECORD_BYTES)
                return SW_FAIL(SW_ERR_INPUT,
                               "the %s passes the limit of %d MiB for a record here; split it, or "
                               "see --records",
                               sw_record_unit_names[reading->source->record_unit],
                               SW_MAX_RECORD_BYTES >> 20);
            SW_TRY(sw_buffer_append(passage, next.text, next.size));
            if (is_whole_file && next.is_ended) SW_TRY(sw_buffer_append_text(passage, "\n"));
        }
        if (first_line > 0 && (is_whole_file ? next.whole == 0 : next.is_blank)) {
            sw_record record = {.text = passage->data, .text_size = passage->size};
            SW_TRY(sw_reading_emit_from(reading, first_line, record, false));
            passage->size = 0;
            first_line = 0;
        }
        if (next.whole == 0) return SW_OK;
    }
}

sw_status sw_read_text(sw_reading *reading)
{
    if (reading->source->record_unit == SW_UNIT_LINE) return read_lines(reading);
    sw_buffer passage = {0};
    sw_status status =
        read_passages(reading, reading->source->record_unit == SW_UNIT_FILE, &passage);
    sw_buffer_free(&passage);
    return status;
}
