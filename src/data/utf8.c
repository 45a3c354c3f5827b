#include "data/utf8.h"

#include <string.h>
#include <utf8proc.h>

sw_status sw_utf8_check(const char *text, size_t size)
{
    const utf8proc_uint8_t *bytes = (const utf8proc_uint8_t *)text;
    for (size_t at = 0; at < size;) {
        uint64_t eight = UINT64_MAX;
        if (size - at >= sizeof eight) memcpy(&eight, bytes + at, sizeof eight);
        if ((eight & 0x8080808080808080U) == 0) {
            at += sizeof eight;
            continue;
        }
        utf8proc_int32_t code;
        utf8proc_ssize_t length =
            bytes[at] < 0x80 ? 1
                             : utf8proc_iterate(bytes + at, (utf8proc_ssize_t)(size - at), &code);
        if (length < 0)
            return SW_FAIL(SW_ERR_INPUT,
                           "byte %zu (0x%02X) is not valid UTF-8; save the text as UTF-8", at + 1,
                           bytes[at]);
        at += (size_t)length;
    }
    return SW_OK;
}

bool sw_is_space(int32_t code)
{
    if (code < 0x80) return code == ' ' || (code >= '\t' && code <= '\r');
    return code == 0x85 || code == 0xA0 || code == 0x1680 || (code >= 0x2000 && code <= 0x200A) ||
           code == 0x2028 || code == 0x2029 || code == 0x202F || code == 0x205F || code == 0x3000;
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
