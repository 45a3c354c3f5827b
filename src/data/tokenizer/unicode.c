#include "data/tokenizer/unicode.h"

#include <stddef.h>
#include <utf8proc.h>

#include "base/numbers.h"

typedef struct code_range {
    int32_t first, last;
} code_range;

#include "data/tokenizer/unicode_tables.h"

#define IS_IN(code, table) (find_range((code), (table), SW_COUNT_OF(table)) >= 0)

/* The index of the range that holds the code, or -1. */
static ptrdiff_t find_range(int32_t code, const code_range *ranges, size_t count)
{
    if (code < ranges[0].first) return -1;
    size_t low = 0, high = count;
    while (low < high) {
        size_t middle = (low + high) / 2;
        if (code > ranges[middle].last)
            low = middle + 1;
        else
            high = middle;
    }
    return low < count && code >= ranges[low].first ? (ptrdiff_t)low : -1;
}

bool sw_is_control(int32_t code)
{
    if (code >= 0x80) return IS_IN(code, controls);
    return code == 0x7F || (code < ' ' && code != '\t' && code != '\n' && code != '\r');
}

bool sw_is_punctuation(int32_t code)
{
    static const code_range ascii[] = {{'!', '/'}, {':', '@'}, {'[', '`'}, {'{', '~'}};
    return code < 0x80 ? IS_IN(code, ascii) : IS_IN(code, punctuation);
}

bool sw_is_accent(int32_t code)
{
    return IS_IN(code, accents);
}

bool sw_is_cjk_ideograph(int32_t code)
{
    static const code_range ideographs[] = {
        {0x3400, 0x4DBF},   {0x4E00, 0x9FFF},   {0xF900, 0xFAFF},  {0x20000, 0x2A6DF},
        {0x2A700, 0x2B81F}, {0x2B920, 0x2CEAF}, {0x2F800, 0x2FA1F}};
    return IS_IN(code, ideographs);
}

bool sw_is_numeric(int32_t code)
{
    return IS_IN(code, numerics);
}

int32_t sw_stand_in(int32_t code)
{
    ptrdiff_t index = find_range(code, recent_codes, SW_COUNT_OF(recent_codes));
    return index < 0 ? code : stand_ins[index];
}

bool sw_is_word_character(int32_t code)
{
    /* The joiners, and letters in circles and squares. */
    static const code_range others[] = {{0x200C, 0x200D},
                                        {0x24B6, 0x24E9},
                                        {0x1F130, 0x1F149},
                                        {0x1F150, 0x1F169},
                                        {0x1F170, 0x1F189}};
    utf8proc_category_t category = utf8proc_category(code);
    return (category >= UTF8PROC_CATEGORY_LU && category <= UTF8PROC_CATEGORY_NL) ||
           category == UTF8PROC_CATEGORY_PC || IS_IN(code, others);
}

int sw_combining_class(int32_t code)
{
    int combining_class = utf8proc_get_property(code)->combining_class;
    return combining_class && (sw_is_accent(code) || IS_IN(code, other_marks)) ? combining_class
                                                                               : 0;
}

static bool has_known_parts(int32_t code)
{
    return code <= 0xFFFF || IS_IN(code, astral_composites);
}

int sw_decompose(int32_t code, bool is_compatibility, int32_t out[SW_MAX_DECOMPOSITION])
{
    is_compatibility = is_compatibility && IS_IN(code, compatibles);
    if (is_compatibility || has_known_parts(code)) {
        int boundary = 0, options = UTF8PROC_DECOMPOSE | (is_compatibility ? UTF8PROC_COMPAT : 0);
        utf8proc_ssize_t count = utf8proc_decompose_char(code, out, SW_MAX_DECOMPOSITION,
                                                         (utf8proc_option_t)options, &boundary);
        if (count >= 1 && count <= SW_MAX_DECOMPOSITION) return (int)count;
    }
    out[0] = code;
    return 1;
}

int32_t sw_compose(int32_t starter, int32_t next)
{
    if (next == 0x11A7) return 0; /* a Hangul vowel, which utf8proc would swallow */
    int32_t pair[] = {starter, next};
    int options = UTF8PROC_COMPOSE | UTF8PROC_STABLE;
    bool is_joined = utf8proc_normalize_utf32(pair, 2, (utf8proc_option_t)options) == 1;
    return is_joined && has_known_parts(pair[0]) ? pair[0] : 0;
}

int sw_lowercase(int32_t code, int32_t out[SW_MAX_LOWERCASE])
{
    /* Capitals that came after Unicode 15. */
    static const struct {
        int32_t first, last, first_lower;
    } recent[] = {{0x1C89, 0x1C89, 0x1C8A},   {0xA7CB, 0xA7CB, 0x264},  {0xA7CC, 0xA7CC, 0xA7CD},
                  {0xA7CE, 0xA7CE, 0xA7CF},   {0xA7D2, 0xA7D2, 0xA7D3}, {0xA7D4, 0xA7D4, 0xA7D5},
                  {0xA7DA, 0xA7DA, 0xA7DB},   {0xA7DC, 0xA7DC, 0x19B},  {0x10D50, 0x10D65, 0x10D70},
                  {0x16EA0, 0x16EB8, 0x16EBB}};
    if (code == 0x130) { /* I with a dot above keeps its dot */
        out[0] = 'i';
        out[1] = 0x307;
        return 2;
    }
    out[0] = utf8proc_tolower(code);
    for (size_t i = 0; i < SW_COUNT_OF(recent) && code >= recent[i].first; i++)
        if (code <= recent[i].last) out[0] = recent[i].first_lower + (code - recent[i].first);
    return 1;
}
