/* Reads JSON where it lies. Jansson's tree of a record can take 80 times the record's size, most of
 * it for keys that nobody asks for. Takes what Python's json.dumps() writes, which includes NaN,
 * Infinity and lone surrogates. */
#ifndef SW_DATA_READERS_JSON_SCAN_H
#define SW_DATA_READERS_JSON_SCAN_H

#include "base/buffer.h"
#include "data/ids.h"

/* The text of one value, with its quotes or brackets. */
typedef struct sw_json_span {
    const char *text;
    size_t size;
} sw_json_span;

typedef sw_status (*sw_json_member_visitor)(void *context, sw_json_span key, sw_json_span value);

/* Checks the syntax of one value, and if it is an object shows its members to `visit`. The
 * functions below take only values that have passed. */
sw_status sw_json_scan(sw_json_span value, sw_json_member_visitor visit, void *context);

/* null, or the NaN that pandas has in its place. */
bool sw_json_is_missing(sw_json_span value);

/* Appends a string's characters. A lone surrogate becomes U+FFFD, and adds to the count. */
sw_status sw_json_append_string(sw_json_span string, sw_buffer *out, int64_t *surrogate_count);

/* Reads an array of 32-bit whole numbers, or also of true and false if `takes_booleans`. Messages
 * call it `key`. */
sw_status sw_json_read_integers(sw_json_span array, const char *key, bool takes_booleans,
                                sw_ids *out);

#endif
