/* The members of a JSON record, which stay in its text. */
#ifndef SW_DATA_READERS_JSON_OBJECT_H
#define SW_DATA_READERS_JSON_OBJECT_H

#include "data/readers/json_scan.h"

typedef struct sw_json_field {
    sw_json_span value;
    bool is_used;
} sw_json_field;

/* Start from {0}. It keeps its memory from one record to the next. */
typedef struct sw_json_object {
    const char **keys;
    sw_json_field *fields;
    size_t count, key_capacity, field_capacity;
    sw_buffer key_text;
} sw_json_object;

/* Checks all of a record. One that is no object has no members. */
sw_status sw_json_object_parse(sw_json_object *object, sw_json_span record);
void sw_json_object_free(sw_json_object *object);

/* NULL if the member is absent or null. */
sw_json_field *sw_json_object_find(const sw_json_object *object, const char *key);

#endif
