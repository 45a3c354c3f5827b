/* Any bytes, made valid UTF-8, through each family. Byte-level BPE must give the text back. */
#include "../harness.h"

#include "../../c/data/tiny_tokenizer.h"
#include "data/tokenizer.h"
#include "data/utf8.h"

#define SENTENCEPIECE TINY_FAMILY_COUNT

static sw_tokenizer *tokenizers[SENTENCEPIECE + 1];

void fuzz_seeds(void)
{
    for (int family = 0; family < TINY_FAMILY_COUNT; family++) {
        sw_buffer json = {0};
        FUZZ_EXPECT_OK(tiny_tokenizer_json((tiny_family)family, &json));
        fuzz_write("tokenizer.json", json.data, json.size);
        FUZZ_EXPECT_OK(sw_tokenizer_load(fuzz_folder(), &tokenizers[family]));
        sw_buffer_free(&json);
    }
    fuzz_write("tokenizer.json", TINY_SENTENCEPIECE_JSON, strlen(TINY_SENTENCEPIECE_JSON));
    FUZZ_EXPECT_OK(sw_tokenizer_load(fuzz_folder(), &tokenizers[SENTENCEPIECE]));
    const char *const seeds[] = {
        "the New ab.  [MASK] it's 123\r\n<s>zzz<|endoftext|>",
        "\u0130e\u0323\u0302 \u6771\uD55C\u00A0\u00BD \U0001D165\U0001D16D \U0001FAE0"};
    for (size_t i = 0; i < 2; i++) fuzz_add_seed(-1, seeds[i], strlen(seeds[i]));
}

/* Asking for offsets changes no id, and they lie between characters. */
static void check_offsets(const sw_tokenizer *tokenizer, const sw_buffer *text, const sw_ids *ids)
{
    sw_encoder *encoder;
    sw_ids placed = {0}, offsets = {0};
    FUZZ_EXPECT_OK(sw_encoder_create(tokenizer, &encoder));
    FUZZ_EXPECT_OK(sw_encoder_run_with_offsets(encoder, text->data, text->size, &placed, &offsets));
    FUZZ_EXPECT(placed.count == ids->count && offsets.count == 2 * ids->count);
    for (size_t i = 0; i < placed.count; i++) {
        size_t begin = (size_t)offsets.items[2 * i], end = (size_t)offsets.items[2 * i + 1];
        FUZZ_EXPECT(placed.items[i] == ids->items[i] && begin <= end && end <= text->size);
        FUZZ_EXPECT(!sw_utf8_is_continuation(text->data[begin]) &&
                    !sw_utf8_is_continuation(text->data[end]));
    }
    sw_encoder_destroy(encoder);
    sw_ids_free(&placed);
    sw_ids_free(&offsets);
}

void fuzz_one(const char *data, size_t size)
{
    sw_buffer text = {0}, decoded = {0};
    sw_ids ids = {0};
    FUZZ_EXPECT_OK(sw_utf8_append_repaired(&text, data, size));
    for (int family = 0; family <= SENTENCEPIECE; family++) {
        const sw_tokenizer *tokenizer = tokenizers[family];
        ids.count = decoded.size = 0;
        FUZZ_EXPECT_OK(sw_tokenizer_encode(tokenizer, text.data, text.size, false, &ids));
        for (size_t i = 0; i < ids.count; i++)
            FUZZ_EXPECT(sw_tokenizer_token(tokenizer, ids.items[i]));
        check_offsets(tokenizer, &text, &ids);
        FUZZ_EXPECT_OK(sw_tokenizer_decode(tokenizer, ids.items, ids.count, false, &decoded));
        FUZZ_EXPECT(family == TINY_BERT || family == SENTENCEPIECE ||
                    (decoded.size == text.size && memcmp(decoded.data, text.data, text.size) == 0));
    }
    sw_buffer_free(&text);
    sw_buffer_free(&decoded);
    sw_ids_free(&ids);
}
