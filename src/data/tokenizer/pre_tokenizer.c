#include "data/tokenizer/parts.h"

#include "data/tokenizer/unicode.h"
#include "data/utf8.h"

typedef enum char_kind {
    IN_WORD,
    BETWEEN_WORDS,
    WORD_BY_ITSELF
} char_kind;

static char_kind kind_of(int32_t code)
{
    if (sw_is_space(code)) return BETWEEN_WORDS;
    return sw_is_punctuation(code) ? WORD_BY_ITSELF : IN_WORD;
}

sw_status sw_pre_tokenizer_read(sw_pre_tokenizer *pre_tokenizer, const json_t *spec)
{
    if (!sw_part_is(spec, "BertPreTokenizer")) return sw_part_refuse(spec, "pre-tokenizer");
    for (int32_t code = 0; code < 128; code++) pre_tokenizer->ascii_kind[code] = kind_of(code);
    return SW_OK;
}

bool sw_pre_tokenizer_next(const sw_pre_tokenizer *pre_tokenizer, const char *text, size_t size,
                           sw_span *word)
{
    size_t begin = word->end, end = begin;
    for (size_t next = end; end < size; end = next) {
        int32_t code = sw_utf8_next(text, &next);
        char_kind kind = code < 128 ? (char_kind)pre_tokenizer->ascii_kind[code] : kind_of(code);
        if (kind == IN_WORD) continue;
        if (end > begin) break;
        if (kind == WORD_BY_ITSELF) {
            end = next;
            break;
        }
        begin = next;
    }
    *word = (sw_span){begin, end};
    return end > begin;
}
