#include "data/readers/json_scan.h"

#include <ctype.h>
#include <math.h>
#include <stdlib.h>
#include <utf8proc.h>

#include "data/records.h"

#define ESCAPES "\"\\/bfnrt"
#define ESCAPED "\"\\/\b\f\n\r\t"
#define UNIT_SIZE 6 /* of \uXXXX */
#define REPLACEMENT_CHARACTER 0xFFFD

typedef struct cursor {
    const char *at, *end;
} cursor;

static char peek(const cursor *in)
{
    return (char)(in->at < in->end ? *in->at : '\0');
}

static bool take(cursor *in, char wanted)
{
    bool is_there = peek(in) == wanted;
    in->at += is_there;
    return is_there;
}

static bool take_word(cursor *in, const char *word)
{
    size_t size = strlen(word);
    bool is_there = (size_t)(in->end - in->at) >= size && memcmp(in->at, word, size) == 0;
    if (is_there) in->at += size;
    return is_there;
}

static bool take_digits(cursor *in)
{
    const char *start = in->at;
    while (peek(in) >= '0' && peek(in) <= '9') in->at++;
    return in->at > start;
}

static void skip_blanks(cursor *in)
{
    while (peek(in) == ' ' || peek(in) == '\n' || peek(in) == '\r' || peek(in) == '\t') in->at++;
}

static sw_status refuse(const cursor *in, const char *expected)
{
    int shown = 0;
    while (shown < 20 && in->at + shown < in->end && in->at[shown] >= ' ' && in->at[shown] <= '~')
        shown++;
    if (shown > 0)
        return SW_FAIL(SW_ERR_INPUT, "not valid JSON: expected %s, and found '%.*s'", expected,
                       shown, in->at);
    if (in->at == in->end || *in->at == '\n' || *in->at == '\r')
        return SW_FAIL(SW_ERR_INPUT, "not valid JSON: expected %s before the end of the line",
                       expected);
    return SW_FAIL(SW_ERR_INPUT, "not valid JSON: expected %s, and found the byte 0x%02X", expected,
                   (unsigned char)*in->at);
}

/* The UTF-16 unit that \uXXXX at `at` spells, or -1. */
static int32_t unit_at(const char *at, const char *end)
{
    if (end - at < UNIT_SIZE || at[0] != '\\' || at[1] != 'u') return -1;
    int32_t unit = 0;
    for (int i = 2; i < UNIT_SIZE; i++) {
        if (!isxdigit((unsigned char)at[i])) return -1;
        unit = 16 * unit + (at[i] <= '9' ? at[i] - '0' : (at[i] | ' ') - 'a' + 10);
    }
    return unit;
}

static sw_status skip_string(cursor *in)
{
    if (!take(in, '"')) return refuse(in, "a key in double quotes");
    for (;;) {
        const char *at = in->at;
        while (at < in->end && (unsigned char)*at >= ' ' && *at != '"' && *at != '\\') at++;
        in->at = at;
        if (take(in, '"')) return SW_OK;
        if (peek(in) != '\\') return refuse(in, "a closing quote");
        if (unit_at(at, in->end) >= 0)
            in->at += UNIT_SIZE;
        else if (at + 1 < in->end && at[1] && strchr(ESCAPES, at[1]))
            in->at += 2;
        else
            return refuse(in, "an escape such as \\n or \\\\");
    }
}

static sw_status skip_scalar(cursor *in)
{
    bool is_negative = take(in, '-');
    if (take(in, '0') || take_digits(in)) {
        if (take(in, '.') && !take_digits(in)) return refuse(in, "a digit");
        if (!take(in, 'e') && !take(in, 'E')) return SW_OK;
        if (!take(in, '+')) take(in, '-');
        return take_digits(in) ? SW_OK : refuse(in, "a digit");
    }
    if (take_word(in, "Infinity")) return SW_OK;
    if (is_negative) return refuse(in, "a digit");
    if (take_word(in, "true") || take_word(in, "false") || take_word(in, "null") ||
        take_word(in, "NaN"))
        return SW_OK;
    return refuse(in, "a value");
}

static sw_status skip_key(cursor *in, sw_json_span *key)
{
    key->text = in->at;
    SW_TRY(skip_string(in));
    key->size = (size_t)(in->at - key->text);
    skip_blanks(in);
    if (!take(in, ':')) return refuse(in, "':'");
    skip_blanks(in);
    return SW_OK;
}

static sw_status skip_value(cursor *in, int depth, sw_json_member_visitor visit, void *context)
{
    bool is_object = take(in, '{');
    if (!is_object && !take(in, '[')) return peek(in) == '"' ? skip_string(in) : skip_scalar(in);
    if (depth == SW_MAX_JSON_DEPTH)
        return SW_FAIL(SW_ERR_INPUT, "the JSON is nested deeper than the limit of %d",
                       SW_MAX_JSON_DEPTH);
    char close = is_object ? '}' : ']';
    skip_blanks(in);
    if (take(in, close)) return SW_OK;
    do {
        sw_json_span key = {0};
        skip_blanks(in);
        if (is_object) SW_TRY(skip_key(in, &key));
        const char *start = in->at;
        SW_TRY(skip_value(in, depth + 1, NULL, NULL));
        if (is_object && visit)
            SW_TRY(visit(context, key, (sw_json_span){start, (size_t)(in->at - start)}));
        skip_blanks(in);
    } while (take(in, ','));
    return take(in, close) ? SW_OK : refuse(in, is_object ? "',' or '}'" : "',' or ']'");
}

sw_status sw_json_scan(sw_json_span value, sw_json_member_visitor visit, void *context)
{
    cursor in = {value.text, value.text + value.size};
    SW_TRY(skip_value(&in, 0, visit, context));
    return in.at == in.end ? SW_OK : refuse(&in, "nothing more");
}

bool sw_json_is_missing(sw_json_span value)
{
    return value.text[0] == 'n' || value.text[0] == 'N';
}

static int32_t take_escape(cursor *in, int64_t *surrogate_count)
{
    int32_t unit = unit_at(in->at, in->end);
    in->at += unit < 0 ? 2 : UNIT_SIZE;
    if (unit < 0) return ESCAPED[strcspn(ESCAPES, (char[]){in->at[-1], '\0'})];
    if (unit < 0xD800 || unit > 0xDFFF) return unit;
    int32_t low = unit_at(in->at, in->end);
    if (unit >= 0xDC00 || low < 0xDC00 || low > 0xDFFF) {
        ++*surrogate_count;
        return REPLACEMENT_CHARACTER;
    }
    in->at += UNIT_SIZE;
    return 0x10000 + ((unit - 0xD800) << 10) + (low - 0xDC00);
}

sw_status sw_json_append_string(sw_json_span string, sw_buffer *out, int64_t *surrogate_count)
{
    cursor in = {string.text + 1, string.text + string.size - 1};
    size_t used = out->size;
    SW_TRY(sw_buffer_resize(out, used + string.size)); /* no escape is shorter than its character */
    for (;;) {
        const char *escape = memchr(in.at, '\\', (size_t)(in.end - in.at));
        size_t plain = (size_t)((escape ? escape : in.end) - in.at);
        memcpy(out->data + used, in.at, plain);
        used += plain;
        if (!escape) return sw_buffer_resize(out, used);
        in.at = escape;
        used += (size_t)utf8proc_encode_char(take_escape(&in, surrogate_count),
                                             (utf8proc_uint8_t *)out->data + used);
    }
}

/* NaN for what is no number. The array's bracket keeps strtod() within it. */
static double take_number(cursor *in, bool takes_booleans)
{
    if (takes_booleans && take_word(in, "true")) return 1;
    if (takes_booleans && take_word(in, "false")) return 0;
    const char *start = in->at;
    double sign = take(in, '-') ? -1 : 1, value = 0;
    const char *digit = in->at;
    if (!take_digits(in)) return NAN;
    if (peek(in) == '.' || peek(in) == 'e' || peek(in) == 'E') {
        char *end;
        value = strtod(start, &end);
        in->at = end;
        return value;
    }
    for (; digit < in->at; digit++) value = 10 * value + (*digit - '0');
    return sign * value;
}

sw_status sw_json_read_integers(sw_json_span array, const char *key, bool takes_booleans,
                                sw_ids *out)
{
    cursor in = {array.text, array.text + array.size};
    out->count = 0;
    if (!take(&in, '['))
        return SW_FAIL(SW_ERR_INPUT, "\"%s\" must be an array of whole numbers", key);
    skip_blanks(&in);
    if (take(&in, ']')) return SW_OK;
    do {
        skip_blanks(&in);
        double value = take_number(&in, takes_booleans);
        if (!(fabs(value) <= INT32_MAX) || value != (int32_t)value)
            return SW_FAIL(SW_ERR_INPUT, "item %zu of \"%s\" is not a 32-bit whole number",
                           out->count + 1, key);
        SW_TRY(sw_ids_push(out, (int32_t)value));
        skip_blanks(&in);
    } while (take(&in, ','));
    return SW_OK;
}
