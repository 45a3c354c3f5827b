/* Cuts files into records. Parsing JSON is left for later, so that other threads can do it. */
#ifndef SW_DATA_READERS_READERS_H
#define SW_DATA_READERS_READERS_H

#include "data/file_list.h"
#include "data/readers/text_file.h"

struct sw_helper;

typedef struct sw_raw_record {
    sw_record record; /* always with `text` */
    bool is_json;     /* that text is one JSON value, not yet checked */
    const char *file; /* lasts as long as the list of files */
    int64_t line;
    const char *unit; /* what `line` counts, as messages call it: "line", "row"... */
} sw_raw_record;

/* The message of its failure is passed on as it is; see sw_raw_record_blame(). */
typedef sw_status (*sw_raw_visitor)(void *context, const sw_raw_record *raw);

sw_status sw_raw_records_visit(const sw_data_source *source, const sw_file_list *list,
                               sw_raw_visitor visit, void *context);

/* Starts the message of a failure with the record's file and line. */
sw_status sw_raw_record_blame(const sw_raw_record *raw, sw_status status);

/* One file being read. A failure is put down to the line on which the window starts. */
typedef struct sw_reading {
    const sw_data_source *source;
    const char *name;
    sw_text_file file; /* of one that is not text, only `line` is used; 0 blames none */
    const char *unit;
    const sw_observer *progress;
    sw_raw_visitor visit;
    void *context;
    int64_t record_count;
    bool is_text, has_visitor_failed;
} sw_reading;

/* Hands over a record that starts where the window does, or on an earlier line. */
sw_status sw_reading_emit(sw_reading *reading, sw_record record, bool is_json);
sw_status sw_reading_emit_from(sw_reading *reading, int64_t line, sw_record record, bool is_json);

sw_status sw_read_text(sw_reading *reading);
sw_status sw_read_json(sw_reading *reading);
sw_status sw_read_table(sw_reading *reading, sw_data_format format);

/* Parquet or Arrow. Starts `*helper` if that is NULL, and leaves it running for the next file. */
sw_status sw_read_columnar(sw_reading *reading, sw_input_stream *stream, const sw_data_file *file,
                           struct sw_helper **helper);

/* Whether a file that starts so holds bare ids. Without a header, its name must say so too. */
bool sw_is_token_file(const sw_buffer *start, bool is_named_so);
sw_status sw_read_token_file(sw_reading *reading, sw_input_stream *stream);

#endif
