#include "data/readers/row.h"

#include <string.h>

#include "base/memory.h"
#include "data/readers/text_file.h"
#include "data/records.h"
#include "data/utf8.h"

typedef struct parser {
    sw_dialect dialect;
    const char *text;
    size_t size, at;
    bool is_last;
    sw_buffer *out;
} parser;

static bool ends_field(const parser *in, size_t at)
{
    char next = in->text[at];
    return at == in->size || next == in->dialect.delimiter || next == '\n' || next == '\r';
}

static size_t skip_spaces(const parser *in, size_t at)
{
    return in->dialect.delimiter == ' ' ? at : at + strspn(in->text + at, " ");
}

/* The quote that closes the one at `open`, or the end of the text. */
static size_t find_closing_quote(const parser *in, size_t open)
{
    for (size_t at = open + 1;; at += 2) {
        const char *quote = memchr(in->text + at, '"', in->size - at);
        if (!quote) return in->size;
        at = (size_t)(quote - in->text);
        if (quote[1] != '"') return at;
    }
}

static sw_status append_unquoted(sw_buffer *out, const char *text, size_t size)
{
    size_t used = out->size;
    SW_TRY(sw_buffer_resize(out, used + size));
    for (size_t at = 0; at < size; at++) {
        at += text[at] == '"' || (text[at] == '\r' && text[at + 1] == '\n');
        out->data[used++] = text[at];
    }
    return sw_buffer_resize(out, used);
}

/* Leaves `at` on what ends the field. */
static sw_status read_field(parser *in)
{
    const char *text = in->text;
    size_t open = skip_spaces(in, in->at);
    if (in->dialect.skips_spaces) in->at = open;
    if (in->dialect.has_quotes && text[open] == '"') {
        size_t close = find_closing_quote(in, open);
        if (close == in->size && !in->is_last) {
            in->at = in->size;
            return SW_OK;
        }
        if (close < in->size && ends_field(in, skip_spaces(in, close + 1))) {
            in->at = skip_spaces(in, close + 1);
            return append_unquoted(in->out, text + open + 1, close - open - 1);
        }
        /* A text may itself start with a quotation. */
        bool spans_lines = memchr(text + open, '\n', close - open) != NULL;
        if (open == in->at && (close == in->size || (spans_lines && !in->dialect.has_stray_quotes)))
            return SW_FAIL(SW_ERR_INPUT, "a quoted field is not closed%s",
                           in->dialect.delimiter == '\t'
                               ? "; if the file uses no quoting, give --data-format raw-tsv"
                               : "");
    }
    size_t begin = in->at;
    while (!ends_field(in, in->at)) in->at++;
    return sw_buffer_append(in->out, text + begin, in->at - begin);
}

static sw_status index_fields(sw_row *row)
{
    SW_TRY(sw_reserve(&row->fields, &row->field_capacity, row->count, sizeof *row->fields));
    const char *field = row->text.data;
    for (size_t i = 0; i < row->count; field += row->sizes[i++] + 1) {
        row->fields[i] = field;
        if (sw_utf8_skip_spaces(field, row->sizes[i], 0) == row->sizes[i]) continue;
        row->filled_count++;
        row->width = i + 1;
    }
    return SW_OK;
}

sw_status sw_row_parse(sw_row *row, sw_dialect dialect, const char *text, size_t size, bool is_last,
                       size_t *used)
{
    parser in = {dialect, text, size, sw_mark_size(text, size), is_last, &row->text};
    *used = row->text.size = row->count = row->filled_count = row->width = 0;
    for (;; in.at++) {
        if (row->count == SW_MAX_COLUMNS)
            return SW_FAIL(SW_ERR_INPUT, "the row has more than the limit of %d fields",
                           SW_MAX_COLUMNS);
        size_t start = row->text.size;
        SW_TRY(sw_reserve(&row->sizes, &row->size_capacity, row->count + 1, sizeof *row->sizes));
        SW_TRY(read_field(&in));
        row->sizes[row->count++] = row->text.size - start;
        SW_TRY(sw_buffer_append(&row->text, "", 1));
        if (in.at == size || text[in.at] == '\n' || text[in.at] == '\r') break;
    }
    size_t end = in.at + (text[in.at] == '\r');
    if (end == size && !is_last) return SW_OK;
    SW_TRY(sw_check_record_text(text, in.at));
    *used = end + (text[end] == '\n');
    return index_fields(row);
}

void sw_row_free(sw_row *row)
{
    sw_buffer_free(&row->text);
    sw_free(row->fields);
    sw_free(row->sizes);
}
