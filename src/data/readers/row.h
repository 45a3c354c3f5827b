/* One row of CSV or TSV, parsed from memory. */
#ifndef SW_DATA_READERS_ROW_H
#define SW_DATA_READERS_ROW_H

#include "base/buffer.h"

#define SW_NO_DELIMITER '\n' /* for a table of one column */

typedef struct sw_dialect {
    char delimiter;
    bool has_quotes;
    bool has_stray_quotes; /* an opening quote that no field's end closes is just a character */
    bool skips_spaces;     /* after a delimiter */
} sw_dialect;

/* Start from {0}. */
typedef struct sw_row {
    sw_buffer text;      /* the fields without their quotes, each followed by a zero byte */
    const char **fields; /* into `text` */
    size_t *sizes;
    size_t count, field_capacity, size_capacity;
    size_t filled_count; /* fields that aren't blank */
    size_t width;        /* fields up to the last of those */
} sw_row;

/* Parses the row that starts `text`, which a zero byte must follow, and checks that it is UTF-8.
 * `*used` is 0 if it needs more text, which it doesn't once `is_last`. CRLF in a field becomes LF.
 */
sw_status sw_row_parse(sw_row *row, sw_dialect dialect, const char *text, size_t size, bool is_last,
                       size_t *used);
void sw_row_free(sw_row *row);

#endif
