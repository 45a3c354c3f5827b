/* Streams the records of text, JSON, CSV and TSV files. Nothing here is collective. */
#ifndef SW_DATA_RECORDS_H
#define SW_DATA_RECORDS_H

#include "base/error.h"
#include "base/observer.h"

#define SW_MAX_RECORD_BYTES (64 << 20)
#define SW_MAX_JSON_DEPTH 64
#define SW_MAX_COLUMNS 16384

typedef enum sw_data_format {
    SW_FORMAT_AUTO, /* by the file's name, or else by how it starts */
    SW_FORMAT_TEXT,
    SW_FORMAT_JSON, /* JSON Lines, or an array */
    SW_FORMAT_CSV,
    SW_FORMAT_TSV,
    SW_FORMAT_RAW_TSV /* quotes are ordinary characters */
} sw_data_format;

/* Their spellings, in that order. Ends with NULL. */
extern const char *const sw_data_format_names[];

/* Borrows its strings. What is zero is worked out from each file. Messages use the flags' names. */
typedef struct sw_data_source {
    const char *const *paths; /* files and folders; "-" is standard input */
    size_t path_count;
    int format;            /* sw_data_format */
    const char *encoding;  /* as iconv names it, for files without a byte-order mark */
    const char *delimiter; /* one ASCII character, or "tab" */
    int64_t header_line;   /* from 1 */
    bool has_no_header;    /* a table's columns are then called "1", "2"... */
    const char *text_column, *prompt_column, *completion_column;
    sw_observer observer; /* is also told of all that is left out */
} sw_data_source;

/* Either `text` or `ids` is set. It lasts until the visitor returns. */
typedef struct sw_record {
    const char *text; /* valid UTF-8 */
    size_t text_size;
    bool has_prompt; /* the text is a prompt of `prompt_size` bytes, and then its completion */
    size_t prompt_size;
    uint64_t implied_key; /* a hash of the JSON key, if that was taken for being the only one */
    const int32_t *ids;
    const int32_t *labels; /* NULL, or as many as ids */
    size_t id_count;
} sw_record;

typedef sw_status (*sw_record_visitor)(void *context, const sw_record *record);

/* Calls `visit` on each record in turn, and stops at the first failure, whose message it starts
 * with the file and line. A file without records is an error, unless a folder brought it. */
sw_status sw_records_visit(const sw_data_source *source, sw_record_visitor visit, void *context);

#endif
