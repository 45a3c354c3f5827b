#include "data/readers/json_object.h"

#include <stdlib.h>

#include "data/readers/text_file.h"
#include "data/records.h"

static sw_status add_member(void *context, sw_json_span key, sw_json_span value)
{
    sw_json_object *object = context;
    if (object->count == SW_MAX_COLUMNS)
        return SW_FAIL(SW_ERR_INPUT, "the record has more than the limit of %d keys",
                       SW_MAX_COLUMNS);
    SW_TRY(sw_reserve(&object->fields, &object->field_capacity, object->count + 1,
                      sizeof *object->fields));
    object->fields[object->count++] = (sw_json_field){.value = value};

    sw_buffer *text = &object->key_text;
    size_t start = text->size;
    int64_t surrogate_count = 0;
    SW_TRY(sw_json_append_string(key, text, &surrogate_count));
    if (strlen(text->data + start) < text->size - start)
        return SW_FAIL(SW_ERR_INPUT, "a key holds the character U+0000");
    return sw_buffer_append(text, "", 1);
}

static void list_keys(sw_json_object *object)
{
    const char *key = object->key_text.data;
    for (size_t i = 0; i < object->count; i++, key += strlen(key) + 1) object->keys[i] = key;
}

static int by_text(const void *left, const void *right)
{
    return strcmp(*(const char *const *)left, *(const char *const *)right);
}

sw_status sw_json_object_parse(sw_json_object *object, sw_json_span record)
{
    object->count = object->key_text.size = 0;
    SW_TRY(sw_check_record_text(record.text, record.size));
    SW_TRY(sw_json_scan(record, add_member, object));
    if (object->count == 0) return SW_OK;
    SW_TRY(sw_reserve(&object->keys, &object->key_capacity, object->count, sizeof *object->keys));
    list_keys(object);
    qsort(object->keys, object->count, sizeof *object->keys, by_text);
    for (size_t i = 1; i < object->count; i++)
        if (strcmp(object->keys[i - 1], object->keys[i]) == 0)
            return SW_FAIL(SW_ERR_INPUT, "not valid JSON: the key \"%.40s\" is there twice",
                           object->keys[i]);
    list_keys(object);
    return SW_OK;
}

void sw_json_object_free(sw_json_object *object)
{
    sw_free(object->keys);
    sw_free(object->fields);
    sw_buffer_free(&object->key_text);
}

sw_json_field *sw_json_object_find(const sw_json_object *object, const char *key)
{
    for (size_t i = 0; i < object->count; i++)
        if (strcmp(object->keys[i], key) == 0)
            return sw_json_is_missing(object->fields[i].value) ? NULL : &object->fields[i];
    return NULL;
}
