#include "data/readers/chat.h"

#include <ctype.h>
#include <string.h>

static bool has_key(const char *text, size_t size, char quote, const char *key)
{
    char quoted[16] = {quote};
    char *end = stpcpy(quoted + 1, key);
    *end++ = quote;
    return memmem(text, size, quoted, (size_t)(end - quoted)) != NULL;
}

bool sw_is_chat(const char *text, size_t size)
{
    size_t at = 0;
    for (const char *opening = "[{"; *opening; opening++) {
        while (at < size && isspace((unsigned char)text[at])) at++;
        if (at == size || text[at++] != *opening) return false;
    }
    while (at < size && isspace((unsigned char)text[at])) at++;
    if (at == size || (text[at] != '"' && text[at] != '\'')) return false;
    char quote = text[at];
    return (has_key(text, size, quote, "role") && has_key(text, size, quote, "content")) ||
           (has_key(text, size, quote, "from") && has_key(text, size, quote, "value"));
}

sw_status sw_refuse_chat(const char *column)
{
    return SW_FAIL(SW_ERR_INPUT, "\"%.40s\" holds a chat, and " SW_CHAT_ADVICE, column);
}
