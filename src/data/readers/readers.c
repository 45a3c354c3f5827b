#include "data/readers/readers.h"

#include <inttypes.h>
#include <string.h>

#include "base/numbers.h"

/* Shows the progress of all files as one. */
typedef struct overall {
    const sw_observer *observer;
    char name[256];
    int64_t done_bytes, total_bytes;
} overall;

static void add_progress(void *context, const char *name, int64_t done, int64_t total)
{
    const overall *all = context;
    (void)name, (void)total;
    if (all->total_bytes > 0)
        sw_observer_progress(all->observer, all->name,
                             sw_min(all->done_bytes + done, all->total_bytes), all->total_bytes);
}

sw_status sw_raw_record_blame(const sw_raw_record *raw, sw_status status)
{
    return SW_FAIL_WITHIN(status, "%s, line %" PRId64, raw->file, raw->line);
}

sw_status sw_reading_emit(sw_reading *reading, sw_record record, bool is_json)
{
    sw_raw_record raw = {record, is_json, reading->name, reading->file.line};
    sw_status status = reading->visit(reading->context, &raw);
    reading->record_count++;
    reading->has_visitor_failed = status != SW_OK;
    return status;
}

static sw_data_format format_by_content(const char *text)
{
    const char *spaces = " \t\r\n";
    text += strspn(text, spaces);
    if (*text == '[') text += 1 + strspn(text + 1, spaces);
    return *text == '{' && text[1 + strspn(text + 1, spaces)] == '"' ? SW_FORMAT_JSON
                                                                     : SW_FORMAT_TEXT;
}

static sw_status read_records(sw_reading *reading, const char *path)
{
    const sw_data_source *source = reading->source;
    sw_data_format format = (sw_data_format)source->format;
    if (!format) format = sw_format_by_name(path);
    if (!format && source->delimiter) format = SW_FORMAT_CSV;
    if (!format) format = format_by_content(reading->file.text);
    if (format == SW_FORMAT_TEXT) return sw_read_lines(reading);
    return format == SW_FORMAT_JSON ? sw_read_json(reading) : sw_read_table(reading, format);
}

static sw_status read_file(sw_reading *reading, const char *path, const sw_observer *progress)
{
    sw_stream *stream;
    SW_TRY(sw_stream_open(path, progress, &stream));
    sw_status status = sw_text_file_start(&reading->file, stream, reading->source->encoding);
    if (status != SW_OK)
        sw_error_prefix("%s", reading->name);
    else if ((status = read_records(reading, path)) != SW_OK && !reading->has_visitor_failed)
        sw_error_prefix("%s, line %" PRId64, reading->name, reading->file.line);
    sw_text_file_close(&reading->file);
    return status;
}

static sw_status check_options(const sw_data_source *source)
{
    if (source->text_column && (source->prompt_column || source->completion_column))
        return SW_FAIL(SW_ERR_INPUT,
                       "give either --text-column, or --prompt-column and --completion-column");
    if (source->header_line && source->has_no_header)
        return SW_FAIL(SW_ERR_INPUT, "give either --header-line or --no-header");
    return SW_OK;
}

sw_status sw_raw_records_visit(const sw_data_source *source, const sw_file_list *list,
                               sw_raw_visitor visit, void *context)
{
    SW_TRY(check_options(source));
    overall all = {.observer = &source->observer, .total_bytes = list->total_bytes};
    sw_source_label(source, all.name, sizeof all.name);
    const sw_observer progress = {.progress = add_progress, .context = &all};
    int64_t empty_count = 0;
    const char *first_empty = NULL;
    for (size_t i = 0; i < list->count; i++) {
        const sw_data_file *file = &list->files[i];
        sw_reading reading = {.source = source,
                              .name = sw_data_file_name(file->path),
                              .visit = visit,
                              .context = context};
        SW_TRY(read_file(&reading, file->path, &progress));
        all.done_bytes += file->size;
        if (reading.record_count > 0) continue;
        if (empty_count++ == 0) first_empty = reading.name;
        if (!file->is_from_folder || empty_count == (int64_t)list->count)
            return SW_FAIL(SW_ERR_INPUT, "%s is empty: it has no records", reading.name);
    }
    if (empty_count > 0)
        sw_observer_noticef(&source->observer, "%" PRId64 " file%s had no records, such as %s",
                            empty_count, sw_plural(empty_count), first_empty);
    return SW_OK;
}
