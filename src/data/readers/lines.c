/* Plain text: a record is a line that isn't blank. */
#include "data/readers/readers.h"

#include <string.h>

#include "data/utf8.h"

sw_status sw_read_lines(sw_reading *reading)
{
    sw_text_file *file = &reading->file;
    while (file->size > 0 || !file->ended) {
        const char *end = memchr(file->text, '\n', file->size);
        if (!end && !file->ended) {
            SW_TRY(sw_text_file_widen(file));
            continue;
        }
        size_t whole = end ? (size_t)(end - file->text) : file->size;
        const char *line = file->text + sw_mark_size(file->text, whole);
        size_t size = whole - (size_t)(line - file->text);
        while (size > 0 && line[size - 1] == '\r') size--;
        SW_TRY(sw_check_record_text(line, size));
        if (sw_utf8_skip_spaces(line, size, 0) < size)
            SW_TRY(sw_reading_emit(reading, (sw_record){.text = line, .text_size = size}, false));
        sw_text_file_advance(file, whole + (end != NULL));
    }
    return SW_OK;
}
