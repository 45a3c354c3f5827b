#include "data/utf8.h"

#include <string.h>

#include "base/numbers.h"
#include "data/tokenizer/unicode.h"

/* The bytes that the character takes, or that fit one before it breaks (Unicode, table 3-7). */
static size_t measure_character(const unsigned char *bytes, size_t size, bool *is_valid)
{
    unsigned lead = bytes[0];
    *is_valid = lead < 0x80;
    if (lead < 0xC2 || lead > 0xF4) return 1;
    size_t length = lead >= 0xF0 ? 4 : lead >= 0xE0 ? 3 : 2, at = 1;
    unsigned low = lead == 0xE0 ? 0xA0 : lead == 0xF0 ? 0x90 : 0x80;
    unsigned high = lead == 0xED ? 0x9F : lead == 0xF4 ? 0x8F : 0xBF;
    for (; at < length && at < size && bytes[at] >= low && bytes[at] <= high; at++) {
        low = 0x80;
        high = 0xBF;
    }
    *is_valid = at == length;
    return at;
}

sw_status sw_utf8_check(const char *text, size_t size)
{
    const unsigned char *bytes = (const unsigned char *)text;
    for (size_t at = 0; at < size;) {
        uint64_t eight = UINT64_MAX;
        if (size - at >= sizeof eight) memcpy(&eight, bytes + at, sizeof eight);
        bool is_valid = (eight & 0x8080808080808080U) == 0;
        size_t length =
            is_valid ? sizeof eight : measure_character(bytes + at, size - at, &is_valid);
        if (!is_valid)
            return SW_FAIL(SW_ERR_INPUT, "byte %zu (0x%02X) is not valid UTF-8", at + 1, bytes[at]);
        at += length;
    }
    return SW_OK;
}

sw_status sw_utf8_append_repaired(sw_buffer *out, const char *bytes, size_t size)
{
    for (size_t at = 0, length; at < size; at += length) {
        bool is_valid;
        length = measure_character((const unsigned char *)bytes + at, size - at, &is_valid);
        SW_TRY(is_valid ? sw_buffer_append(out, bytes + at, length)
                        : sw_buffer_append_text(out, "\xEF\xBF\xBD"));
    }
    return sw_buffer_append_text(out, ""); /* so that it is a string even if nothing came */
}

bool sw_is_space(int32_t code)
{
    if (code < 0x80) return code == ' ' || (code >= '\t' && code <= '\r');
    return code == 0x85 || code == 0xA0 || code == 0x1680 || (code >= 0x2000 && code <= 0x200A) ||
           code == 0x2028 || code == 0x2029 || code == 0x202F || code == 0x205F || code == 0x3000;
}

/* Thai and Lao, Burmese, Khmer, kana in two widths, and Han. */
static bool is_written_unspaced(int32_t code)
{
    static const int32_t ranges[][2] = {
        {0xE00, 0xEFF}, {0x1000, 0x109F}, {0x1780, 0x17FF}, {0x3000, 0x30FF}, {0xFF66, 0xFF9F}};
    for (size_t i = 0; i < SW_COUNT_OF(ranges); i++)
        if (code >= ranges[i][0] && code <= ranges[i][1]) return true;
    return sw_is_cjk_ideograph(code);
}

bool sw_is_in_spaced_word(int32_t code)
{
    return code != '_' && sw_is_word_character(code) && !is_written_unspaced(code);
}

size_t sw_utf8_skip_spaces(const char *text, size_t size, size_t at)
{
    size_t next = at;
    while (at < size && sw_is_space(sw_utf8_next(text, &next))) at = next;
    return at;
}

size_t sw_utf8_skip_spaces_back(const char *text, size_t at)
{
    size_t previous = at;
    while (at > 0 && sw_is_space(sw_utf8_previous(text, &previous))) at = previous;
    return at;
}
