#include "data/tokenizer/regex.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>
#include <string.h>
#include <utf8proc.h>

#include "base/memory.h"
#include "base/numbers.h"
#include "data/tokenizer/unicode.h"
#include "data/utf8.h"

/* Far more backtracking than a sound pattern needs for one match. */
#define STEPS_AT_LEAST 100000
#define STEPS_A_BYTE 16

struct sw_regex {
    pcre2_code *code; /* NULL for a literal */
    bool is_native;   /* compiled to machine code; without that, matching is only slower */
    size_t literal_size;
    char literal[];
};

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

static sw_status compile(sw_regex *regex, const char *pattern)
{
    const char *foreign = find_foreign(pattern);
    if (foreign)
        return SW_FAIL(SW_ERR_INPUT, "the pattern's \"%.3s\" at byte %td is not supported", foreign,
                       foreign - pattern + 1);
    int error;
    PCRE2_SIZE offset;
    uint32_t flags = PCRE2_UTF | PCRE2_UCP | PCRE2_MULTILINE;
    regex->code =
        pcre2_compile((PCRE2_SPTR)pattern, PCRE2_ZERO_TERMINATED, flags, &error, &offset, NULL);
    if (!regex->code) {
        PCRE2_UCHAR message[128];
        pcre2_get_error_message(error, message, sizeof message);
        return SW_FAIL(SW_ERR_INPUT, "the pattern is not valid at byte %zu: %s", offset + 1,
                       (const char *)message);
    }
    size_t native_size = 0;
    pcre2_jit_compile(regex->code, PCRE2_JIT_COMPLETE);
    pcre2_pattern_info(regex->code, PCRE2_INFO_JITSIZE, &native_size);
    regex->is_native = native_size > 0;
    return SW_OK;
}

sw_status sw_regex_compile(const char *pattern, bool is_literal, sw_regex **out)
{
    size_t literal_size = is_literal ? strlen(pattern) : 0;
    sw_regex *regex = *out = sw_calloc(1, sizeof *regex + literal_size);
    if (!regex) return SW_ERR_MEMORY;
    regex->literal_size = literal_size;
    memcpy(regex->literal, pattern, literal_size);
    sw_status status = literal_size > 0 ? SW_OK : compile(regex, pattern);
    if (status == SW_OK) return SW_OK;
    sw_regex_destroy(regex);
    *out = NULL;
    return status;
}

void sw_regex_destroy(sw_regex *regex)
{
    if (regex) pcre2_code_free(regex->code);
    sw_free(regex);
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

sw_status sw_search_start(sw_search *search, const sw_regex *regex, const char *text, size_t size)
{
    search->regex = regex;
    search->text = text;
    search->size = size;
    search->from = 0;
    search->is_after_match = false;
    if (!regex->code) return SW_OK;
    if (!search->match) search->match = pcre2_match_data_create(1, NULL);
    if (!search->limits) search->limits = pcre2_match_context_create(NULL);
    if (!search->match || !search->limits)
        return SW_FAIL(SW_ERR_MEMORY, "out of memory for a search");
    int64_t steps = sw_min(STEPS_AT_LEAST + STEPS_A_BYTE * (int64_t)size, UINT32_MAX);
    pcre2_set_match_limit(search->limits, (uint32_t)steps);
    return disguise_recent(search, text, size);
}

static bool find_literal(const sw_search *search, sw_text_span *span)
{
    const sw_regex *regex = search->regex;
    const char *found = memmem(search->text + search->from, search->size - search->from,
                               regex->literal, regex->literal_size);
    if (!found) return false;
    span->begin = (size_t)(found - search->text);
    span->end = span->begin + regex->literal_size;
    return true;
}

static sw_status find_pattern(const sw_search *search, size_t from, sw_text_span *span, bool *found)
{
    const sw_regex *regex = search->regex;
    int result = (regex->is_native ? pcre2_jit_match : pcre2_match)(
        regex->code, (PCRE2_SPTR)search->text, search->size, from, PCRE2_NO_UTF_CHECK,
        search->match, search->limits);
    *found = result >= 0;
    if (result == PCRE2_ERROR_NOMATCH) return SW_OK;
    if (result < 0)
        return SW_FAIL(SW_ERR_INPUT, "the tokenizer's pattern backtracks too much on this text");
    const PCRE2_SIZE *bounds = pcre2_get_ovector_pointer(search->match);
    *span = (sw_text_span){bounds[0], bounds[1]};
    return SW_OK;
}

sw_status sw_search_next(sw_search *search, sw_text_span *span, bool *found)
{
    size_t from = search->from;
    if (search->regex->code)
        SW_TRY(find_pattern(search, from, span, found));
    else
        *found = find_literal(search, span);
    if (*found && span->end == from && search->is_after_match) {
        *found = from < search->size;
        if (*found) sw_utf8_next(search->text, &from);
        if (*found) SW_TRY(find_pattern(search, from, span, found));
    }
    if (!*found) *span = (sw_text_span){search->size, search->size};
    search->from = span->end;
    search->is_after_match = true;
    return SW_OK;
}

void sw_search_free(sw_search *search)
{
    pcre2_match_data_free(search->match);
    pcre2_match_context_free(search->limits);
    sw_buffer_free(&search->copy);
}
