#include "data/readers/text_file.h"

#include <string.h>

#include "base/numbers.h"
#include "data/readers/binary.h"
#include "data/records.h"
#include "data/utf8.h"

#define SIGNATURE(bytes) (bytes), sizeof(bytes) - 1

typedef struct signature {
    const char *bytes;
    size_t size;
    const char *name;
} signature;

static const signature marks[] = {{SIGNATURE("\xEF\xBB\xBF"), "UTF-8"},
                                  {SIGNATURE("\xFF\xFE\0\0"), "UTF-32LE"},
                                  {SIGNATURE("\0\0\xFE\xFF"), "UTF-32BE"},
                                  {SIGNATURE("\xFF\xFE"), "UTF-16LE"},
                                  {SIGNATURE("\xFE\xFF"), "UTF-16BE"}};

static const char *marked_encoding(const sw_buffer *start)
{
    for (size_t i = 0; i < SW_COUNT_OF(marks); i++)
        if (start->size >= marks[i].size && memcmp(start->data, marks[i].bytes, marks[i].size) == 0)
            return marks[i].name;
    return NULL;
}

/* UTF-16 without a mark shows by zero bytes that keep to one side of its units. */
static const char *guess_utf16(const sw_buffer *start, bool *is_unsure)
{
    size_t zeros[2] = {0}, unit_count = start->size / 2;
    for (size_t i = 0; i < start->size; i++) zeros[i % 2] += start->data[i] == '\0';
    bool is_little = zeros[1] > zeros[0];
    size_t most = zeros[is_little], fewest = zeros[!is_little];
    if (start->size % 2 != 0 || most < 2 || 4 * fewest > most || 32 * most < unit_count)
        return NULL;
    *is_unsure = 2 * most < unit_count;
    return is_little ? "UTF-16LE" : "UTF-16BE";
}

static sw_status open_converter(sw_text_file *file, const char *encoding)
{
    if (!encoding || strcasecmp(encoding, "UTF-8") == 0 || strcasecmp(encoding, "utf-8-sig") == 0)
        return SW_OK;
    if (strcasecmp(encoding, "latin-1") == 0) encoding = "latin1"; /* Python's spellings */
    if (strcasecmp(encoding, "utf-16-le") == 0) encoding = "UTF-16LE";
    if (strcasecmp(encoding, "utf-16-be") == 0) encoding = "UTF-16BE";
    /* After a slash, iconv takes options that drop or replace what it can't convert. */
    bool is_name = *encoding && !strchr(encoding, '/');
    if (is_name) file->converter = iconv_open("UTF-8", encoding);
    if (!is_name || (intptr_t)file->converter == -1)
        return SW_FAIL(SW_ERR_INPUT, "--encoding %s is not known; `iconv -l` lists the names",
                       encoding);
    file->encoding = encoding;
    return SW_OK;
}

/* Moves what `raw` holds to `converted`, but for a character that is not yet whole. */
static sw_status convert(sw_text_file *file, bool is_last)
{
    sw_buffer *raw = &file->raw, *converted = &file->converted;
    char *in = raw->data;
    size_t in_size = raw->size;
    if (!file->encoding) {
        raw->size = 0;
        return sw_buffer_append(converted, in, in_size);
    }
    for (int error = E2BIG; error == E2BIG;) {
        size_t used = converted->size, room = 2 * in_size + 64;
        SW_TRY(sw_buffer_resize(converted, used + room));
        char *out = converted->data + used;
        error = iconv(file->converter, &in, &in_size, &out, &room) == (size_t)-1 ? errno : 0;
        if (error == 0 && is_last) iconv(file->converter, NULL, NULL, &out, &room);
        file->is_undecodable = error == EILSEQ || (error == EINVAL && is_last);
        SW_TRY(sw_buffer_resize(converted, (size_t)(out - converted->data)));
    }
    memmove(raw->data, in, in_size);
    raw->size = in_size;
    return SW_OK;
}

/* The window is all of `converted` afterwards. */
static sw_status take_raw(sw_text_file *file, bool is_last, bool is_first)
{
    sw_buffer *converted = &file->converted;
    size_t start = converted->size;
    SW_TRY(convert(file, is_last));
    file->text = converted->data;
    file->size = converted->size;
    file->ended = is_last && !file->is_undecodable;
    /* A lone CR ends lines only in a file that uses nothing else. */
    if (is_first)
        file->has_cr_line_ends = file->size > 0 &&
                                 memchr(file->text, '\r', file->size - !is_last) &&
                                 !memchr(file->text, '\n', file->size);
    for (size_t i = start; file->has_cr_line_ends && i < converted->size; i++)
        if (converted->data[i] == '\r') converted->data[i] = '\n';
    return SW_OK;
}

/* Whether the first window is text as it stands. The window may end within a character. */
static bool is_plain_utf8(const sw_text_file *file)
{
    size_t size = file->ended || file->size < 4 ? file->size : file->size - 1;
    while (!file->ended && size > 0 && sw_utf8_is_continuation(file->text[size])) size--;
    return !file->encoding && sw_utf8_check(file->text, size) == SW_OK;
}

/* Nearly any bytes decode in some encoding, so that they do is no proof of text. */
static sw_status check_is_text(const sw_text_file *file, const char *path, bool is_encoding_given)
{
    bool is_plain = is_plain_utf8(file),
         has_controls = sw_has_many_controls(file->text, file->size);
    if (is_plain && is_encoding_given) return SW_OK;
    const sw_binary_kind *named = sw_binary_by_name(path);
    if (named && (!is_plain || has_controls)) return sw_refuse_binary(named);
    if (is_plain ? sw_has_many_zeros(file->text, file->size) : has_controls)
        return sw_refuse_binary(&sw_binary_unknown);
    return SW_OK;
}

sw_status sw_text_file_start(sw_text_file *file, sw_input_stream *stream, const char *path,
                             const char *encoding)
{
    bool is_last, is_unsure = false;
    *file = (sw_text_file){.stream = stream, .line = 1};
    SW_TRY(sw_stream_read(stream, &file->raw, &is_last));
    const char *marked = marked_encoding(&file->raw);
    const sw_binary_kind *kind = marked ? NULL : sw_binary_by_signature(&file->raw);
    if (kind) return sw_refuse_binary(kind);
    SW_TRY(open_converter(file, marked     ? marked
                                : encoding ? encoding
                                           : guess_utf16(&file->raw, &is_unsure)));
    SW_TRY(take_raw(file, is_last, true));
    if (!marked) SW_TRY(check_is_text(file, path, encoding != NULL));
    if (is_unsure)
        return SW_FAIL(SW_ERR_INPUT,
                       "the text has many zero bytes, and may be UTF-16; give --encoding %s, or "
                       "--encoding UTF-8",
                       file->encoding);
    sw_text_file_advance(file, sw_mark_size(file->text, file->size));
    return SW_OK;
}

void sw_text_file_close(sw_text_file *file)
{
    if (file->encoding) iconv_close(file->converter);
    sw_buffer_free(&file->raw);
    sw_buffer_free(&file->converted);
}

static sw_status refuse_size(void)
{
    return SW_FAIL(SW_ERR_INPUT,
                   "the record that starts here does not end within the limit of %d MiB",
                   SW_MAX_RECORD_BYTES >> 20);
}

sw_status sw_text_file_widen(sw_text_file *file)
{
    const size_t limit = SW_MAX_RECORD_BYTES + sizeof "\r\n";
    if (file->is_undecodable)
        return SW_FAIL(SW_ERR_INPUT, "the text is not valid %s; see --encoding", file->encoding);
    if (file->size >= limit) return refuse_size();
    size_t wanted = (size_t)sw_min(2 * (int64_t)file->size + 1, (int64_t)limit);
    memmove(file->converted.data, file->text, file->size);
    file->converted.size = file->size;
    do {
        bool is_last;
        SW_TRY(sw_stream_read(file->stream, &file->raw, &is_last));
        SW_TRY(take_raw(file, is_last, false));
    } while (file->size < wanted && !file->ended && !file->is_undecodable);
    return SW_OK;
}

void sw_text_file_advance(sw_text_file *file, size_t size)
{
    const char *end = file->text + size;
    for (const char *at = file->text; (at = memchr(at, '\n', (size_t)(end - at))); at++)
        file->line++;
    file->text = end;
    file->size -= size;
}

size_t sw_mark_size(const char *text, size_t size)
{
    return size >= marks[0].size && memcmp(text, marks[0].bytes, marks[0].size) == 0 ? marks[0].size
                                                                                     : 0;
}

sw_status sw_check_record_text(const char *text, size_t size)
{
    if (size > SW_MAX_RECORD_BYTES) return refuse_size();
    if (sw_utf8_check(text, size) == SW_OK) return SW_OK;
    return SW_FAIL(SW_ERR_INPUT,
                   "%s; if the file has another encoding, name it, as in --encoding windows-1252",
                   sw_last_error());
}
