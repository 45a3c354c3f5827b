#include "data/tokenizer/parts.h"

#include "data/tokenizer/unicode.h"
#include "data/utf8.h"

sw_status sw_added_tokens_add(sw_added_tokens *added, const char *pattern, size_t size,
                              sw_added_token token)
{
    if (size == 0 || sw_string_map_find(&added->patterns, pattern, size)) return SW_OK;
    size_t index = added->patterns.count;
    SW_TRY(sw_reserve(&added->tokens, &added->capacity, index + 1, sizeof *added->tokens));
    SW_TRY(sw_string_map_set(&added->patterns, pattern, size, (int64_t)index));
    added->tokens[index] = token;
    added->starts_with[(unsigned char)pattern[0]] = true;
    if (sw_ids_contain(added->sizes.items, added->sizes.count, (int32_t)size)) return SW_OK;
    return sw_ids_push(&added->sizes, (int32_t)size);
}

static const sw_string_entry *longest_match(const sw_added_tokens *added, const char *text,
                                            size_t size)
{
    const sw_string_entry *longest = NULL;
    for (size_t i = 0; i < added->sizes.count; i++) {
        size_t length = (size_t)added->sizes.items[i];
        if (length > size || (longest && length < longest->key_size)) continue;
        const sw_string_entry *match = sw_string_map_find(&added->patterns, text, length);
        if (match) longest = match;
    }
    return longest;
}

static bool stands_alone(const char *text, size_t size, sw_text_span span)
{
    return !(span.begin > 0 && sw_is_word_character(sw_utf8_previous(text, &span.begin))) &&
           !(span.end < size && sw_is_word_character(sw_utf8_next(text, &span.end)));
}

int32_t sw_added_tokens_next(const sw_added_tokens *added, const char *text, size_t size,
                             size_t from, sw_text_span *span)
{
    for (size_t at = from; at < size && added->patterns.count > 0; at++) {
        if (!added->starts_with[(unsigned char)text[at]]) continue;
        const sw_string_entry *match = longest_match(added, text + at, size - at);
        if (!match) continue;
        const sw_added_token *token = &added->tokens[match->value];
        *span = (sw_text_span){at, at + match->key_size};
        if (token->single_word && !stands_alone(text, size, *span)) {
            at = span->end - 1;
            continue;
        }
        if (token->lstrip) span->begin = from + sw_utf8_skip_spaces_back(text + from, at - from);
        if (token->rstrip) span->end = sw_utf8_skip_spaces(text, size, span->end);
        return token->id;
    }
    *span = (sw_text_span){size, size};
    return SW_NO_TOKEN;
}

void sw_added_tokens_free(sw_added_tokens *added)
{
    sw_string_map_free(&added->patterns);
    sw_free(added->tokens);
    sw_ids_free(&added->sizes);
}
