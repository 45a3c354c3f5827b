/* The values of one record, whether they are a table's cells or a JSON object's members. */
#ifndef SW_DATA_READERS_FIELDS_H
#define SW_DATA_READERS_FIELDS_H

#include "data/readers/json_object.h"
#include "data/readers/row.h"

typedef struct sw_fields {
    const char *const *names;
    size_t count;
    const sw_row *row; /* or else */
    const sw_json_object *object;
    sw_buffer *scratch;
    int64_t *surrogate_count;
} sw_fields;

/* Whether it is a cell or a JSON string. */
bool sw_field_is_string(const sw_fields *fields, size_t column);
/* Whether it is null, or an empty cell or string. */
bool sw_field_is_blank(const sw_fields *fields, size_t column);
/* The value as it stands in the file: for JSON with its quotes and escapes. */
sw_json_span sw_field_source(const sw_fields *fields, size_t column);
/* A string's characters, which may lie in the scratch buffer, or else the value's source. */
sw_status sw_field_contents(const sw_fields *fields, size_t column, sw_json_span *out);

/* Appends a string's characters. A null is an empty text, and any other value is refused. */
sw_status sw_field_append_text(const sw_fields *fields, size_t column, sw_buffer *out);
/* Appends the value as JSON, in which a cell is a string. */
sw_status sw_field_append_json(const sw_fields *fields, size_t column, sw_buffer *out);

#endif
