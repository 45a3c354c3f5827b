#include "data/labels/classes.h"

#include <stdio.h>

#include "data/readers/json_object.h"
#include "data/readers/list.h"

#define MAX_SHOWN_NAMES 10

sw_status sw_classes_add(sw_classes *classes, const char *name)
{
    int32_t index = sw_classes_count(classes);
    if (index == SW_MAX_CLASSES)
        return SW_FAIL(SW_ERR_INPUT, "there are more classes than the limit of %d", SW_MAX_CLASSES);
    sw_spelling spelling;
    SW_TRY(sw_spelling_read(name, &spelling));
    SW_TRY(sw_ids_push(&classes->starts, (int32_t)classes->names.size));
    SW_TRY(sw_buffer_append(&classes->names, name, strlen(name) + 1));
    classes->number_count += spelling.is_number;
    classes->index_count +=
        spelling.is_whole && spelling.number >= 0 && spelling.number < SW_MAX_CLASSES;

    size_t size = strlen(spelling.name), key_size = strlen(spelling.key);
    if (!sw_string_map_find(&classes->by_name, spelling.name, size))
        SW_TRY(sw_string_map_set(&classes->by_name, spelling.name, size, index));
    bool is_shared = sw_string_map_find(&classes->by_key, spelling.key, key_size) != NULL;
    return sw_string_map_set(&classes->by_key, spelling.key, key_size,
                             is_shared ? SW_NO_CLASS : index);
}

void sw_classes_free(sw_classes *classes)
{
    sw_buffer_free(&classes->names);
    sw_ids_free(&classes->starts);
    sw_string_map_free(&classes->by_name);
    sw_string_map_free(&classes->by_key);
    *classes = (sw_classes){0};
}

int32_t sw_classes_find(const sw_classes *classes, const sw_spelling *label)
{
    const sw_string_entry *entry =
        sw_string_map_find(&classes->by_name, label->name, strlen(label->name));
    if (!entry) entry = sw_string_map_find(&classes->by_key, label->key, strlen(label->key));
    return entry ? (int32_t)entry->value : SW_NO_CLASS;
}

sw_class_list sw_classes_describe(const sw_classes *classes)
{
    sw_class_list list = {""};
    size_t used = 0;
    for (int32_t i = 0; i < sw_classes_count(classes); i++) {
        const char *name = sw_classes_name(classes, i);
        size_t room = sizeof list.text - used;
        if (i == MAX_SHOWN_NAMES || strlen(name) + sizeof ", \"\" and 65536 more" > room) {
            snprintf(list.text + used, room, " and %d more", sw_classes_count(classes) - i);
            break;
        }
        used += (size_t)snprintf(list.text + used, room, "%s\"%s\"", i ? ", " : "", name);
    }
    return list;
}

sw_status sw_classes_read_schema(sw_classes *classes, const sw_buffer *schema, const char *column)
{
    sw_json_object columns = {0};
    sw_buffer names = {0};
    size_t count;
    sw_classes_free(classes);
    sw_status status = sw_json_object_parse(&columns, (sw_json_span){schema->data, schema->size});
    const sw_json_field *field = status == SW_OK ? sw_json_object_find(&columns, column) : NULL;
    if (field) status = sw_list_read(field->value, column, &names, &count);
    for (size_t at = 0; status == SW_OK && at < names.size; at += strlen(names.data + at) + 1)
        status = sw_classes_add(classes, names.data + at);
    sw_buffer_free(&names);
    sw_json_object_free(&columns);
    return status;
}
