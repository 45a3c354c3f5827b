#include "data/tokenizer/parts.h"

#include "data/tokenizer/unicode.h"
#include "data/utf8.h"

/* The patterns form a trie. A node is named by the index of the edge that leads to it, plus one,
 * and an edge's value is the index of the token that ends there, plus one. */
static uint64_t edge_key(size_t node, char byte)
{
    return (uint64_t)node << 8 | (unsigned char)byte;
}

sw_status sw_added_tokens_add(sw_added_tokens *added, const char *pattern, size_t size,
                              sw_added_token token)
{
    sw_string_entry *edge = NULL;
    for (size_t at = 0, node = 0; at < size; at++) {
        uint64_t key = edge_key(node, pattern[at]);
        edge = sw_string_map_insert(&added->edges, (const char *)&key, sizeof key);
        if (!edge) return SW_ERR_MEMORY;
        node = (size_t)(edge - added->edges.entries) + 1;
    }
    if (!edge || edge->value != 0) return SW_OK;
    SW_TRY(sw_reserve(&added->tokens, &added->capacity, added->count + 1, sizeof *added->tokens));
    added->tokens[added->count++] = token;
    edge->value = (int64_t)added->count;
    added->starts_with[(unsigned char)pattern[0]] = true;
    return SW_OK;
}

/* The longest that starts at `span->begin`, or NULL. */
static const sw_added_token *longest_match(const sw_added_tokens *added, sw_passage passage,
                                           sw_text_span *span)
{
    const sw_added_token *longest = NULL;
    for (size_t at = span->begin, node = 0; at < passage.size; at++) {
        uint64_t key = edge_key(node, passage.text[at]);
        const sw_string_entry *edge =
            sw_string_map_find(&added->edges, (const char *)&key, sizeof key);
        if (!edge) break;
        node = (size_t)(edge - added->edges.entries) + 1;
        if (edge->value == 0) continue;
        longest = &added->tokens[edge->value - 1];
        span->end = at + 1;
    }
    return longest;
}

static bool stands_alone(sw_passage passage, sw_text_span span)
{
    const char *text = passage.text;
    return !(span.begin > 0 && sw_is_word_character(sw_utf8_previous(text, &span.begin))) &&
           !(span.end < passage.size && sw_is_word_character(sw_utf8_next(text, &span.end)));
}

/* Takes in the white space that the token strips. The token before it reached `done`. */
static sw_text_span widen(const sw_added_token *token, sw_passage passage, sw_text_span span,
                          size_t done)
{
    if (token->lstrip) {
        size_t gap = span.begin > done ? span.begin - done : 0;
        span.begin = done + sw_utf8_skip_spaces_back(passage.text + done, gap);
    }
    if (token->rstrip)
        span.end =
            sw_utf8_skip_spaces(passage.text, passage.size, span.end > done ? span.end : done);
    return span;
}

int32_t sw_added_tokens_next(const sw_added_tokens *added, sw_passage passage, size_t *from,
                             sw_text_span *span)
{
    for (size_t at = *from; at < passage.size && added->count > 0; at++) {
        if (!added->starts_with[(unsigned char)passage.text[at]]) continue;
        sw_text_span match = {at, at};
        const sw_added_token *token = longest_match(added, passage, &match);
        if (!token) continue;
        at = match.end - 1;
        if (token->single_word && !stands_alone(passage, match)) continue;
        sw_text_span widened = widen(token, passage, match, span->end);
        if (widened.begin >= widened.end) continue;
        *from = match.end;
        *span = widened;
        return token->id;
    }
    *span = (sw_text_span){passage.size, passage.size};
    return SW_NO_TOKEN;
}

void sw_added_tokens_free(sw_added_tokens *added)
{
    sw_string_map_free(&added->edges);
    sw_free(added->tokens);
}
