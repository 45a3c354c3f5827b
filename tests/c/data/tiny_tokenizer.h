/* Small tokenizer.json files for tests and fuzzers. */
#ifndef SW_TESTS_DATA_TINY_TOKENIZER_H
#define SW_TESTS_DATA_TINY_TOKENIZER_H

#include <stdio.h>

#include "base/buffer.h"

/* In the two of BPE, a byte's id is its value, and these follow. */
enum {
    TINY_THE = 257,
    TINY_END = 259,
    TINY_START = 260,
    TINY_VOCAB_SIZE = 261
};

typedef enum tiny_family {
    TINY_GPT2,
    TINY_LLAMA,
    TINY_BERT,
    TINY_FAMILY_COUNT
} tiny_family;

#define TINY_BERT_JSON                                                                             \
    "{\"normalizer\":{\"type\":\"BertNormalizer\"},\"pre_tokenizer\":{\"type\":"                   \
    "\"BertPreTokenizer\"},"                                                                       \
    "\"post_processor\":{\"type\":\"BertProcessing\",\"cls\":[\"[CLS]\",2],\"sep\":[\"[SEP]\",3]}" \
    ","                                                                                            \
    "\"added_tokens\":[{\"id\":4,\"content\":\"[MASK]\",\"special\":true,\"lstrip\":true},"        \
    "{\"id\":10,\"content\":\"New\",\"single_word\":true,\"rstrip\":true}],"                       \
    "\"model\":{\"type\":\"WordPiece\",\"vocab\":{\"[PAD]\":0,\"[UNK]\":1,\"[CLS]\":2,\"[SEP]\":"  \
    "3,"                                                                                           \
    "\"[MASK]\":4,\"a\":5,\"b\":6,\"c\":7,\"##b\":8,\".\":9}}}"

#define TINY_GPT2_STAGES "{\"pre_tokenizer\":{\"type\":\"ByteLevel\",\"add_prefix_space\":false},"

#define TINY_LLAMA_STAGES                                                                          \
    "{\"pre_tokenizer\":{\"type\":\"Sequence\",\"pretokenizers\":[{\"type\":\"Digits\","           \
    "\"individual_digits\":true},{\"type\":\"Split\",\"behavior\":\"Isolated\",\"pattern\":"       \
    "{\"Regex\":\"(?i:'s)| ?\\\\p{L}+|\\\\s+(?!\\\\S)\"}},{\"type\":\"ByteLevel\","                \
    "\"add_prefix_space\":false,\"use_regex\":false}]},\"post_processor\":{\"type\":"              \
    "\"TemplateProcessing\",\"single\":[{\"SpecialToken\":{\"id\":\"<s>\"}},{\"Sequence\":{}}],"   \
    "\"special_tokens\":{\"<s>\":{\"ids\":[260]}}},"

/* Every stage of Llama 2's and Gemma's kind. It has byte tokens for e with an acute accent only. */
#define TINY_SENTENCEPIECE_JSON                                                                    \
    "{\"normalizer\":{\"type\":\"Sequence\",\"normalizers\":[{\"type\":\"NFKD\"},{\"type\":"       \
    "\"NFC\"},"                                                                                    \
    "{\"type\":\"Strip\",\"strip_right\":true},{\"type\":\"Prepend\",\"prepend\":\" \"},"          \
    "{\"type\":\"Replace\",\"pattern\":{\"Regex\":\"\\\\t+|(?=z)\"},\"content\":\" \"}]},"         \
    "\"pre_tokenizer\":{\"type\":\"Sequence\",\"pretokenizers\":[{\"type\":\"Split\","             \
    "\"behavior\":\"MergedWithPrevious\",\"pattern\":{\"String\":\".\"}},{\"type\":\"Metaspace\"," \
    "\"replacement\":\"_\",\"prepend_scheme\":\"first\",\"split\":false}]},"                       \
    "\"post_processor\":{\"type\":\"RobertaProcessing\",\"cls\":[\"<s>\",1],\"sep\":[\"<s>\",1]}," \
    "\"decoder\":{\"type\":\"Sequence\",\"decoders\":[{\"type\":\"Metaspace\",\"replacement\":\"_" \
    "\"},"                                                                                         \
    "{\"type\":\"Replace\",\"pattern\":{\"String\":\"<unk>\"},\"content\":\"?\"},"                 \
    "{\"type\":\"ByteFallback\"},{\"type\":\"Fuse\"},"                                             \
    "{\"type\":\"Strip\",\"content\":\" \",\"start\":1,\"stop\":1}]},"                             \
    "\"added_tokens\":[{\"id\":1,\"content\":\"<s>\",\"special\":true,\"rstrip\":true},"           \
    "{\"id\":9,\"content\":\"New\",\"lstrip\":true}],"                                             \
    "\"model\":{\"type\":\"BPE\",\"unk_token\":\"<unk>\",\"fuse_unk\":true,\"byte_fallback\":"     \
    "true,"                                                                                        \
    "\"vocab\":{\"<unk>\":0,\"<s>\":1,\"<0xC3>\":2,\"<0xA9>\":3,\"_\":4,\"t\":5,\"h\":6,\"th\":7," \
    "\"_th\":8},\"merges\":[\"t h\",\"_ th\"]}}"

static inline sw_status tiny_tokenizer_json(tiny_family family, sw_buffer *out)
{
    if (family == TINY_BERT) return sw_buffer_append_text(out, TINY_BERT_JSON);
    SW_TRY(sw_buffer_append_text(out, family == TINY_GPT2 ? TINY_GPT2_STAGES : TINY_LLAMA_STAGES));
    SW_TRY(sw_buffer_append_text(
        out, "\"added_tokens\":[{\"id\":259,\"content\":\"<|endoftext|>\",\"special\":true},"
             "{\"id\":260,\"content\":\"<s>\",\"special\":true}],\"model\":{\"type\":\"BPE\","
             "\"merges\":[\"t h\",[\"th\",\"e\"],\"z z\"],\"vocab\":{"));
    for (int byte = 0, next_spare = 256; byte < 256; byte++) {
        bool is_visible = (byte > ' ' && byte < 0x7F) || (byte > 0xA0 && byte != 0xAD);
        char entry[32];
        snprintf(entry, sizeof entry, "\"\\u%04x\":%d,", is_visible ? byte : next_spare++, byte);
        SW_TRY(sw_buffer_append_text(out, entry));
    }
    return sw_buffer_append_text(out, "\"th\":256,\"the\":257,\"zz\":258}}}");
}

#endif
