#include "data/records.h"

#include <inttypes.h>
#include <strings.h>

#include "base/numbers.h"
#include "data/json_record.h"
#include "data/stream.h"
#include "data/utf8.h"

typedef enum file_format {
    FORMAT_UNKNOWN, /* the first record decides */
    FORMAT_TEXT,
    FORMAT_JSON_LINES,
    FORMAT_UNSUPPORTED
} file_format;

typedef struct reader {
    sw_stream *stream;
    file_format format;
    const char *text_column;
    sw_json_record_store store;
    int64_t line_number, record_count;
} reader;

static bool ends_with(const char *text, size_t size, const char *ending)
{
    size_t length = strlen(ending);
    return size >= length && strncasecmp(text + size - length, ending, length) == 0;
}

static file_format format_by_name(const char *path)
{
    static const struct {
        const char *extension;
        file_format format;
    } formats[] = {{".txt", FORMAT_TEXT},
                   {".jsonl", FORMAT_JSON_LINES},
                   {".ndjson", FORMAT_JSON_LINES},
                   {".json", FORMAT_JSON_LINES},
                   {".csv", FORMAT_UNSUPPORTED},
                   {".tsv", FORMAT_UNSUPPORTED},
                   {".parquet", FORMAT_UNSUPPORTED},
                   {".arrow", FORMAT_UNSUPPORTED}};
    size_t size = strlen(path);
    if (ends_with(path, size, ".gz")) size -= strlen(".gz");
    for (size_t i = 0; i < SW_COUNT_OF(formats); i++)
        if (ends_with(path, size, formats[i].extension)) return formats[i].format;
    return FORMAT_UNKNOWN;
}

static file_format format_by_content(const char *line, size_t size)
{
    size_t at = sw_utf8_skip_spaces(line, size, 0);
    if (line[at] != '{') return FORMAT_TEXT;
    at = sw_utf8_skip_spaces(line, size, at + 1);
    return at < size && line[at] == '"' ? FORMAT_JSON_LINES : FORMAT_TEXT;
}

static sw_status visit_lines(reader *from, sw_record_visitor visit, void *context)
{
    for (from->line_number = 1;; from->line_number++) {
        const char *line;
        size_t size;
        SW_TRY(sw_stream_next_line(from->stream, &line, &size));
        if (!line) return SW_OK;
        SW_TRY(sw_utf8_check(line, size));
        if (sw_utf8_skip_spaces(line, size, 0) == size) continue;

        if (from->format == FORMAT_UNKNOWN) from->format = format_by_content(line, size);
        sw_record record = {.text = line, .text_size = size};
        if (from->format == FORMAT_JSON_LINES)
            SW_TRY(sw_json_record_parse(&from->store, line, size, from->text_column, &record));
        SW_TRY(visit(context, &record));
        from->record_count++;
    }
}

static sw_status visit_file(const sw_data_source *source, const char *path, sw_record_visitor visit,
                            void *context)
{
    reader from = {.format = format_by_name(path), .text_column = source->text_column};
    if (from.format == FORMAT_UNSUPPORTED)
        return SW_FAIL(SW_ERR_INPUT, "%s: this format is not supported; use text or JSON Lines",
                       path);
    SW_TRY(sw_stream_open(path, &source->observer, &from.stream));
    const char *name = sw_stream_name(from.stream);
    sw_status status = visit_lines(&from, visit, context);
    if (status != SW_OK)
        sw_error_prefix("%s, line %" PRId64, name, from.line_number);
    else if (from.record_count == 0)
        status = SW_FAIL(SW_ERR_INPUT, "%s is empty: it has no records", name);
    sw_json_record_store_free(&from.store);
    sw_stream_close(from.stream);
    return status;
}

sw_status sw_records_visit(const sw_data_source *source, sw_record_visitor visit, void *context)
{
    for (size_t i = 0; i < source->path_count; i++)
        SW_TRY(visit_file(source, source->paths[i], visit, context));
    return SW_OK;
}
