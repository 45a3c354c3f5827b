/* The stages of a tokenizer, in the order that text passes them. Each starts from {0}, and is read
 * from its own member of tokenizer.json, which may be NULL. All text is valid UTF-8. */
#ifndef SW_DATA_TOKENIZER_PARTS_H
#define SW_DATA_TOKENIZER_PARTS_H

#include "base/json.h"
#include "data/ids.h"
#include "data/tokenizer/regex.h"
#include "data/tokenizer/string_map.h"

#define SW_MAX_TOKEN_ID ((1 << 24) - 1)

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
                             size_t from, sw_text_span *span);
void sw_added_tokens_free(sw_added_tokens *added);

/* Normalizer: none, or BertNormalizer. */

typedef struct sw_normalizer {
    bool is_active, clean, space_ideographs, strip_accents, lowercase;
    uint8_t ascii[128]; /* what each becomes; 128 or more if it is dropped */
} sw_normalizer;

sw_status sw_normalizer_read(sw_normalizer *normalizer, const json_t *spec);
/* Replaces the contents of `out`. */
sw_status sw_normalizer_apply(const sw_normalizer *normalizer, const char *text, size_t size,
                              sw_buffer *out);

/* Pre-tokenizer: BertPreTokenizer, Digits, Split, ByteLevel, or a Sequence of them. */

#define SW_MAX_SPLIT_STEPS 8

typedef struct sw_split_step {
    enum {
        SW_SPLIT_AS_BERT,
        SW_SPLIT_AT_DIGITS,
        SW_SPLIT_BY_PATTERN
    } kind;
    bool isolates_digits;
    sw_regex *regex; /* NULL leaves the text whole */
    bool adds_space, drops_matches, drops_gaps;
} sw_split_step;

typedef struct sw_pre_tokenizer {
    sw_split_step steps[SW_MAX_SPLIT_STEPS]; /* each splits the pieces of the one before */
    int step_count;
    bool is_byte_level;
    uint8_t ascii_kind[128];
} sw_pre_tokenizer;

sw_status sw_pre_tokenizer_read(sw_pre_tokenizer *pre_tokenizer, const json_t *spec);
void sw_pre_tokenizer_free(sw_pre_tokenizer *pre_tokenizer);

/* One thread's use of a pre-tokenizer. Set the first three members. */
typedef struct sw_splitter {
    const sw_pre_tokenizer *pre_tokenizer;
    sw_status (*take_word)(void *context, const char *word, size_t size);
    void *context;
    sw_search searches[SW_MAX_SPLIT_STEPS];
    sw_buffer spaced;
} sw_splitter;

/* Hands over the words in order. None is empty. */
sw_status sw_splitter_run(sw_splitter *splitter, const char *text, size_t size);
void sw_splitter_free(sw_splitter *splitter);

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

/* Model: BPE, after a ByteLevel pre-tokenizer. */

typedef struct sw_bpe {
    sw_string_map vocab;
    sw_string_map whole_words; /* the bytes of words that become one token, to its id */
    struct sw_merge *merges;   /* a hash table by pair of ids */
    size_t merge_slot_count;
    int32_t id_of_byte[256];
    int32_t unk_id;
    bool fuses_unknowns;
} sw_bpe;

/* One for each thread. */
typedef struct sw_bpe_scratch {
    struct sw_symbol *symbols;
    uint64_t *queue;
    size_t symbol_capacity, queue_capacity, queued;
} sw_bpe_scratch;

sw_status sw_bpe_read(sw_bpe *model, const json_t *spec);
sw_status sw_bpe_encode(const sw_bpe *model, sw_bpe_scratch *scratch, const char *word, size_t size,
                        sw_ids *out);
/* Appends a token's bytes, which may be a part of a character. */
sw_status sw_bpe_decode(const char *token, sw_buffer *out);
void sw_bpe_scratch_free(sw_bpe_scratch *scratch);
void sw_bpe_free(sw_bpe *model);

/* Post-processor, for one text: none, TemplateProcessing, BertProcessing, RobertaProcessing,
 * ByteLevel, or a Sequence of them. */

sw_status sw_post_processor_read(const json_t *spec, sw_ids *prefix, sw_ids *suffix);

#endif
