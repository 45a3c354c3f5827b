#include "data/readers/readers.h"

#include <inttypes.h>
#include <string.h>

#include "base/numbers.h"
#include "data/helper/helper.h"
#include "data/readers/binary.h"
#include "data/readers/columns.h"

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

static void pass_notice(void *context, const char *message)
{
    const overall *all = context;
    sw_observer_noticef(all->observer, "%s", message);
}

sw_status sw_raw_record_blame(const sw_raw_record *raw, sw_status status)
{
    return SW_FAIL_WITHIN(status, "%s, %s %" PRId64, raw->file, raw->unit, raw->line);
}

sw_status sw_reading_emit(sw_reading *reading, sw_record record, bool is_json)
{
    return sw_reading_emit_from(reading, reading->file.line, record, is_json);
}

sw_status sw_reading_emit_from(sw_reading *reading, int64_t line, sw_record record, bool is_json)
{
    sw_raw_record raw = {record, is_json, reading->name, line, reading->unit};
    sw_status status = reading->visit(reading->context, &raw);
    reading->record_count += !record.names_classes;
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
    if (!format && source->record_unit != SW_UNIT_LINE) format = SW_FORMAT_TEXT;
    if (!format) format = format_by_content(reading->file.text);
    reading->is_text = format == SW_FORMAT_TEXT;
    if (reading->is_text) return sw_read_text(reading);
    return format == SW_FORMAT_JSON ? sw_read_json(reading) : sw_read_table(reading, format);
}

static sw_status read_as_text(sw_reading *reading, sw_input_stream *stream, const char *path)
{
    sw_status status = sw_text_file_start(&reading->file, stream, path, reading->source->encoding);
    if (status == SW_OK)
        status = read_records(reading, path);
    else
        reading->file.line = 0;
    sw_text_file_close(&reading->file);
    return status;
}

static sw_status read_stream(sw_reading *reading, sw_input_stream *stream, const sw_data_file *file,
                             sw_helper **helper)
{
    const sw_buffer *start;
    SW_TRY(sw_stream_peek(stream, &start));
    const sw_binary_kind *named = reading->source->format ? NULL : sw_binary_by_name(file->path);
    const sw_binary_kind *shown = sw_binary_by_signature(start);
    if (start->size > 0 && (shown ? shown : named) == &sw_binary_columnar)
        return sw_read_columnar(reading, stream, file, helper);
    if (sw_is_token_file(start, named == &sw_binary_token_ids))
        return sw_read_token_file(reading, stream);
    return read_as_text(reading, stream, file->path);
}

static sw_status read_file(sw_reading *reading, const sw_data_file *file, sw_helper **helper)
{
    sw_input_stream *stream;
    SW_TRY(sw_stream_open(file->path, reading->progress, &stream));
    sw_status status = read_stream(reading, stream, file, helper);
    sw_stream_close(stream);
    if (status == SW_OK || reading->has_visitor_failed) return status;
    if (reading->file.line == 0) return SW_FAIL_WITHIN(status, "%s", reading->name);
    return SW_FAIL_WITHIN(status, "%s, %s %" PRId64, reading->name, reading->unit,
                          reading->file.line);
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

static void warn_of_unused_flags(const sw_data_source *source, const char *label,
                                 const char *first_text)
{
    if (source->record_unit != SW_UNIT_LINE && !first_text)
        sw_observer_noticef(&source->observer,
                            "warning: --records has no effect on %s, which is not plain text; see "
                            "--data-format",
                            label);
    if (sw_columns_are_chosen(source) && first_text)
        sw_observer_noticef(
            &source->observer,
            "warning: %s is read as plain text, which has no columns to choose; see "
            "--data-format",
            first_text);
}

static sw_status read_files(const sw_data_source *source, const sw_file_list *list,
                            sw_raw_visitor visit, void *context, sw_helper **helper)
{
    overall all = {.observer = &source->observer, .total_bytes = list->total_bytes};
    sw_source_label(source, all.name, sizeof all.name);
    const sw_observer progress = {add_progress, pass_notice, &all};
    int64_t empty_count = 0;
    const char *first_empty = NULL, *first_text = NULL;
    for (size_t i = 0; i < list->count; i++) {
        const sw_data_file *file = &list->files[i];
        sw_reading reading = {.source = source,
                              .name = sw_data_file_name(file->path),
                              .unit = "line",
                              .progress = &progress,
                              .visit = visit,
                              .context = context};
        SW_TRY(read_file(&reading, file, helper));
        all.done_bytes += file->size;
        if (reading.is_text && !first_text) first_text = reading.name;
        if (reading.record_count > 0) continue;
        if (empty_count++ == 0) first_empty = reading.name;
        if (!file->is_from_folder || empty_count == (int64_t)list->count)
            return SW_FAIL(SW_ERR_INPUT, "%s is empty: it has no records", reading.name);
    }
    if (empty_count > 0)
        sw_observer_noticef(&source->observer, "%" PRId64 " file%s had no records, such as %s",
                            empty_count, sw_plural(empty_count), first_empty);
    warn_of_unused_flags(source, all.name, first_text);
    return SW_OK;
}

sw_status sw_raw_records_visit(const sw_data_source *source, const sw_file_list *list,
                               sw_raw_visitor visit, void *context)
{
    SW_TRY(check_options(source));
    sw_helper *helper = NULL;
    sw_status status = read_files(source, list, visit, context, &helper);
    sw_helper_stop(helper);
    return status;
}
