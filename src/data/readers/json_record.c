#include "data/readers/json_record.h"

#include <inttypes.h>
#include <math.h>
#include <xxhash.h>

#include "data/readers/columns.h"

static sw_status parse_value(const char *line, size_t size, json_t **out)
{
    size_t flags = JSON_ALLOW_NUL | JSON_REJECT_DUPLICATES | JSON_DECODE_ANY;
    json_error_t error;
    if (size > SW_MAX_RECORD_BYTES) return sw_check_record_text(line, size);
    *out = json_loadb(line, size, flags, &error);
    /* A column that isn't used may hold a 64-bit hash. */
    if (!*out && json_error_code(&error) == json_error_numeric_overflow)
        *out = json_loadb(line, size, flags | JSON_DECODE_INT_AS_REAL, &error);
    if (*out) return SW_OK;
    SW_TRY(sw_check_record_text(line, size));
    return SW_FAIL(SW_ERR_INPUT, "not valid JSON: %s", error.text);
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

/* A null is an empty text, which the dataset counts. */
static sw_status append_text(sw_json_record_store *store, const char *key)
{
    const json_t *text = json_object_get(store->object, key);
    if (!json_is_string(text) && !json_is_null(text))
        return SW_FAIL(SW_ERR_INPUT, "\"%s\" must be a string", key);
    return sw_buffer_append(&store->joined, json_string_value(text), json_string_length(text));
}

static sw_status read_text(sw_json_record_store *store, const sw_data_source *source,
                           sw_record *out)
{
    size_t count = 0;
    const char *key;
    json_t *value;
    SW_TRY(sw_reserve(&store->keys, &store->key_capacity, json_object_size(store->object),
                      sizeof *store->keys));
    json_object_foreach (store->object, key, value) store->keys[count++] = key;
    sw_columns columns;
    SW_TRY(sw_columns_choose(source, store->keys, count, &columns));
    if (!columns.is_by_name &&
        !json_is_string(json_object_get(store->object, store->keys[columns.text])))
        return SW_FAIL(SW_ERR_INPUT, "there is no \"text\", and \"%s\" is not a string",
                       store->keys[columns.text]);

    key = store->keys[columns.text];
    if (!columns.is_by_name) out->implied_key = XXH3_64bits(key, strlen(key));
    store->joined.size = 0;
    out->has_prompt = columns.prompt != SW_NO_COLUMN;
    if (out->has_prompt) SW_TRY(append_text(store, store->keys[columns.prompt]));
    out->prompt_size = store->joined.size;
    SW_TRY(append_text(store, key));
    out->text = store->joined.data;
    out->text_size = store->joined.size;
    return SW_OK;
}

sw_status sw_raw_record_parse(sw_json_record_store *store, const sw_data_source *source,
                              const sw_raw_record *raw, sw_record *out)
{
    *out = raw->is_json ? (sw_record){0} : raw->record;
    if (!raw->is_json) return SW_OK;
    json_decref(store->object);
    store->object = NULL;
    SW_TRY(parse_value(raw->record.text, raw->record.text_size, &store->object));
    if (json_is_string(store->object)) {
        out->text = json_string_value(store->object);
        out->text_size = json_string_length(store->object);
        return SW_OK;
    }
    const json_t *ids = sw_json_member(store->object, "input_ids");
    const char *asked = source->text_column     ? source->text_column
                        : source->prompt_column ? source->prompt_column
                                                : source->completion_column;
    bool has_asked =
        asked && strcmp(asked, "input_ids") != 0 && json_object_get(store->object, asked);
    return ids && !has_asked ? read_tokens(store, ids, out) : read_text(store, source, out);
}

sw_status sw_key_watch_check(sw_key_watch *watch, const sw_raw_record *raw, uint64_t implied_key)
{
    if (watch->file != raw->file) *watch = (sw_key_watch){raw->file, raw->line, implied_key};
    if (watch->implied_key == implied_key) return SW_OK;
    return SW_FAIL(SW_ERR_INPUT,
                   "the record has other keys than that on line %" PRId64
                   ", and one of them has no \"text\"; see --text-column",
                   watch->line);
}

void sw_json_record_store_free(sw_json_record_store *store)
{
    json_decref(store->object);
    sw_ids_free(&store->ids);
    sw_ids_free(&store->labels);
    sw_ids_free(&store->scratch);
    sw_free(store->keys);
    sw_buffer_free(&store->joined);
}
