/* What transformers makes of a tokenizer's files. Most of its classes keep only the vocabulary of
 * tokenizer.json, and build the stages anew from tokenizer_config.json, here called `settings`.
 * A model is used with the result, so it must be trained with it. */
#ifndef SW_DATA_TOKENIZER_CLASSES_H
#define SW_DATA_TOKENIZER_CLASSES_H

#include "base/json.h"

/* The class that follows tokenizer.json. */
#define SW_GENERIC_CLASS "TokenizersBackend"

typedef enum sw_vocab_kind {
    SW_VOCAB_WORDPIECE,
    SW_VOCAB_BYTE_PAIRS,
    SW_VOCAB_CHARACTER_PAIRS,
    SW_VOCAB_OTHER
} sw_vocab_kind;

/* In the order in which transformers gives new ones their ids. */
#define SW_ROLE_COUNT 7
extern const char *const sw_role_names[SW_ROLE_COUNT];

typedef struct sw_tokenizer_class {
    const char *name;
    sw_vocab_kind kind;
    const char *default_roles[SW_ROLE_COUNT];
    /* Replaces members of `spec`, whose added tokens are final. */
    sw_status (*build)(json_t *spec, const json_t *settings);
    bool gives_types;         /* to the model, for a pair */
    bool spaces_words;        /* takes add_prefix_space=True for a text that came split */
    bool resets_special_ones; /* their lstrip and the like */
} sw_tokenizer_class;

/* The name in the files, or NULL. Either of them may be NULL. */
const char *sw_class_name_stated(const json_t *settings, const json_t *model_config);
/* The name that AutoTokenizer goes by, or NULL if nothing tells. */
const char *sw_class_name_chosen(const json_t *settings, const json_t *model_config);
/* NULL if the class isn't known here, or isn't for that kind of vocabulary. */
const sw_tokenizer_class *sw_class_find(const char *name, sw_vocab_kind kind);
sw_vocab_kind sw_vocab_kind_of(const json_t *spec);

/* Replaces the "added_tokens" of `spec` with those of all the files and the special tokens of
 * `settings`, numbered as transformers does. `class` and `added_tokens_json` may be NULL. */
sw_status sw_gather_added_tokens(json_t *spec, json_t *settings, const sw_tokenizer_class *class,
                                 json_t *added_tokens_json);

/* The post-processor for add_bos_token and add_eos_token. */
sw_status sw_add_start_and_end(json_t *spec, const json_t *settings);

#endif
