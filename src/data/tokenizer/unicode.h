/* Character properties as the `tokenizers` library has them. Its categories and normal forms are
 * those of an older Unicode than utf8proc's, and its case mappings those of a newer one. */
#ifndef SW_DATA_TOKENIZER_UNICODE_H
#define SW_DATA_TOKENIZER_UNICODE_H

#include <stdbool.h>
#include <stdint.h>

/* Code points that one can become. */
#define SW_MAX_DECOMPOSITION 18
#define SW_MAX_LOWERCASE 2

/* Not tab, LF or CR. */
bool sw_is_control(int32_t code);
/* Category P, and all ASCII that is visible and not a letter or digit. */
bool sw_is_punctuation(int32_t code);
bool sw_is_accent(int32_t code);
bool sw_is_cjk_ideograph(int32_t code);
/* Category N. Not for ASCII. */
bool sw_is_numeric(int32_t code);
/* A character of the same size in UTF-8 that any PCRE2 classes as Oniguruma does `code`. */
int32_t sw_stand_in(int32_t code);
/* As \w in a regular expression. */
bool sw_is_word_character(int32_t code);
int sw_combining_class(int32_t code);

/* These return how many code points they wrote. */
int sw_decompose(int32_t code, bool is_compatibility, int32_t out[SW_MAX_DECOMPOSITION]);
int sw_lowercase(int32_t code, int32_t out[SW_MAX_LOWERCASE]);
/* The character that NFC makes of the two, or 0. */
int32_t sw_compose(int32_t starter, int32_t next);

#endif
