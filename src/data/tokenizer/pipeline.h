/* A tokenizer's insides, and the steps from its files to its stages. */
#ifndef SW_DATA_TOKENIZER_PIPELINE_H
#define SW_DATA_TOKENIZER_PIPELINE_H

#include "data/tokenizer.h"
#include "data/tokenizer/parts.h"

typedef enum sw_tokenizer_file {
    SW_TOKENIZER_JSON,
    SW_TOKENIZER_CONFIG_JSON,
    SW_SPECIAL_TOKENS_JSON,
    SW_ADDED_TOKENS_JSON,
    SW_VOCAB_JSON,
    SW_VOCAB_TXT, /* this one and those after it are not JSON */
    SW_MERGES_TXT,
    SW_CHAT_TEMPLATE,
    SW_TOKENIZER_FILE_COUNT
} sw_tokenizer_file;

struct sw_tokenizer {
    sw_tokenizer_info info;
    sw_added_tokens raw_added, normalized_added; /* cut out before and after the normalizer */
    sw_normalizer normalizer;
    sw_pre_tokenizer pre_tokenizer;
    sw_wordpiece wordpiece;
    sw_bpe bpe; /* the model instead, if the pre-tokenizer is byte-level */
    sw_string_map added_ids;
    const char **token_of_id;
    sw_buffer files[SW_TOKENIZER_FILE_COUNT]; /* for saving; no data where there is no file */
};

static inline const sw_string_map *sw_tokenizer_vocab(const sw_tokenizer *tokenizer)
{
    return tokenizer->pre_tokenizer.is_byte_level ? &tokenizer->bpe.vocab
                                                  : &tokenizer->wordpiece.vocab;
}

/* Sets up the stages and `info` of a zeroed tokenizer. `spec` is as in tokenizer.json, and
 * `settings`, which may be NULL, as in tokenizer_config.json. */
sw_status sw_tokenizer_assemble(sw_tokenizer *tokenizer, const json_t *spec,
                                const json_t *settings);

/* The spelling of a token that has a role, such as "mask_token". BERT's or GPT-2's is the
 * default. */
const char *sw_token_for_role(const json_t *settings, const char *role);

/* The tokenizer.json that stands for a vocab.txt. `added`, as in added_tokens.json, may be NULL.
 * Release `*out` with json_decref(); it is NULL on failure. */
sw_status sw_spec_from_vocab(const sw_buffer *vocab_txt, const json_t *settings, json_t *added,
                             json_t **out);

/* The same for a vocab.json and a merges.txt. */
sw_status sw_spec_from_merges(json_t *vocab, const sw_buffer *merges_txt, const json_t *settings,
                              json_t *added, json_t **out);

#endif
