/* A list of class names, and the way from a label to its place among them. Start from {0}. */
#ifndef SW_DATA_LABELS_CLASSES_H
#define SW_DATA_LABELS_CLASSES_H

#include "data/ids.h"
#include "data/labels/spelling.h"
#include "data/tokenizer/string_map.h"

#define SW_MAX_CLASSES 65536
#define SW_NO_CLASS (-1)

typedef struct sw_classes {
    sw_buffer names; /* each ends with a zero byte */
    sw_ids starts;   /* of each in `names` */
    sw_string_map by_name, by_key;
    size_t number_count; /* of names that are numbers */
    size_t index_count;  /* of those that could be a class's index */
} sw_classes;

sw_status sw_classes_add(sw_classes *classes, const char *name);
/* Leaves it as {0}. */
void sw_classes_free(sw_classes *classes);

static inline int32_t sw_classes_count(const sw_classes *classes)
{
    return (int32_t)classes->starts.count;
}

static inline const char *sw_classes_name(const sw_classes *classes, int32_t index)
{
    return classes->names.data + classes->starts.items[index];
}

/* The class of that name, or else the only one with that key, or SW_NO_CLASS. */
int32_t sw_classes_find(const sw_classes *classes, const sw_spelling *label);

/* The first few names, for a message. */
typedef struct sw_class_list {
    char text[320];
} sw_class_list;
sw_class_list sw_classes_describe(const sw_classes *classes);

/* Replaces `classes` with the names that a schema has for the column, if any. The schema is JSON,
 * as sw_record describes it. */
sw_status sw_classes_read_schema(sw_classes *classes, const sw_buffer *schema, const char *column);

#endif
