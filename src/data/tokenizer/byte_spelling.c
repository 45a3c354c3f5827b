#include "data/tokenizer/byte_spelling.h"

#include "data/utf8.h"

/* Visible bytes spell themselves. The other 68 are spelled from U+0100 up. */
int sw_byte_spelled_by(int32_t code)
{
    if (code < 0x100) return code > ' ' && (code < 0x7F || code > 0xA0) && code != 0xAD ? code : -1;
    code -= 0x100;
    if (code <= ' ') return code;
    code += 0x7F - (' ' + 1);
    return code <= 0xA0 ? code : code == 0xA1 ? 0xAD : -1;
}

sw_status sw_bytes_unspell(const char *token, size_t size, sw_buffer *out, bool *is_spelled)
{
    size_t start = out->size, used = start;
    SW_TRY(sw_buffer_resize(out, start + size));
    *is_spelled = true;
    for (size_t at = 0; at < size && *is_spelled;) {
        int byte = sw_byte_spelled_by(sw_utf8_next(token, &at));
        *is_spelled = byte >= 0;
        out->data[used++] = (char)byte;
    }
    return sw_buffer_resize(out, *is_spelled ? used : start);
}
