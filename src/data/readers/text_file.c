#include "data/readers/text_file.h"

#include <string.h>

#include "base/numbers.h"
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

static const signature binaries[] = {{SIGNATURE("PK\3\4"), "a zip archive or an Office document"},
                                     {SIGNATURE("\xD0\xCF\x11\xE0"), "an Office document"},
                                     {SIGNATURE("PAR1\x15"), "Parquet"},
                                     {SIGNATURE("ARROW1\0"), "Arrow"},
                                     {SIGNATURE("\xFF\xFF\xFF\xFF"), "Arrow"},
                                     {SIGNATURE("%PDF-"), "a PDF"},
                                     {SIGNATURE("\x28\xB5\x2F\xFD"), "packed with zstd"},
                                     {SIGNATURE("\xFD\x37zXZ"), "packed with xz"},
                                     {SIGNATURE("BZh91AY&SY"), "packed with bzip2"},
                                     {SIGNATURE("\0\0\x08"), "an IDX array"},
                                     {SIGNATURE("version https://git-lfs"), "a Git LFS pointer"}};

static const char *recognise(const sw_buffer *start, const signature *signatures, size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (start->size >= signatures[i].size &&
            memcmp(start->data, signatures[i].bytes, signatures[i].size) == 0)
            return signatures[i].name;
    return NULL;
}

static sw_status refuse_binary(const sw_buffer *start)
{
    const size_t tar_mark_at = 257;
    const char *kind = recognise(start, binaries, SW_COUNT_OF(binaries));
    if (start->size > tar_mark_at + 8 && memcmp(start->data + tar_mark_at - 1, "\0ustar", 6) == 0)
        kind = "a tar archive";
    if (!kind) return SW_OK;
    return SW_FAIL(SW_ERR_INPUT,
                   "the file is %s; give text, JSON Lines, CSV or TSV, plain or gzipped", kind);
}

/* UTF-16 without a mark shows by zero bytes that keep to one side of its units. */
static sw_status guess_utf16(const sw_buffer *start, const char **encoding)
{
    size_t zeros[2] = {0}, unit_count = start->size / 2;
    for (size_t i = 0; i < start->size; i++) zeros[i % 2] += start->data[i] == '\0';
    bool is_little = zeros[1] > zeros[0];
    size_t most = zeros[is_little], fewest = zeros[!is_little];
    const char *guess = is_little ? "UTF-16LE" : "UTF-16BE";
    if (start->size % 2 != 0 || most < 2 || 4 * fewest > most) return SW_OK;
    if (2 * most >= unit_count)
        *encoding = guess;
    else if (32 * most >= unit_count)
        return SW_FAIL(SW_ERR_INPUT,
                       "the text has many zero bytes, and may be UTF-16; give --encoding %s, or "
                       "--encoding UTF-8",
                       guess);
    return SW_OK;
}

static sw_status choose_encoding(sw_text_file *file, const char *given)
{
    const char *encoding = recognise(&file->raw, marks, SW_COUNT_OF(marks));
    if (!encoding) encoding = given;
    if (!encoding) SW_TRY(refuse_binary(&file->raw));
    if (!encoding) SW_TRY(guess_utf16(&file->raw, &encoding));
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

sw_status sw_text_file_start(sw_text_file *file, sw_stream *stream, const char *encoding)
{
    bool is_last;
    *file = (sw_text_file){.stream = stream, .line = 1};
    SW_TRY(sw_stream_read(stream, &file->raw, &is_last));
    SW_TRY(choose_encoding(file, encoding));
    SW_TRY(take_raw(file, is_last, true));
    sw_text_file_advance(file, sw_mark_size(file->text, file->size));
    return SW_OK;
}

void sw_text_file_close(sw_text_file *file)
{
    if (file->encoding) iconv_close(file->converter);
    sw_stream_close(file->stream);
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
