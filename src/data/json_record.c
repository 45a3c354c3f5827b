#include "data/json_record.h"

#include <math.h>

static sw_status parse_object(const char *line, size_t size, json_t **out)
{
    size_t flags = JSON_ALLOW_NUL | JSON_REJECT_DUPLICATES | JSON_DECODE_ANY;
    json_error_t error;
    *out = json_loadb(line, size, flags, &error);
    /* A column that isn't used may hold a 64-bit hash. */
    if (!*out && json_error_code(&error) == json_error_numeric_overflow)
        *out = json_loadb(line, size, flags | JSON_DECODE_INT_AS_REAL, &error);
    if (json_is_object(*out)) return SW_OK;
    if (*out || line[0] == '[')
        return SW_FAIL(SW_ERR_INPUT, "not a JSON object; JSON Lines has one object on each line");
    return SW_FAIL(SW_ERR_INPUT, "not valid JSON at column %d: %s", error.column, error.text);
}

static sw_status read_integers(const json_t *array, const char *key, sw_ids *out)
{
    if (!json_is_array(array))
        return SW_FAIL(SW_ERR_INPUT, "\"%s\" must be an array of whole numbers", key);
    out->count = 0;
    for (size_t i = 0; i < json_array_size(array); i++) {
        const json_t *item = json_array_get(array, i);
        double value = json_number_value(item);
        if (!json_is_number(item) || value != floor(value) || fabs(value) > INT32_MAX)
            return SW_FAIL(SW_ERR_INPUT, "item %zu of \"%s\" is not a 32-bit whole number", i + 1,
                           key);
        SW_TRY(sw_ids_push(out, (int32_t)value));
    }
    return SW_OK;
}

/* An optional array with an item for each id. `out` is left empty if there is none. */
static sw_status read_companion(const sw_json_record_store *store, const char *key, sw_ids *out)
{
    out->count = 0;
    const json_t *array = sw_json_member(store->object, key);
    if (!array) return SW_OK;
    SW_TRY(read_integers(array, key, out));
    if (out->count != store->ids.count)
        return SW_FAIL(SW_ERR_INPUT, "\"%s\" has %zu items, and \"input_ids\" has %zu", key,
                       out->count, store->ids.count);
    return SW_OK;
}

/* Batches are padded later, so padding that the record brings is taken off. */
static sw_status measure_unpadded(sw_json_record_store *store, size_t *length)
{
    const sw_ids *mask = &store->scratch;
    SW_TRY(read_companion(store, "attention_mask", &store->scratch));
    *length = store->ids.count;
    if (mask->count == 0) return SW_OK;
    while (*length > 0 && mask->items[*length - 1] == 0) --*length;
    for (size_t i = 0; i < *length; i++)
        if (mask->items[i] != 1)
            return SW_FAIL(SW_ERR_INPUT, "\"attention_mask\" must be ones, and then zeros if any");
    return SW_OK;
}

static sw_status read_tokens(sw_json_record_store *store, const json_t *ids, sw_record *out)
{
    SW_TRY(read_integers(ids, "input_ids", &store->ids));
    SW_TRY(read_companion(store, "labels", &store->labels));
    SW_TRY(read_companion(store, "token_type_ids", &store->scratch));
    for (size_t i = 0; i < store->scratch.count; i++)
        if (store->scratch.items[i] != 0)
            return SW_FAIL(SW_ERR_INPUT, "\"token_type_ids\" other than 0 are not supported");
    SW_TRY(measure_unpadded(store, &out->id_count));
    if (out->id_count == 0) return SW_FAIL(SW_ERR_INPUT, "\"input_ids\" has no tokens");
    out->ids = store->ids.items;
    out->labels = store->labels.count > 0 ? store->labels.items : NULL;
    return SW_OK;
}

static sw_status refuse_columns(json_t *object, const char *wanted)
{
    char names[256] = "";
    for (void *at = json_object_iter(object); at; at = json_object_iter_next(object, at)) {
        size_t used = strlen(names);
        snprintf(names + used, sizeof names - used, "%s\"%s\"", used ? ", " : "",
                 json_object_iter_key(at));
    }
    return SW_FAIL(SW_ERR_INPUT, "the record has no \"%s\" (it has %s); see --text-column", wanted,
                   names[0] ? names : "nothing");
}

sw_status sw_json_record_parse(sw_json_record_store *store, const char *line, size_t size,
                               const char *text_column, sw_record *out)
{
    *out = (sw_record){0};
    json_decref(store->object);
    SW_TRY(parse_object(line, size, &store->object));
    json_t *object = store->object;

    const char *column = text_column ? text_column : "text";
    const json_t *text = json_object_get(object, column),
                 *ids = sw_json_member(object, "input_ids");
    if (ids && !(text_column && text)) return read_tokens(store, ids, out);
    if (!text && !text_column && json_object_size(object) == 1) {
        column = json_object_iter_key(json_object_iter(object));
        text = json_object_get(object, column);
    }
    if (!text) return refuse_columns(object, column);
    if (!json_is_string(text)) return SW_FAIL(SW_ERR_INPUT, "\"%s\" must be a string", column);
    out->text = json_string_value(text);
    out->text_size = json_string_length(text);
    return SW_OK;
}

void sw_json_record_store_free(sw_json_record_store *store)
{
    json_decref(store->object);
    sw_ids_free(&store->ids);
    sw_ids_free(&store->labels);
    sw_ids_free(&store->scratch);
}
