/* The regular expressions of tokenizer.json, which are Oniguruma's, run by PCRE2. */
#ifndef SW_DATA_TOKENIZER_REGEX_H
#define SW_DATA_TOKENIZER_REGEX_H

#include <stdbool.h>

#include "base/buffer.h"

/* Bytes [begin, end) of a text. */
typedef struct sw_text_span {
    size_t begin, end;
} sw_text_span;

typedef struct sw_regex sw_regex;

/* One thread's search through a text. Start from {0}. */
typedef struct sw_search {
    void *match, *limits;
    const sw_regex *regex;
    const char *text;
    size_t size, from;
    bool is_after_match;
    sw_buffer copy;
} sw_search;

/* Refuses syntax that the two libraries read differently. Release `*out` with sw_regex_destroy(),
 * which accepts NULL. */
sw_status sw_regex_compile(const char *pattern, bool is_literal, sw_regex **out);
void sw_regex_destroy(sw_regex *regex);

/* Borrows valid UTF-8 until the next start. */
sw_status sw_search_start(sw_search *search, const sw_regex *regex, const char *text, size_t size);
/* The next match, which is not an empty one right after another. If none is found, the span is an
 * empty one at the end. */
sw_status sw_search_next(sw_search *search, sw_text_span *span, bool *found);
void sw_search_free(sw_search *search);

#endif
