/* The stages of a tokenizer, in the order that text passes them. Each starts from {0}, and is read
 * from its own member of tokenizer.json, which may be NULL. All text is valid UTF-8. */
#ifndef SW_DATA_TOKENIZER_PARTS_H
#define SW_DATA_TOKENIZER_PARTS_H

#include "base/json.h"
#include "data/tokenizer.h"
#include "data/tokenizer/bpe.h"
#include "data/tokenizer/byte_spelling.h"
#include "data/tokenizer/normal_form.h"
#include "data/tokenizer/regex.h"

#define SW_MAX_TOKEN_ID ((1 << 24) - 1)
#define SW_MAX_STEPS 8 /* in one stage */

/* What several stages share. */

/* Whether the part's "type" is this one. */
bool sw_part_is(const json_t *spec, const char *type);
sw_status sw_part_refuse(const json_t *spec, const char *part);
sw_status sw_part_read_id(const json_t *value, const char *token, int32_t *out);
sw_status sw_part_read_pattern(const json_t *spec, const char *part, sw_regex **out);

typedef struct sw_character {
    char text[5];
    size_t size;
} sw_character;

sw_status sw_part_read_character(const json_t *spec, const char *key, const char *part,
                                 sw_character *out);

typedef struct sw_metaspace {
    sw_character mark; /* stands for a space */
    enum {
        SW_PREPEND_NEVER,
        SW_PREPEND_FIRST,
        SW_PREPEND_ALWAYS
    } prepends;
    bool splits;
} sw_metaspace;

sw_status sw_metaspace_read(sw_metaspace *metaspace, const json_t *spec);

typedef struct sw_replacement {
    sw_regex *pattern;
    char *content;
} sw_replacement;

/* A few replacements in a row could fill any memory. */
#define SW_MAX_GROWTH 64

static inline size_t sw_growth_limit(size_t size)
{
    return SW_MAX_GROWTH * (size + 16);
}

sw_status sw_replacement_read(sw_replacement *replacement, const json_t *spec);
/* Appends to `out`, and fails rather than grow it past the limit. */
sw_status sw_replacement_apply(const sw_replacement *replacement, sw_search *search,
                               sw_passage passage, size_t size_limit, sw_rewrite *out);
void sw_replacement_free(sw_replacement *replacement);

/* Added tokens: strings that are cut out whole, wherever they stand. */

typedef struct sw_added_token {
    int32_t id;
    bool single_word, lstrip, rstrip;
} sw_added_token;

typedef struct sw_added_tokens {
    sw_string_map edges;
    sw_added_token *tokens;
    size_t count, capacity;
    bool starts_with[256];
} sw_added_tokens;

sw_status sw_added_tokens_add(sw_added_tokens *added, const char *pattern, size_t size,
                              sw_added_token token);
/* The id of the leftmost, longest one at or after `*from`. If there is none, SW_NO_TOKEN and an
 * empty span at the end. `from` and `span` start from zero, and carry on from call to call. A token
 * may lie in the white space that the one before it stripped. */
int32_t sw_added_tokens_next(const sw_added_tokens *added, sw_passage passage, size_t *from,
                             sw_text_span *span);
void sw_added_tokens_free(sw_added_tokens *added);

/* Normalizer: BertNormalizer, Lowercase, NFC, NFD, NFKC, NFKD, Replace, Prepend, Strip, or a
 * Sequence of them. */

typedef struct sw_bert_normalizer {
    bool clean, space_ideographs, strip_accents, lowercase;
    uint8_t ascii[128]; /* what each becomes; 128 or more if it is dropped */
} sw_bert_normalizer;

/* Also reads a Lowercase. */
sw_status sw_bert_normalizer_read(sw_bert_normalizer *normalizer, const json_t *spec);
/* Appends to `out`. `waiting` is empty, and only lends its memory. */
sw_status sw_bert_normalizer_apply(const sw_bert_normalizer *normalizer, sw_decomposition *waiting,
                                   sw_passage passage, sw_rewrite *out);

typedef struct sw_normalize_step {
    enum {
        SW_NORMALIZE_AS_BERT,
        SW_NORMALIZE_TO_FORM,
        SW_NORMALIZE_BY_REPLACING,
        SW_NORMALIZE_BY_PREPENDING,
        SW_NORMALIZE_BY_STRIPPING
    } kind;
    sw_bert_normalizer bert;
    sw_normal_form form;
    sw_replacement replacement;
    char *start;
    bool strips_left, strips_right;
} sw_normalize_step;

typedef struct sw_normalizer {
    sw_normalize_step steps[SW_MAX_STEPS];
    int step_count;
} sw_normalizer;

/* One for each thread. */
typedef struct sw_normalizer_scratch {
    sw_rewrite results[2];
    sw_decomposition run;
    sw_search search;
    bool is_continuation; /* Prepend is left out */
} sw_normalizer_scratch;

sw_status sw_normalizer_read(sw_normalizer *normalizer, const json_t *spec);
/* Points `passage` at the result, which lasts until `scratch` is used again. */
sw_status sw_normalizer_apply(const sw_normalizer *normalizer, sw_normalizer_scratch *scratch,
                              sw_passage *passage);
void sw_normalizer_scratch_free(sw_normalizer_scratch *scratch);
void sw_normalizer_free(sw_normalizer *normalizer);

/* Pre-tokenizer: BertPreTokenizer, Digits, Split, Metaspace, ByteLevel, or a Sequence of them. */

/* What becomes of the matches. */
typedef enum sw_split_behavior {
    SW_SPLIT_ISOLATED,
    SW_SPLIT_REMOVED,
    SW_SPLIT_MERGED_WITH_PREVIOUS,
    SW_SPLIT_MERGED_WITH_NEXT,
    SW_SPLIT_CONTIGUOUS
} sw_split_behavior;

typedef struct sw_split_step {
    enum {
        SW_SPLIT_AS_BERT,
        SW_SPLIT_AT_DIGITS,
        SW_SPLIT_AT_METASPACES,
        SW_SPLIT_BY_PATTERN
    } kind;
    bool isolates_digits;
    sw_metaspace metaspace;
    sw_regex *regex; /* NULL leaves the text whole */
    sw_split_behavior behavior;
    bool adds_space, is_inverted;
} sw_split_step;

typedef struct sw_pre_tokenizer {
    sw_split_step steps[SW_MAX_STEPS]; /* each splits the pieces of the one before */
    int step_count;
    bool is_byte_level;
    bool marks_first; /* a step treats the start of the caller's text differently */
    uint8_t ascii_kind[128];
} sw_pre_tokenizer;

sw_status sw_pre_tokenizer_read(sw_pre_tokenizer *pre_tokenizer, const json_t *spec);
void sw_pre_tokenizer_free(sw_pre_tokenizer *pre_tokenizer);

/* One thread's use of a pre-tokenizer. Set the first three members. */
typedef struct sw_splitter {
    const sw_pre_tokenizer *pre_tokenizer;
    sw_status (*take_word)(void *context, const sw_passage *word);
    void *context;
    const char *first;    /* the caller's text, for a passage without origins */
    bool is_continuation; /* Metaspace prepends nothing to the next piece */
    sw_search searches[SW_MAX_STEPS];
    sw_rewrite spaced[SW_MAX_STEPS];
} sw_splitter;

/* Hands over the words in order. None is empty. */
sw_status sw_splitter_run(sw_splitter *splitter, const sw_passage *passage);
void sw_splitter_free(sw_splitter *splitter);

/* Model: WordPiece, or the BPE of bpe.h. */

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
/* `sizes`, which may be NULL, gets how many bytes each token covers. */
sw_status sw_wordpiece_encode(const sw_wordpiece *model, const char *word, size_t size, sw_ids *out,
                              sw_ids *sizes);
void sw_wordpiece_free(sw_wordpiece *model);

/* Post-processor: TemplateProcessing, BertProcessing, RobertaProcessing, ByteLevel, or a Sequence
 * of them. */

typedef struct sw_offset_trimming {
    bool is_active;         /* a token's offsets leave out the spaces at its ends */
    bool keeps_first_space; /* but for one at the start of the text */
} sw_offset_trimming;

/* Fills in what goes around a text and a pair. */
sw_status sw_post_processor_read(const json_t *spec, sw_tokenizer_info *info,
                                 sw_offset_trimming *trimming);

/* Decoder: one of these, or a Sequence of them. */

typedef enum sw_decode_kind {
    SW_DECODE_BYTE_LEVEL,
    SW_DECODE_WORDPIECE,
    SW_DECODE_METASPACE,
    SW_DECODE_BYTE_FALLBACK,
    SW_DECODE_BY_REPLACING,
    SW_DECODE_BY_FUSING,
    SW_DECODE_BY_STRIPPING
} sw_decode_kind;

typedef struct sw_decode_step {
    sw_decode_kind kind;
    char *prefix;
    bool cleans_up;
    sw_metaspace metaspace;
    sw_replacement replacement;
    sw_character stripped;
    int64_t left_count, right_count;
} sw_decode_step;

typedef struct sw_decoder {
    bool is_present; /* or else tokens are joined with spaces */
    sw_decode_step steps[SW_MAX_STEPS];
    int step_count;
} sw_decoder;

sw_status sw_decoder_read(sw_decoder *decoder, const json_t *spec);
/* Appends the text of the tokens. */
sw_status sw_decoder_run(const sw_decoder *decoder, const char *const *tokens, size_t count,
                         sw_buffer *out);
void sw_decoder_free(sw_decoder *decoder);

#endif
