#include "data/tokenizer/regex.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>
#include <string.h>
#include <utf8proc.h>

#include "base/numbers.h"
#include "data/tokenizer/unicode.h"
#include "data/utf8.h"

/* Far more backtracking than a sound pattern needs for one match. */
#define STEPS_AT_LEAST 100000
#define STEPS_A_BYTE 16

/* The first construct that means something else to PCRE2, or NULL. */
static const char *find_foreign(const char *pattern)
{
    bool in_class = false;
    for (const char *at = pattern; *at; at++) {
        if (*at == '\\' && at[1]) {
            if (strchr("bBhHvVwWCKQ", at[1])) return at;
            at++;
            if (strchr("pPx", *at) && at[1] == '{' && strchr(at, '}')) at = strchr(at, '}');
        } else if (in_class) {
            if (*at == '[' || (at[0] == '&' && at[1] == '&')) return at;
            in_class = *at != ']';
        } else if (strncmp(at, "}+", 2) == 0 || strncmp(at, "{,", 2) == 0 ||
                   strncmp(at, "(?m", 3) == 0 || strncmp(at, "(*", 2) == 0) {
            return at;
        } else {
            in_class = *at == '[';
        }
    }
    return NULL;
}

sw_status sw_regex_compile(const char *pattern, bool is_literal, sw_regex **out)
{
    *out = NULL;
    const char *foreign = is_literal ? NULL : find_foreign(pattern);
    if (foreign)
        return SW_FAIL(SW_ERR_INPUT, "the pattern's \"%.3s\" at byte %td is not supported", foreign,
                       foreign - pattern + 1);
    int error;
    PCRE2_SIZE offset;
    uint32_t flags = is_literal ? PCRE2_LITERAL : PCRE2_UCP | PCRE2_MULTILINE;
    pcre2_code *code = pcre2_compile((PCRE2_SPTR)pattern, PCRE2_ZERO_TERMINATED, flags | PCRE2_UTF,
                                     &error, &offset, NULL);
    if (!code) {
        PCRE2_UCHAR message[128];
        pcre2_get_error_message(error, message, sizeof message);
        return SW_FAIL(SW_ERR_INPUT, "the pattern is not valid at byte %zu: %s", offset + 1,
                       (const char *)message);
    }
    pcre2_jit_compile(code, PCRE2_JIT_COMPLETE); /* without it, matching is only slower */
    *out = (sw_regex *)code;
    return SW_OK;
}

void sw_regex_destroy(sw_regex *regex)
{
    pcre2_code_free((pcre2_code *)regex);
}

/* PCRE2 may know an older Unicode than Oniguruma, so it searches a copy in which each recent
 * character is replaced by an old one of the same category and size. */
static sw_status disguise_recent(sw_search *search, const char *text, size_t size)
{
    for (size_t at = 0; at < size;) {
        size_t start = at;
        int32_t code = sw_utf8_next(text, &at), stand_in = code < 0x80 ? code : sw_stand_in(code);
        if (stand_in == code) continue;
        if (search->text == text) {
            search->copy.size = 0;
            SW_TRY(sw_buffer_append(&search->copy, text, size));
            search->text = search->copy.data;
        }
        utf8proc_encode_char(stand_in, (utf8proc_uint8_t *)search->copy.data + start);
    }
    return SW_OK;
}

sw_status sw_search_start(sw_search *search, const char *text, size_t size)
{
    if (!search->match) search->match = pcre2_match_data_create(1, NULL);
    if (!search->limits) search->limits = pcre2_match_context_create(NULL);
    if (!search->match || !search->limits)
        return SW_FAIL(SW_ERR_MEMORY, "out of memory for a search");
    int64_t steps = sw_min(STEPS_AT_LEAST + STEPS_A_BYTE * (int64_t)size, UINT32_MAX);
    pcre2_set_match_limit(search->limits, (uint32_t)steps);
    search->text = text;
    search->size = size;
    return disguise_recent(search, text, size);
}

sw_status sw_search_next(sw_search *search, const sw_regex *regex, size_t from, sw_text_span *span)
{
    int result = pcre2_match((const pcre2_code *)regex, (PCRE2_SPTR)search->text, search->size,
                             from, PCRE2_NO_UTF_CHECK, search->match, search->limits);
    *span = (sw_text_span){search->size, search->size};
    if (result == PCRE2_ERROR_NOMATCH) return SW_OK;
    if (result < 0)
        return SW_FAIL(SW_ERR_INPUT, "the tokenizer's pattern backtracks too much on this text");
    const PCRE2_SIZE *found = pcre2_get_ovector_pointer(search->match);
    *span = (sw_text_span){found[0], found[1]};
    return SW_OK;
}

void sw_search_free(sw_search *search)
{
    pcre2_match_data_free(search->match);
    pcre2_match_context_free(search->limits);
    sw_buffer_free(&search->copy);
}
