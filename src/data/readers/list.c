#include "data/readers/list.h"

#include <ctype.h>
#include <utf8proc.h>

#include "base/numbers.h"

#define ESCAPES "\"'\\/bfnrt"
#define ESCAPED "\"'\\/\b\f\n\r\t"
#define REPLACEMENT_CHARACTER 0xFFFD

typedef struct cursor {
    const char *at, *end;
} cursor;

static bool is_blank(char byte)
{
    return byte == ' ' || (byte >= '\t' && byte <= '\r');
}

static bool is_among(char byte, const char *wanted)
{
    return byte && strchr(wanted, byte);
}

static void skip_blanks(cursor *in)
{
    while (in->at < in->end && is_blank(*in->at)) in->at++;
}

/* Narrows `in` to what is between its brackets, if it has any. */
static bool open_brackets(cursor *in)
{
    skip_blanks(in);
    while (in->at < in->end && is_blank(in->end[-1])) in->end--;
    if (in->end - in->at < 2 || *in->at != '[' || in->end[-1] != ']') return false;
    *in = (cursor){in->at + 1, in->end - 1};
    skip_blanks(in);
    return true;
}

bool sw_is_bracketed_list(sw_json_span text)
{
    cursor in = {text.text, text.text + text.size};
    if (!open_brackets(&in)) return false;
    return in.at == in.end || is_among(*in.at, "\"'[{-0123456789") ||
           memchr(in.at, ',', (size_t)(in.end - in.at));
}

/* The value of \xXX, \uXXXX or \UXXXXXXXX, or -1. */
static int64_t take_code(cursor *in)
{
    if (in->end - in->at < 2 || in->at[0] != '\\') return -1;
    int digit_count = in->at[1] == 'x' ? 2 : in->at[1] == 'u' ? 4 : in->at[1] == 'U' ? 8 : 0;
    if (digit_count == 0 || in->end - in->at < 2 + digit_count) return -1;
    int64_t code = 0;
    for (const char *digit = in->at + 2; digit < in->at + 2 + digit_count; digit++) {
        if (!isxdigit((unsigned char)*digit)) return -1;
        code = 16 * code + (*digit <= '9' ? *digit - '0' : (*digit | ' ') - 'a' + 10);
    }
    in->at += 2 + digit_count;
    return code;
}

static sw_status read_escape(cursor *in, sw_buffer *out)
{
    if (in->end - in->at >= 2 && is_among(in->at[1], ESCAPES)) {
        in->at += 2;
        return sw_buffer_append(out, &ESCAPED[strchr(ESCAPES, in->at[-1]) - ESCAPES], 1);
    }
    int64_t code = take_code(in);
    if (code < 0) return SW_FAIL(SW_ERR_INPUT, "has a broken escape");
    cursor rest = *in;
    int64_t low = code >= 0xD800 && code < 0xDC00 ? take_code(&rest) : -1;
    if (low >= 0xDC00 && low <= 0xDFFF) {
        code = 0x10000 + ((code - 0xD800) << 10) + (low - 0xDC00);
        *in = rest;
    }
    if (code > 0x10FFFF || !utf8proc_codepoint_valid((int32_t)code)) code = REPLACEMENT_CHARACTER;
    utf8proc_uint8_t bytes[4];
    return sw_buffer_append(out, bytes, (size_t)utf8proc_encode_char((int32_t)code, bytes));
}

static sw_status read_quoted(cursor *in, sw_buffer *out)
{
    for (char quote = *in->at++;;) {
        const char *start = in->at;
        while (in->at < in->end && *in->at != quote && *in->at != '\\') in->at++;
        SW_TRY(sw_buffer_append(out, start, (size_t)(in->at - start)));
        if (in->at == in->end) return SW_FAIL(SW_ERR_INPUT, "has no closing quote");
        if (*in->at == quote) break;
        SW_TRY(read_escape(in, out));
    }
    in->at++;
    return SW_OK;
}

static bool spells(const char *start, const cursor *in, const char *word)
{
    return (size_t)(in->at - start) == strlen(word) && memcmp(start, word, strlen(word)) == 0;
}

static sw_status read_unquoted(cursor *in, sw_buffer *out)
{
    static const char *const nulls[] = {"null", "None", "NaN", "nan"};
    const char *start = in->at;
    while (in->at < in->end && !is_blank(*in->at) && !is_among(*in->at, ",\"'[]{}(")) in->at++;
    if (in->at == start) return SW_FAIL(SW_ERR_INPUT, "is neither a string nor a number");
    if (spells(start, in, "..."))
        return SW_FAIL(SW_ERR_INPUT, "is \"...\", so the list was shortened when it was printed");
    for (size_t i = 0; i < SW_COUNT_OF(nulls); i++)
        if (spells(start, in, nulls[i])) return SW_OK;
    return sw_buffer_append(out, start, (size_t)(in->at - start));
}

static sw_status read_bracketed(cursor *in, sw_buffer *out)
{
    SW_TRY(is_among(*in->at, "\"'") ? read_quoted(in, out) : read_unquoted(in, out));
    if (in->at < in->end && !is_blank(*in->at) && *in->at != ',')
        return SW_FAIL(SW_ERR_INPUT, "is neither a string nor a number");
    skip_blanks(in);
    in->at += in->at < in->end && *in->at == ',';
    return SW_OK;
}

static sw_status read_item(cursor *in, bool has_brackets, sw_buffer *out)
{
    size_t used = out->size;
    const char *start = in->at;
    while (!has_brackets && in->at < in->end && !is_blank(*in->at)) in->at++;
    SW_TRY(has_brackets ? read_bracketed(in, out)
                        : sw_buffer_append(out, start, (size_t)(in->at - start)));
    if (out->size > used && memchr(out->data + used, '\0', out->size - used))
        return SW_FAIL(SW_ERR_INPUT, "holds the character U+0000");
    return sw_buffer_append(out, "", 1);
}

sw_status sw_list_read(sw_json_span text, const char *name, sw_buffer *out, size_t *count)
{
    cursor in = {text.text, text.text + text.size};
    bool has_brackets = open_brackets(&in);
    for (*count = 0; in.at < in.end; skip_blanks(&in)) {
        sw_status status = read_item(&in, has_brackets, out);
        ++*count;
        if (status == SW_ERR_INPUT)
            return SW_FAIL(status, "item %zu of \"%s\" %s", *count, name, sw_last_error());
        SW_TRY(status);
    }
    return SW_OK;
}
