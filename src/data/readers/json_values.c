/* Finds where JSON values end, one after another or in an array, whatever the line breaks. */
#include "data/readers/readers.h"

#include <string.h>

#define BLANKS " \t\r\n"
#define UNFINISHED 0

/* The position after the string's closing quote. One that runs off its line is broken, and ends
 * there for the parser to refuse. */
static size_t skip_string(const char *text, size_t size, size_t at, bool *is_broken)
{
    for (at++; at < size; at += text[at] == '\\' ? 2 : 1) {
        at += strcspn(text + at, "\"\\\n");
        *is_broken = text[at] == '\n';
        if (text[at] == '"' || *is_broken) return at + 1;
    }
    return UNFINISHED;
}

/* Measures the object or string that starts the window. */
static sw_status measure_value(const sw_text_file *file, size_t *size)
{
    const char *text = file->text;
    char previous = ':';
    *size = UNFINISHED;
    for (size_t at = 0, depth = 0; at < file->size;) {
        char next = text[at];
        /* The next record has begun, so this one was cut off. */
        bool is_broken = next == '{' && previous != ':' && previous != ',' && previous != '[';
        at = next == '"' ? skip_string(text, file->size, at, &is_broken) : at + 1;
        if (at == UNFINISHED) break;
        if ((next == '{' || next == '[') && ++depth > SW_MAX_JSON_DEPTH)
            return SW_FAIL(SW_ERR_INPUT, "the JSON is nested deeper than the limit of %d",
                           SW_MAX_JSON_DEPTH);
        if (next == '}' || next == ']') depth--;
        if (next > ' ') previous = next;
        if (depth == 0 || is_broken) {
            *size = at;
            break;
        }
    }
    return SW_OK;
}

static sw_status read_value(sw_reading *reading)
{
    sw_text_file *file = &reading->file;
    size_t size;
    SW_TRY(measure_value(file, &size));
    if (size == UNFINISHED && !file->ended) return sw_text_file_widen(file);
    if (size == UNFINISHED) size = file->size;
    SW_TRY(sw_reading_emit(reading, (sw_record){.text = file->text, .text_size = size}, true));
    sw_text_file_advance(file, size);
    return SW_OK;
}

static sw_status refuse_value(const sw_text_file *file)
{
    int shown = 0;
    while (shown < 20 && file->text[shown] >= ' ' && file->text[shown] <= '~') shown++;
    return SW_FAIL(SW_ERR_INPUT,
                   "expected a JSON object, and found '%.*s'; if the file is not JSON, give "
                   "--data-format",
                   shown, file->text);
}

sw_status sw_read_json(sw_reading *reading)
{
    sw_text_file *file = &reading->file;
    bool is_in_array = false;
    for (;;) {
        sw_text_file_advance(file, strspn(file->text, BLANKS ","));
        char next = file->text[0];
        if (next == '{' || next == '"') {
            SW_TRY(read_value(reading));
        } else if (next == (is_in_array ? ']' : '[')) {
            is_in_array = !is_in_array;
            sw_text_file_advance(file, 1);
        } else if (sw_mark_size(file->text, file->size)) {
            sw_text_file_advance(file, sw_mark_size(file->text, file->size));
        } else if (file->size < sizeof "\xEF\xBB\xBF" && !file->ended) {
            SW_TRY(sw_text_file_widen(file));
        } else if (file->size > 0) {
            return refuse_value(file);
        } else {
            break;
        }
    }
    return is_in_array ? SW_FAIL(SW_ERR_INPUT, "the file is cut off: its array has no end") : SW_OK;
}
