#include "data/labels/spelling.h"

#include <float.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <utf8proc.h>

#include "base/numbers.h"
#include "data/utf8.h"

#define DIGITS "0123456789"
#define MINUS_SIGN "\xE2\x88\x92"

static void read_number(sw_spelling *label)
{
    bool has_minus_sign = strncmp(label->name, MINUS_SIGN, strlen(MINUS_SIGN)) == 0;
    const char *text = label->name + (has_minus_sign ? strlen(MINUS_SIGN) : 0);
    if (!text[0] || text[strspn(text, DIGITS "+-.eE")]) return;
    char *end;
    double number = strtod(text, &end);
    if (*end || !(fabs(number) <= FLT_MAX)) return;
    label->is_number = true;
    label->number = (has_minus_sign ? -number : number) + 0.0; /* which makes 0 of -0 */
    label->is_whole = number == floor(number);
    label->has_point = strpbrk(text, ".eE") != NULL;
    snprintf(label->key, sizeof label->key, label->is_whole ? "%.0f" : "%.17g", label->number);
}

static void fold(sw_spelling *label, size_t size)
{
    bool is_letter = sw_utf8_count(label->name, size) == 1, is_ascii = true;
    for (size_t i = 0; i <= size; i++) {
        char next = label->name[i];
        is_ascii &= (unsigned char)next < 0x80;
        label->key[i] = (char)(next >= 'A' && next <= 'Z' && !is_letter ? next | ' ' : next);
    }
    if (is_ascii || is_letter) return;
    utf8proc_int32_t codes[SW_MAX_LABEL_BYTES];
    utf8proc_ssize_t count =
        utf8proc_decompose((const utf8proc_uint8_t *)label->name, (utf8proc_ssize_t)size, codes,
                           SW_COUNT_OF(codes), UTF8PROC_CASEFOLD | UTF8PROC_DECOMPOSE);
    if (count < 0 || count > (utf8proc_ssize_t)SW_COUNT_OF(codes)) return;
    utf8proc_uint8_t *end = (utf8proc_uint8_t *)label->key;
    for (utf8proc_ssize_t i = 0; i < count; i++) end += utf8proc_encode_char(codes[i], end);
    *end = '\0';
}

sw_status sw_spelling_read(const char *text, sw_spelling *out)
{
    size_t end = sw_utf8_skip_spaces_back(text, strlen(text));
    size_t begin = sw_utf8_skip_spaces(text, end, 0), size = end - begin;
    if (size > SW_MAX_LABEL_BYTES)
        return SW_FAIL(SW_ERR_INPUT,
                       "the label has %zu bytes, and the limit is %d; see --label-column", size,
                       SW_MAX_LABEL_BYTES);
    memcpy(out->name, text + begin, size);
    out->name[size] = '\0';
    out->is_number = out->is_whole = out->has_point = false;
    out->number = 0;
    read_number(out);
    if (!out->is_number) fold(out, size);
    return SW_OK;
}

bool sw_name_means_no_number(const char *name)
{
    static const char *const ways[] = {"nan",  "na",   "n/a", "#n/a", "<na>",
                                       "null", "none", "\\N", "-",    "?"};
    for (size_t i = 0; i < SW_COUNT_OF(ways); i++)
        if (strcasecmp(name, ways[i]) == 0) return true;
    return false;
}

bool sw_name_is_broken_number(const char *name)
{
    bool has_break = false;
    for (size_t at = 0; name[at];) {
        int32_t next = sw_utf8_next(name, &at);
        bool is_break = next == ',' || sw_is_space(next);
        if (!is_break && (next > '9' || !strchr(DIGITS "+-.", next))) return false;
        has_break |= is_break;
    }
    return has_break && strpbrk(name, DIGITS);
}
