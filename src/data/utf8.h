/* Walking over UTF-8. All but the first two need text that is valid. */
#ifndef SW_DATA_UTF8_H
#define SW_DATA_UTF8_H

#include "base/buffer.h"

/* Fails with SW_ERR_INPUT, and names the first byte that is wrong. */
sw_status sw_utf8_check(const char *text, size_t size);
/* Appends bytes, with U+FFFD for each broken character. */
sw_status sw_utf8_append_repaired(sw_buffer *out, const char *bytes, size_t size);

/* Unicode's White_Space property. */
bool sw_is_space(int32_t code);
/* A digit, letter or mark of a script that puts spaces between words. */
bool sw_is_in_spaced_word(int32_t code);
/* The position after the white space at `at`, and the position before that which ends at `at`. */
size_t sw_utf8_skip_spaces(const char *text, size_t size, size_t at);
size_t sw_utf8_skip_spaces_back(const char *text, size_t at);

static inline bool sw_utf8_is_continuation(char byte)
{
    return ((unsigned char)byte & 0xC0) == 0x80;
}

/* The code point at `*at`, which moves past it. */
static inline int32_t sw_utf8_next(const char *text, size_t *at)
{
    int32_t lead = (unsigned char)text[(*at)++];
    if (lead < 0x80) return lead;
    int tail = lead >= 0xF0 ? 3 : lead >= 0xE0 ? 2 : 1;
    int32_t code = lead & (0x3F >> tail);
    while (tail-- > 0) code = code << 6 | (text[(*at)++] & 0x3F);
    return code;
}

/* The code point that ends at `*at`, which moves to its start. */
static inline int32_t sw_utf8_previous(const char *text, size_t *at)
{
    do --*at;
    while (sw_utf8_is_continuation(text[*at]));
    size_t start = *at;
    return sw_utf8_next(text, &start);
}

static inline size_t sw_utf8_count(const char *text, size_t size)
{
    size_t count = 0;
    for (size_t i = 0; i < size; i++) count += !sw_utf8_is_continuation(text[i]);
    return count;
}

#endif
