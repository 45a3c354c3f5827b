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
    bool is_bpe; /* which of the two models it has */
    sw_wordpiece wordpiece;
    sw_bpe bpe;
    sw_offset_trimming trimming;
    sw_decoder decoder;
    sw_string_map added_ids;
    sw_string_map normalized_ids; /* of added tokens, which are decoded in that spelling */
    const char **token_of_id;
    sw_buffer files[SW_TOKENIZER_FILE_COUNT]; /* for saving; no data where there is no file */
};

static inline const sw_string_map *sw_tokenizer_vocab(const sw_tokenizer *tokenizer)
{
    return tokenizer->is_bpe ? &tokenizer->bpe.vocab : &tokenizer->wordpiece.vocab;
}

/* Sets up the stages and `info` of a zeroed tokenizer. `spec` is as in tokenizer.json, and
 * `settings`, which may be NULL, as in tokenizer_config.json. */
sw_status sw_tokenizer_assemble(sw_tokenizer *tokenizer, const json_t *spec,
                                const json_t *settings);

/* The spelling of a token that has a role, such as "mask_token". BERT's or GPT-2's is the
 * default. */
const char *sw_token_for_role(const json_t *settings, const char *role);

/* The "type" of a model, which old files leave out. */
const char *sw_model_type(const json_t *spec);

/* Release the `*out` of these with json_decref(), whatever the outcome. */

/* The members of a tokenizer.json, from the normalizer to the model, for BERT's class. */
sw_status sw_bert_stages(json_t *vocab, const json_t *settings, json_t *post_processor,
                         json_t **out);
/* The whole tokenizer.json for what sw_vocab_learn() made. */
sw_status sw_spec_from_learned(const sw_buffer *vocab_txt, json_t **out);
/* As much of one as a vocab.txt tells, or a vocab.json with merges.txt. A class adds the rest. */
sw_status sw_spec_from_vocab(const sw_buffer *vocab_txt, json_t **out);
sw_status sw_spec_from_merges(json_t *vocab, const sw_buffer *merges_txt, json_t **out);

#endif
