/* The first byte says which of a tokenizer's files the rest is. The others are valid. */
#include "../harness.h"

#include "../../c/data/tiny_tokenizer.h"
#include "base/numbers.h"
#include "data/tokenizer.h"
#include "data/utf8.h"

#define TEXT                                                                                       \
    "the New caf\xC3\xA9's  12 [MASK] ab<s>\xE6\x9D\xB1\n\xF0\x9F\x98\x80<|endoftext|> zzz."

static const struct {
    const char *folder, *path, *seed;
} files[] = {
    {"json", "json/tokenizer.json",
     "{\"pre_tokenizer\":{\"type\":\"ByteLevel\"},\"model\":{\"unk_token\":\"?\",\"fuse_unk\":true,"
     "\"ignore_merges\":true,\"vocab\":{\"t\":0,\"h\":1,\"th\":2,\"?\":3},\"merges\":[\"t h\"]}}"},
    {"wordpiece", "wordpiece/vocab.txt", "[UNK]\n[CLS]\n[SEP]\n[MASK]\na\n##b\n"},
    {"wordpiece", "wordpiece/tokenizer_config.json",
     "{\"do_lower_case\":false,\"mask_token\":{\"content\":\"[MASK]\"},"
     "\"added_tokens_decoder\":{\"7\":{\"content\":\"New\",\"lstrip\":true}}}"},
    {"wordpiece", "wordpiece/added_tokens.json", "{\"<s>\":6}"},
    {"bpe", "bpe/vocab.json", "{\"t\":0,\"h\":1,\"th\":2,\"<|endoftext|>\":3}"},
    {"bpe", "bpe/merges.txt", "#version: 0.2\nt h\n"},
    {"bpe", "bpe/tokenizer_config.json", "{\"add_bos_token\":true,\"add_prefix_space\":true}"},
    {"bpe", "bpe/config.json", "{\"model_type\":\"qwen2\"}"},
    {"class", "class/tokenizer.json", TINY_SENTENCEPIECE_JSON},
    {"class", "class/tokenizer_config.json",
     "{\"tokenizer_class\":\"LlamaTokenizer\",\"legacy\":true,\"pad_token\":\"<pad>\","
     "\"extra_special_tokens\":{\"image_token\":\"ab\"},\"model_input_names\":[\"input_ids\"]}"}};

static sw_path folders[SW_COUNT_OF(files)];

void fuzz_seeds(void)
{
    for (size_t i = 0; i < SW_COUNT_OF(files); i++) {
        FUZZ_EXPECT_OK(sw_path_format(&folders[i], "%s/%s", fuzz_folder(), files[i].folder));
        FUZZ_EXPECT_OK(sw_dir_create(folders[i].text));
        fuzz_add_seed_file((int)i, fuzz_write(files[i].path, files[i].seed, strlen(files[i].seed)));
    }
    fuzz_add_seed(0, TINY_SENTENCEPIECE_JSON, strlen(TINY_SENTENCEPIECE_JSON));
    for (int family = 0; family < TINY_FAMILY_COUNT; family++) {
        sw_buffer json = {0};
        FUZZ_EXPECT_OK(tiny_tokenizer_json((tiny_family)family, &json));
        fuzz_add_seed(0, json.data, json.size);
        sw_buffer_free(&json);
    }
}

static void use(const sw_tokenizer *tokenizer)
{
    sw_ids ids = {0}, offsets = {0};
    sw_buffer text = {0};
    sw_encoder *encoder;
    FUZZ_EXPECT_OK(sw_encoder_create(tokenizer, &encoder));
    if (fuzz_accepts(sw_encoder_run_with_offsets(encoder, TEXT, strlen(TEXT), &ids, &offsets)))
        FUZZ_EXPECT(offsets.count == 2 * ids.count);
    for (size_t i = 0; i < offsets.count; i++)
        FUZZ_EXPECT((size_t)offsets.items[i] <= strlen(TEXT));
    if (fuzz_accepts(sw_tokenizer_encode(tokenizer, TEXT, strlen(TEXT), true, &ids)) &&
        fuzz_accepts(sw_tokenizer_decode(tokenizer, ids.items, ids.count, false, &text)))
        FUZZ_EXPECT_OK(sw_utf8_check(text.data, text.size));
    sw_encoder_destroy(encoder);
    sw_ids_free(&ids);
    sw_ids_free(&offsets);
    sw_buffer_free(&text);
}

void fuzz_one(const char *data, size_t size)
{
    if (size == 0) return;
    size_t which = (unsigned char)data[0] % SW_COUNT_OF(files);
    sw_tokenizer *tokenizer;
    fuzz_write(files[which].path, data + 1, size - 1);
    if (fuzz_accepts(sw_tokenizer_load(folders[which].text, &tokenizer))) use(tokenizer);
    sw_tokenizer_destroy(tokenizer);
    fuzz_write(files[which].path, files[which].seed, strlen(files[which].seed));
}
