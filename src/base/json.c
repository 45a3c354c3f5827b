#include "base/json.h"

#include <inttypes.h>
#include <string.h>

#include "base/file.h"
#include "base/memory.h"

#define PARSE_FLAGS (JSON_REJECT_DUPLICATES | JSON_DECODE_ANY)
#define MAX_INTEGER_DIGITS 18

/* transformers writes 10^30 for "no limit", which Jansson refuses as an integer. This copies the
 * text with a fraction after each such number. */
static sw_status make_long_integers_real(const char *text, size_t size, sw_buffer *out)
{
    size_t copied = 0, digit_count = 0;
    bool in_string = false, in_real = false;
    for (size_t i = 0; i < size; i++) {
        char next = text[i];
        if (in_string) {
            i += next == '\\';
            in_string = next != '"';
        } else if (next >= '0' && next <= '9') {
            digit_count++;
        } else if (next == '.' || next == 'e' || next == 'E') {
            in_real = true;
        } else if (next != '+' && next != '-') {
            if (digit_count > MAX_INTEGER_DIGITS && !in_real) {
                SW_TRY(sw_buffer_append(out, text + copied, i - copied));
                SW_TRY(sw_buffer_append_text(out, ".0"));
                copied = i;
            }
            digit_count = 0;
            in_real = false;
            in_string = next == '"';
        }
    }
    return sw_buffer_append(out, text + copied, size - copied);
}

typedef struct feeder {
    const char *text;
    size_t size, at;
    bool is_out_of_memory;
} feeder;

/* Jansson reads on when a long string's buffer can't grow, and fails again at each character, for
 * minutes. errno alone is no proof of that, since malloc() may set it and still succeed. */
static size_t feed(void *piece, size_t capacity, void *context)
{
    feeder *in = context;
    if (errno == ENOMEM && in->at < in->size) {
        void *room = sw_realloc(NULL, in->at, 2);
        in->is_out_of_memory = !room;
        sw_free(room);
        if (in->is_out_of_memory) return (size_t)-1;
        errno = 0;
    }
    size_t size = in->size - in->at < capacity ? in->size - in->at : capacity;
    memcpy(piece, in->text + in->at, size);
    in->at += size;
    return size;
}

/* Where an allocation fails, Jansson gives no reason, or blames the token that it was reading. */
static sw_status load(const char *text, size_t size, const char *source, json_error_t *error,
                      json_t **out)
{
    feeder in = {.text = text, .size = size};
    errno = 0;
    *out = json_load_callback(feed, &in, PARSE_FLAGS, error);
    if (*out || (!in.is_out_of_memory && errno != ENOMEM && error->text[0])) return SW_OK;
    return SW_FAIL(SW_ERR_MEMORY, "out of memory to read the JSON of %s", source);
}

sw_status sw_json_parse(const char *text, size_t size, const char *source, json_t **out)
{
    *out = NULL;
    if (size == 0) return SW_FAIL(SW_ERR_INPUT, "%s is empty", source);
    json_error_t error;
    json_t *value;
    SW_TRY(load(text, size, source, &error, &value));
    if (!value && json_error_code(&error) == json_error_numeric_overflow) {
        sw_buffer mended = {0};
        sw_status status = make_long_integers_real(text, size, &mended);
        if (status == SW_OK) status = load(mended.data, mended.size, source, &error, &value);
        sw_buffer_free(&mended);
        SW_TRY(status);
    }
    if (!value)
        return SW_FAIL(SW_ERR_INPUT, "%s, line %d: not valid JSON: %s", source, error.line,
                       error.text);
    if (!json_is_object(value)) {
        json_decref(value);
        return SW_FAIL(SW_ERR_INPUT, "%s must hold a JSON object", source);
    }
    *out = value;
    return SW_OK;
}

sw_status sw_json_parse_file(const sw_buffer *contents, const char *path, json_t **out)
{
    size_t mark = strncmp(contents->data, "\xEF\xBB\xBF", 3) == 0 ? 3 : 0;
    return sw_json_parse(contents->data + mark, contents->size - mark, path, out);
}

sw_status sw_json_read(const char *path, json_t **out)
{
    *out = NULL;
    sw_buffer text = {0};
    sw_status status = sw_file_read_all(path, SW_JSON_FILE_LIMIT_BYTES, &text);
    if (status == SW_OK) status = sw_json_parse_file(&text, path, out);
    sw_buffer_free(&text);
    return status;
}

typedef struct dump {
    sw_buffer *out;
    bool has_failed; /* Jansson goes on after a failure within a key */
} dump;

static int append_piece(const char *piece, size_t size, void *context)
{
    dump *self = context;
    self->has_failed |= sw_buffer_append(self->out, piece, size) != SW_OK;
    return self->has_failed ? -1 : 0;
}

sw_status sw_json_dump(const json_t *value, size_t jansson_flags, sw_buffer *out)
{
    dump self = {out, false};
    if (!value ||
        json_dump_callback(value, append_piece, &self, jansson_flags | JSON_ENCODE_ANY) != 0 ||
        self.has_failed)
        return SW_FAIL(SW_ERR_MEMORY, "out of memory while writing JSON");
    return SW_OK;
}

sw_status sw_json_dump_file(const json_t *value, sw_buffer *out)
{
    SW_TRY(sw_json_dump(value, JSON_INDENT(2), out));
    return sw_buffer_append_text(out, "\n");
}

sw_status sw_json_write(const char *path, const json_t *value)
{
    sw_buffer text = {0};
    sw_status status = sw_json_dump_file(value, &text);
    if (status == SW_OK) status = sw_file_replace(path, text.data, text.size);
    sw_buffer_free(&text);
    return status;
}

json_t *sw_json_member(const json_t *object, const char *key)
{
    json_t *member = json_object_get(object, key);
    return json_is_null(member) ? NULL : member;
}

sw_status sw_json_require(const json_t *object, const char *key, const char *source)
{
    if (sw_json_member(object, key)) return SW_OK;
    return SW_FAIL(SW_ERR_INPUT, "%s: \"%s\" is missing", source, key);
}

static sw_status wrong_type(const char *key, const char *source, const char *wanted)
{
    return SW_FAIL(SW_ERR_INPUT, "%s: \"%s\" must be %s", source, key, wanted);
}

sw_status sw_json_get_int(const json_t *object, const char *key, const char *source, int64_t min,
                          int64_t max, int64_t *out)
{
    const json_t *member = sw_json_member(object, key);
    if (!member) return SW_OK;
    if (!json_is_integer(member)) return wrong_type(key, source, "a whole number");
    int64_t value = json_integer_value(member);
    if (value < min || value > max)
        return SW_FAIL(SW_ERR_INPUT,
                       "%s: \"%s\" is %" PRId64 ", and must be from %" PRId64 " to %" PRId64,
                       source, key, value, min, max);
    *out = value;
    return SW_OK;
}

sw_status sw_json_get_number(const json_t *object, const char *key, const char *source, double *out)
{
    const json_t *member = sw_json_member(object, key);
    if (!member) return SW_OK;
    if (!json_is_number(member)) return wrong_type(key, source, "a number");
    *out = json_number_value(member);
    return SW_OK;
}

sw_status sw_json_get_bool(const json_t *object, const char *key, const char *source, bool *out)
{
    const json_t *member = sw_json_member(object, key);
    if (!member) return SW_OK;
    if (!json_is_boolean(member)) return wrong_type(key, source, "true or false");
    *out = json_is_true(member);
    return SW_OK;
}

sw_status sw_json_get_string(const json_t *object, const char *key, const char *source,
                             const char **out)
{
    const json_t *member = sw_json_member(object, key);
    if (!member) return SW_OK;
    if (!json_is_string(member)) return wrong_type(key, source, "a string");
    *out = json_string_value(member);
    return SW_OK;
}

static sw_status get_container(const json_t *object, const char *key, const char *source,
                               json_type type, json_t **out)
{
    json_t *member = sw_json_member(object, key);
    if (!member) return SW_OK;
    if (json_typeof(member) != type)
        return wrong_type(key, source, type == JSON_ARRAY ? "an array" : "an object");
    *out = member;
    return SW_OK;
}

sw_status sw_json_get_array(const json_t *object, const char *key, const char *source, json_t **out)
{
    return get_container(object, key, source, JSON_ARRAY, out);
}

sw_status sw_json_get_object(const json_t *object, const char *key, const char *source,
                             json_t **out)
{
    return get_container(object, key, source, JSON_OBJECT, out);
}
