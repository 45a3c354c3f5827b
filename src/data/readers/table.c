/* CSV and TSV: finds the delimiter and the header, and then takes a record from each row. */
#include "data/readers/readers.h"

#include <inttypes.h>
#include <string.h>
#include <strings.h>

#include "base/numbers.h"
#include "data/readers/chat.h"
#include "data/readers/labelled.h"

#define PROBED_ROWS 32

typedef struct table {
    sw_reading *reading;
    sw_text_file *file;
    sw_dialect dialect;
    sw_row header, row;
    int64_t header_line;
    sw_columns columns;
    bool has_columns; /* which a table of chats needn't */
    bool has_chats, has_chat_strings;
    size_t column_count, named_width;
    size_t listed_width; /* of the columns that a record has listed */
    sw_record_parts parts;
    int64_t short_count, first_short_line;
} table;

/* What the first rows look like when they are split at one delimiter. Blank ones are left out. */
typedef struct probe {
    char delimiter;
    struct probed_row {
        size_t offset, count;
        bool is_full, follows_blank;
    } rows[PROBED_ROWS];
    int row_count;
    int named;          /* the first row with a column that we look for, or -1 */
    int usual;          /* the first row with the commonest number of fields above one, or -1 */
    int shared;         /* how many have that number */
    bool has_chat_name; /* in the last row */
} probe;

static void find_usual(probe *found)
{
    found->usual = -1;
    for (int i = 0; i < found->row_count; i++) {
        int shared = 0;
        for (int j = 0; j < found->row_count; j++)
            shared += found->rows[j].count == found->rows[i].count;
        if (found->rows[i].count < 2 || shared <= found->shared) continue;
        found->usual = i;
        found->shared = shared;
    }
}

static bool names_a_column(const sw_data_source *source, const sw_row *row)
{
    return sw_kind_is_labelled(source->kind)
               ? sw_labelled_columns_are_mentioned(source, row->fields, row->count)
               : sw_columns_are_mentioned(source, row->fields, row->count) ||
                     (!sw_columns_are_chosen(source) &&
                      sw_columns_are_instructions(row->fields, row->count));
}

/* A word such as "chat" shows a header only if there is a chat below it. */
static void look_for_header(const sw_data_source *source, const sw_row *row, probe *found)
{
    if (found->named >= 0 || source->has_no_header) return;
    if (names_a_column(source, row)) found->named = found->row_count;
    bool follows_chat_name = found->has_chat_name;
    found->has_chat_name = false;
    for (size_t i = 0; i < row->count; i++) {
        found->has_chat_name |= sw_is_chat_name(row->fields[i]);
        if (follows_chat_name && sw_is_chat(row->fields[i], row->sizes[i]))
            found->named = found->row_count - 1;
    }
}

/* Rows that don't parse end the probe, and are refused when their turn comes. */
static sw_status run_probe(table *in, char delimiter, probe *found)
{
    const sw_text_file *file = in->file;
    sw_dialect dialect = in->dialect;
    dialect.delimiter = delimiter;
    *found = (probe){.delimiter = delimiter, .named = -1};
    bool follows_blank = false;
    for (size_t at = 0, used; at < file->size && found->row_count < PROBED_ROWS; at += used) {
        sw_row *row = &in->row;
        sw_status status =
            sw_row_parse(row, dialect, file->text + at, file->size - at, file->ended, &used);
        if (status == SW_ERR_MEMORY) return status;
        if (status != SW_OK || used == 0) break;
        if (row->filled_count > 0) {
            look_for_header(in->reading->source, row, found);
            found->rows[found->row_count++] = (struct probed_row){
                at, row->count, row->filled_count + 1 >= row->count && row->filled_count > 1,
                follows_blank};
        }
        follows_blank = row->filled_count == 0;
    }
    find_usual(found);
    return SW_OK;
}

/* A wanted name in a row below one that could be the header may be just a value. */
static bool is_header_by_name(const probe *found)
{
    if (found->named < 0) return false;
    const struct probed_row *named = &found->rows[found->named];
    for (const struct probed_row *row = named; row > found->rows && !row->follows_blank; row--)
        if (row[-1].is_full && row[-1].count >= named->count) return false;
    return true;
}

static bool is_better(const probe *found, const probe *best)
{
    if (is_header_by_name(found) != is_header_by_name(best)) return is_header_by_name(found);
    if (!is_header_by_name(found)) return found->shared > best->shared;
    size_t count = found->rows[found->named].count, best_count = best->rows[best->named].count;
    return found->named < best->named || (found->named == best->named && count > best_count);
}

static sw_status find_header(table *in, const char *delimiters)
{
    probe best, other;
    SW_TRY(run_probe(in, delimiters[0], &best));
    for (const char *next = delimiters + 1; *next; next++) {
        SW_TRY(run_probe(in, *next, &other));
        if (is_better(&other, &best)) best = other;
    }
    in->dialect.delimiter = best.delimiter;
    const sw_data_source *source = in->reading->source;
    if (best.row_count == 0 || source->header_line || source->has_no_header) return SW_OK;
    int header = is_header_by_name(&best)           ? best.named
                 : 2 * best.shared > best.row_count ? best.usual
                                                    : 0;
    sw_text_file_advance(in->file, best.rows[header].offset);
    if (header > 0)
        sw_observer_noticef(&source->observer,
                            "%s: the header is on line %" PRId64 "; left out %d row%s above it",
                            in->reading->name, in->file->line, header, sw_plural(header));
    return SW_OK;
}

static sw_status skip_to_line(sw_text_file *file, int64_t line)
{
    while (file->line < line && !(file->ended && file->size == 0)) {
        const char *end = memchr(file->text, '\n', file->size);
        sw_text_file_advance(file, end ? (size_t)(end + 1 - file->text) : file->size);
        if (file->size == 0 && !file->ended) SW_TRY(sw_text_file_widen(file));
    }
    return file->ended ? SW_OK : sw_text_file_widen(file);
}

static sw_status choose_dialect(table *in, sw_data_format format)
{
    const sw_data_source *source = in->reading->source;
    const char *given = source->delimiter, *text = in->file->text;
    in->dialect.has_quotes = format != SW_FORMAT_RAW_TSV;
    if (given && (strcmp(given, "tab") == 0 || strcmp(given, "\\t") == 0)) given = "\t";
    if (given && (strlen(given) != 1 || (unsigned char)*given > '~' || strchr("\"\r\n", *given)))
        return SW_FAIL(SW_ERR_INPUT, "--delimiter must be one ASCII character, or tab");
    char declared[2] = "";
    /* Excel's way to name the delimiter. */
    if (strncasecmp(text, "sep=", 4) == 0 && text[4] && strchr(",;\t|", text[4]) &&
        strchr("\r\n", text[5])) {
        declared[0] = text[4];
        if (!given) given = declared;
        SW_TRY(skip_to_line(in->file, 2));
    }
    if (source->header_line) SW_TRY(skip_to_line(in->file, source->header_line));
    SW_TRY(find_header(in, given ? given : format == SW_FORMAT_CSV ? ",;\t|" : "\t,;|"));
    in->dialect.has_stray_quotes = in->dialect.delimiter == '\t';
    return SW_OK;
}

/* Parses the next row that isn't blank, which the window then starts with. 0 bytes at the end. */
static sw_status next_row(table *in, size_t *used)
{
    sw_text_file *file = in->file;
    for (;;) {
        *used = 0;
        if (file->ended && file->size == 0) return SW_OK;
        SW_TRY(sw_row_parse(&in->row, in->dialect, file->text, file->size, file->ended, used));
        if (*used == 0)
            SW_TRY(sw_text_file_widen(file));
        else if (in->row.filled_count == 0)
            sw_text_file_advance(file, *used);
        else
            return SW_OK;
    }
}

static void take_header(table *in)
{
    const sw_row *row = &in->row;
    in->header_line = in->file->line;
    in->column_count = row->count;
    in->named_width = row->width;
    if (row->count == 1) in->dialect.delimiter = SW_NO_DELIMITER;
    /* A header typed as "id, text, score" says that the rows are too. */
    in->dialect.skips_spaces = row->width > 1;
    for (size_t i = 1; i < row->width; i++) in->dialect.skips_spaces &= row->fields[i][0] == ' ';
    in->header = in->row;
    in->row = (sw_row){0};
}

/* Makes up a header of numbers for the first row. */
static sw_status number_columns(table *in)
{
    sw_buffer text = {0};
    sw_row *header = &in->header;
    sw_status status = SW_OK;
    for (size_t i = 1; i <= in->row.count && status == SW_OK; i++) {
        char name[24];
        snprintf(name, sizeof name, i > 1 ? ",%zu" : "%zu", i);
        status = sw_buffer_append_text(&text, name);
    }
    size_t used;
    if (status == SW_OK)
        status =
            sw_row_parse(header, (sw_dialect){.delimiter = ','}, text.data, text.size, true, &used);
    in->header_line = in->file->line;
    in->column_count = in->row.count;
    in->named_width = in->row.width;
    if (in->row.count == 1) in->dialect.delimiter = SW_NO_DELIMITER;
    sw_buffer_free(&text);
    return status;
}

/* Columns at the end that have no name count only once a row fills them. */
static sw_fields fields_of(table *in)
{
    size_t width = (size_t)sw_max((int64_t)in->row.width, (int64_t)in->named_width);
    return (sw_fields){.names = in->header.fields,
                       .count = width < in->column_count ? width : in->column_count,
                       .row = &in->row};
}

static sw_status read_chat(table *in, sw_record *out)
{
    sw_fields fields = fields_of(in);
    return sw_chat_read(in->reading->source, &fields, in->has_columns ? &in->columns : NULL,
                        in->has_chat_strings, &in->parts, out);
}

/* Only the first row shows whether a column holds chats. */
static sw_status choose_columns(table *in)
{
    const sw_data_source *source = in->reading->source;
    const sw_row *header = &in->header;
    sw_fields all = {.names = header->fields, .count = header->count, .row = &in->row};
    bool is_labelled = sw_kind_is_labelled(source->kind);
    if (!is_labelled) SW_TRY(sw_chat_strings_detect(source, &all, &in->has_chat_strings));
    sw_status status = is_labelled ? sw_labelled_choose(source, all.names, all.count, &in->columns)
                                   : sw_columns_choose(source, all.names, all.count, &in->columns);
    in->has_columns = status == SW_OK;
    sw_record first = {0};
    if (!is_labelled) SW_TRY(read_chat(in, &first));
    in->has_chats = first.form == SW_FORM_CHAT;
    if (in->has_chats) return SW_OK;
    if (status != SW_OK) in->file->line = in->header_line;
    if (source->has_no_header) return status;
    if (status != SW_OK)
        return SW_FAIL(
            status, "%s; if this is not the header, see --header-line, --no-header and --delimiter",
            sw_last_error());
    if (!in->columns.is_by_name)
        sw_observer_noticef(&source->observer,
                            "%s: took line %" PRId64
                            " for the header (see --no-header), and the column \"%.40s\"",
                            in->reading->name, in->header_line, all.names[in->columns.text]);
    return SW_OK;
}

static sw_status check_width(table *in)
{
    const sw_row *row = &in->row;
    const sw_columns *used = &in->columns;
    const size_t needed[] = {used->text, used->prompt, used->second, used->label};
    bool fits = row->width <= in->column_count;
    for (size_t i = 0; in->has_columns && i < SW_COUNT_OF(needed); i++)
        fits &= needed[i] == SW_NO_COLUMN || needed[i] < row->count;
    if (!fits)
        return SW_FAIL(
            SW_ERR_INPUT, "the row has %zu field%s, and the header has %zu%s", row->count,
            sw_plural((int64_t)row->count), in->column_count,
            row->count > in->column_count ? "; text that holds the delimiter needs quotes" : "");
    if (row->count < in->named_width && in->short_count++ == 0)
        in->first_short_line = in->file->line;
    return SW_OK;
}

static sw_status read_plain(table *in, sw_record *out)
{
    const sw_columns *columns = &in->columns;
    sw_fields fields = fields_of(in);
    *out = (sw_record){.text = in->row.fields[columns->text],
                       .text_size = in->row.sizes[columns->text]};
    if (columns->prompt != SW_NO_COLUMN)
        SW_TRY(sw_columns_join(columns, &fields, &in->parts.text, out));
    SW_TRY(sw_columns_check_verdict(&fields, columns->verdict));
    in->parts.column_list.size = 0;
    if (fields.count <= in->listed_width) return SW_OK;
    in->listed_width = fields.count;
    return sw_columns_list(columns, fields.names, fields.count, &in->parts.column_list);
}

/* Tables that were joined, or exported by the page, have their header again. */
static bool repeats_header(const table *in)
{
    const sw_buffer *row = &in->row.text, *header = &in->header.text;
    return !in->reading->source->has_no_header && row->size == header->size &&
           memcmp(row->data, header->data, row->size) == 0;
}

static sw_status take_record(table *in)
{
    const sw_data_source *source = in->reading->source;
    if (!in->has_columns && !in->has_chats) SW_TRY(choose_columns(in));
    bool is_labelled = sw_kind_is_labelled(source->kind);
    if ((is_labelled || in->has_chats) && repeats_header(in)) return SW_OK;
    SW_TRY(check_width(in));

    sw_record record = {0};
    sw_fields fields = fields_of(in);
    if (is_labelled)
        SW_TRY(sw_labelled_read(source, &fields, &in->columns, &in->parts, &record));
    else
        SW_TRY(in->has_chats ? read_chat(in, &record) : read_plain(in, &record));
    if (!record.text) return SW_FAIL(SW_ERR_INPUT, "the row has no chat, as the first one has");
    record.notes.column_list = in->parts.column_list.data;
    record.notes.column_list_size = in->parts.column_list.size;
    return sw_reading_emit(in->reading, record, false);
}

static sw_status read_rows(table *in, sw_data_format format)
{
    SW_TRY(choose_dialect(in, format));
    for (size_t used;; sw_text_file_advance(in->file, used)) {
        SW_TRY(next_row(in, &used));
        if (used == 0) break;
        if (in->column_count == 0 && in->reading->source->has_no_header) SW_TRY(number_columns(in));
        if (in->column_count == 0)
            take_header(in);
        else
            SW_TRY(take_record(in));
    }
    /* What seems a header alone may be a record that lacks one. */
    in->row.count = in->row.width = 0;
    if (in->column_count > 0 && !in->has_columns && !in->has_chats) SW_TRY(choose_columns(in));
    if (in->short_count > 0)
        sw_observer_noticef(
            &in->reading->source->observer,
            "%s: %" PRId64 " row%s had fewer fields than the header, and may be cut "
            "off; the first is on line %" PRId64,
            in->reading->name, in->short_count, sw_plural(in->short_count), in->first_short_line);
    return SW_OK;
}

sw_status sw_read_table(sw_reading *reading, sw_data_format format)
{
    table in = {.reading = reading, .file = &reading->file};
    sw_status status = read_rows(&in, format);
    sw_row_free(&in.header);
    sw_row_free(&in.row);
    sw_record_parts_free(&in.parts);
    return status;
}
