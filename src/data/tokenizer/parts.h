/* The stages of a tokenizer, in the order that text passes them. Each starts from {0}, and is read
 * from its own member of tokenizer.json, which may be NULL. All text is valid UTF-8. */
#ifndef SW_DATA_TOKENIZER_PARTS_H
#define SW_DATA_TOKENIZER_PARTS_H

#include "base/json.h"
#include "data/ids.h"
#include "data/tokenizer/string_map.h"

#define SW_MAX_TOKEN_ID ((1 << 24) - 1)

/* Bytes [begin, end) of a text. */
typedef struct sw_span {
    size_t begin, end;
} sw_span;

/* Whether the part's "type" is this one. */
bool sw_part_is(const json_t *spec, const char *type);
sw_status sw_part_refuse(const json_t *spec, const char *part);
sw_status sw_part_read_id(const json_t *value, const char *token, int32_t *out);

/* Added tokens: strings that are cut out whole, wherever they stand. */

typedef struct sw_added_token {
    int32_t id;
    bool single_word, lstrip, rstrip;
} sw_added_token;

typedef struct sw_added_tokens {
    sw_string_map patterns; /* to an index in `tokens` */
    sw_added_token *tokens;
    size_t capacity;
    sw_ids sizes; /* of the patterns, each once */
    bool starts_with[256];
} sw_added_tokens;

sw_status sw_added_tokens_add(sw_added_tokens *added, const char *pattern, size_t size,
                              sw_added_token token);
/* The id of the leftmost, longest one at or after `from`. If there is none, SW_NO_TOKEN and an
 * empty span at the end. */
int32_t sw_added_tokens_next(const sw_added_tokens *added, const char *text, size_t size,
                             size_t from, sw_span *span);
void sw_added_tokens_free(sw_added_tokens *added);

/* Normalizer: none, or BertNormalizer. */

typedef struct sw_normalizer {
    bool clean, space_ideographs, strip_accents, lowercase;
    uint8_t ascii[128]; /* what each becomes; 128 or more if it is dropped */
} sw_normalizer;

sw_status sw_normalizer_read(sw_normalizer *normalizer, const json_t *spec);
/* Replaces the contents of `out`. */
sw_status sw_normalizer_apply(const sw_normalizer *normalizer, const char *text, size_t size,
                              sw_buffer *out);

/* Pre-tokenizer: BertPreTokenizer. */

typedef struct sw_pre_tokenizer {
    uint8_t ascii_kind[128];
} sw_pre_tokenizer;

sw_status sw_pre_tokenizer_read(sw_pre_tokenizer *pre_tokenizer, const json_t *spec);
/* Moves `word`, which starts as {0}, to the next word. False if there is none. */
bool sw_pre_tokenizer_next(const sw_pre_tokenizer *pre_tokenizer, const char *text, size_t size,
                           sw_span *word);

/* Model: WordPiece. */

typedef struct sw_wordpiece {
    sw_string_map vocab;
    sw_string_map continuations; /* the tokens that have the prefix, without it */
    char *prefix;
    int32_t unk_id;
    int64_t max_word_chars;
} sw_wordpiece;

sw_status sw_wordpiece_read(sw_wordpiece *model, const json_t *spec);
sw_status sw_wordpiece_add(sw_wordpiece *model, const char *token, size_t size, int32_t id);
/* The longest piece of the word from `at` on, whose key_size is its length there; or NULL. */
const sw_string_entry *sw_wordpiece_match(const sw_wordpiece *model, const char *word, size_t size,
                                          size_t at);
bool sw_wordpiece_is_too_long(const sw_wordpiece *model, const char *word, size_t size);
sw_status sw_wordpiece_encode(const sw_wordpiece *model, const char *word, size_t size,
                              sw_ids *out);
/* Appends a token to the text of those before it. */
sw_status sw_wordpiece_decode(const sw_wordpiece *model, const char *token, bool is_first,
                              sw_buffer *out);
void sw_wordpiece_free(sw_wordpiece *model);

/* Post-processor: none, TemplateProcessing or BertProcessing, for one text. */

sw_status sw_post_processor_read(const json_t *spec, sw_ids *prefix, sw_ids *suffix);

#endif
