/* Text to token ids and back, as the `tokenizers` library does it. A tokenizer never changes, so
 * threads may share one. It owns all that its functions return. Nothing here is collective. */
#ifndef SW_DATA_TOKENIZER_H
#define SW_DATA_TOKENIZER_H

#include "base/buffer.h"
#include "data/ids.h"
#include "data/records.h"

typedef struct sw_tokenizer sw_tokenizer;

typedef struct sw_tokenizer_info {
    int32_t vocab_size;                      /* the highest id, plus one */
    int32_t pad_id, unk_id, mask_id, eos_id; /* SW_NO_TOKEN where there is none */
    bool names_eos;        /* its files say which it is; else eos_id is GPT-2's, if it has that */
    sw_ids special;        /* all special tokens */
    sw_ids prefix, suffix; /* what goes around a text, such as [CLS] and [SEP] */
    /* A pair is pair_prefix, the first text, pair_middle, the second text and pair_suffix. With
     * types, type 1 starts after the first pair_middle_first_count tokens of pair_middle. */
    sw_ids pair_prefix, pair_middle, pair_suffix;
    bool pair_has_types;
    size_t pair_middle_first_count;
    bool spaces_words;   /* see sw_encoder_run_word() */
    uint64_t digest;     /* of its files */
    char class_name[64]; /* that it was loaded as, which config.json may decide; or empty */
} sw_tokenizer_info;

/* The way out where a tokenizer has more tokens than its model. */
#define SW_RESIZE_ADVICE                                                                           \
    "to make room for added tokens, train the model on text that has them, or call "               \
    "model.resize_token_embeddings(len(tokenizer)) and save_pretrained() in transformers"

/* The way out where a tokenizer's files are of a kind that only transformers reads. */
#define SW_CONVERT_ADVICE                                                                          \
    "AutoTokenizer.from_pretrained(MODEL).save_pretrained(FOLDER) in transformers writes a "       \
    "tokenizer.json"

/* Whether the folder has tokenizer.json, vocab.txt or merges.txt. */
bool sw_tokenizer_in_folder(const char *folder);

/* Loads it as transformers' AutoTokenizer does, which also goes by the folder's config.json. A part
 * that isn't implemented is refused by name, as SW_ERR_INPUT. Release `*out` with
 * sw_tokenizer_destroy(); it is NULL on failure. */
sw_status sw_tokenizer_load(const char *folder, sw_tokenizer **out);
/* The same where config.json is in another folder, as for an adapter. */
sw_status sw_tokenizer_load_for(const char *folder, const char *model_folder, sw_tokenizer **out);

/* Learns the vocab.txt of an uncased BERT tokenizer, with at most `vocab_size` tokens, from the
 * text records of `source`. The same text gives the same vocabulary, which starts with [PAD],
 * [UNK], [CLS], [SEP] and [MASK]; with no text records it has only those. Free `vocab_txt`, which
 * starts empty, whatever the outcome. */
sw_status sw_vocab_learn(const sw_data_source *source, int32_t vocab_size, sw_buffer *vocab_txt);
/* That tokenizer, with all of its files. `*out` is as for sw_tokenizer_load(). */
sw_status sw_tokenizer_from_vocab(const sw_buffer *vocab_txt, sw_tokenizer **out);

/* Accepts NULL. */
void sw_tokenizer_destroy(sw_tokenizer *tokenizer);

/* Shows `visit` the files from which transformers loads it: for a loaded tokenizer, those that it
 * came with. */
typedef sw_status (*sw_tokenizer_file_fn)(void *context, const char *name,
                                          const sw_buffer *contents);
sw_status sw_tokenizer_visit_files(const sw_tokenizer *tokenizer, sw_tokenizer_file_fn visit,
                                   void *context);

const sw_tokenizer_info *sw_tokenizer_get_info(const sw_tokenizer *tokenizer);

/* Appends the ids of UTF-8 text to `out`, between prefix and suffix if `add_special`. */
sw_status sw_tokenizer_encode(const sw_tokenizer *tokenizer, const char *text, size_t size,
                              bool add_special, sw_ids *out);
/* Appends the text of ids to `out`. Ids without a token are left out, and the bytes of an
 * unfinished character become U+FFFD. */
sw_status sw_tokenizer_decode(const sw_tokenizer *tokenizer, const int32_t *ids, size_t count,
                              bool skip_special, sw_buffer *out);

/* Encodes many texts on one thread, keeping its memory between them. */
typedef struct sw_encoder sw_encoder;

/* Borrows the tokenizer. Release `*out` with sw_encoder_destroy(), which accepts NULL. */
sw_status sw_encoder_create(const sw_tokenizer *tokenizer, sw_encoder **out);
void sw_encoder_destroy(sw_encoder *encoder);
/* Appends the ids of text that is known to be valid UTF-8, without prefix and suffix. */
sw_status sw_encoder_run(sw_encoder *encoder, const char *text, size_t size, sw_ids *out);
/* For text that goes on from other text, as a completion does. It gets no mark of a space at its
 * start, which tokenizers in SentencePiece's style give a text. */
sw_status sw_encoder_run_continuation(sw_encoder *encoder, const char *text, size_t size,
                                      sw_ids *out);
/* Also appends two numbers a token to `offsets`: its start and end in `text`, in bytes. They are
 * those of `tokenizers`: tokens that share a character each span all of it, and some tokenizers
 * leave a token's spaces out, so that a span may be empty. */
sw_status sw_encoder_run_with_offsets(sw_encoder *encoder, const char *text, size_t size,
                                      sw_ids *out, sw_ids *offsets);
/* For one word of a text that came split into words. GPT-2's and RoBERTa's tokenizers put a space
 * before it, as transformers' run_ner.py has them do. Others, such as ModernBERT's, put none.
 * `offsets` may be NULL. */
sw_status sw_encoder_run_word(sw_encoder *encoder, const char *word, size_t size, sw_ids *out,
                              sw_ids *offsets);

/* The vocabulary's spelling, such as "##ing", or NULL. */
const char *sw_tokenizer_token(const sw_tokenizer *tokenizer, int32_t id);
/* Or SW_NO_TOKEN. */
int32_t sw_tokenizer_id(const sw_tokenizer *tokenizer, const char *token);

#endif
