/* Streams the records of text and JSON Lines files. Nothing here is collective. */
#ifndef SW_DATA_RECORDS_H
#define SW_DATA_RECORDS_H

#include "base/error.h"
#include "base/observer.h"

#define SW_MAX_LINE_BYTES (64 << 20)

typedef struct sw_data_source {
    const char *const *paths; /* "-" is standard input */
    size_t path_count;
    const char *text_column; /* NULL for "text", or the only column */
    sw_observer observer;
} sw_data_source;

/* Either `text` or `ids` is set. It lasts until the visitor returns. */
typedef struct sw_record {
    const char *text; /* valid UTF-8 */
    size_t text_size;
    const int32_t *ids;
    const int32_t *labels; /* NULL, or as many as ids */
    size_t id_count;
} sw_record;

typedef sw_status (*sw_record_visitor)(void *context, const sw_record *record);

/* Calls `visit` on each record in turn, and stops at the first failure, whose message it starts
 * with the file and line. A file without records is an error. */
sw_status sw_records_visit(const sw_data_source *source, sw_record_visitor visit, void *context);

#endif
