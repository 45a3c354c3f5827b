#include "data/readers/fields.h"

#include <stdio.h>

sw_json_span sw_field_source(const sw_fields *fields, size_t column)
{
    const sw_row *row = fields->row;
    if (!row) return fields->object->fields[column].value;
    /* A short row's missing cells are empty. */
    if (column >= row->count) return (sw_json_span){"", 0};
    return (sw_json_span){row->fields[column], row->sizes[column]};
}

bool sw_field_is_string(const sw_fields *fields, size_t column)
{
    return fields->row || sw_field_source(fields, column).text[0] == '"';
}

bool sw_field_is_blank(const sw_fields *fields, size_t column)
{
    sw_json_span value = sw_field_source(fields, column);
    if (fields->row) return value.size == 0;
    return sw_json_is_missing(value) || (value.text[0] == '"' && value.size == 2);
}

sw_status sw_field_contents(const sw_fields *fields, size_t column, sw_json_span *out)
{
    *out = sw_field_source(fields, column);
    if (fields->row || out->text[0] != '"') return SW_OK;
    fields->scratch->size = 0;
    SW_TRY(sw_json_append_string(*out, fields->scratch, fields->surrogate_count));
    *out = (sw_json_span){fields->scratch->data, fields->scratch->size};
    return SW_OK;
}

sw_status sw_field_append_text(const sw_fields *fields, size_t column, sw_buffer *out)
{
    sw_json_span value = sw_field_source(fields, column);
    if (fields->row) return sw_buffer_append(out, value.text, value.size);
    if (value.text[0] == '"') return sw_json_append_string(value, out, fields->surrogate_count);
    if (sw_json_is_missing(value)) return sw_buffer_append_text(out, "");
    return SW_FAIL(SW_ERR_INPUT, "\"%s\" must be a string", fields->names[column]);
}

sw_status sw_field_append_json(const sw_fields *fields, size_t column, sw_buffer *out)
{
    sw_json_span value = sw_field_source(fields, column);
    if (!fields->row) return sw_buffer_append(out, value.text, value.size);
    SW_TRY(sw_buffer_append_text(out, "\""));
    size_t plain_start = 0;
    for (size_t at = 0; at < value.size; at++) {
        unsigned char next = (unsigned char)value.text[at];
        if (next >= ' ' && next != '"' && next != '\\') continue;
        char escape[sizeof "\\u0000"] = {'\\', (char)next};
        if (next < ' ') snprintf(escape, sizeof escape, "\\u%04x", next);
        SW_TRY(sw_buffer_append(out, value.text + plain_start, at - plain_start));
        SW_TRY(sw_buffer_append_text(out, escape));
        plain_start = at + 1;
    }
    SW_TRY(sw_buffer_append(out, value.text + plain_start, value.size - plain_start));
    return sw_buffer_append_text(out, "\"");
}
