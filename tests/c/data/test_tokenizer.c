/* What the comparison with the `tokenizers` library doesn't reach. */
#include "example.h"

static void assert_decodes(const sw_tokenizer *tokenizer, const int32_t *ids, size_t count,
                           bool skip_special, const char *text)
{
    sw_buffer decoded = {0};
    assert_ok(sw_tokenizer_decode(tokenizer, ids, count, skip_special, &decoded));
    assert_string_equal(decoded.data, text);
    sw_buffer_free(&decoded);
}

static void decoding(void **state)
{
    (void)state;
    sw_tokenizer *bpe = example_tokenizer(TINY_LLAMA), *bert = example_tokenizer(TINY_BERT);
    const int32_t bytes[] = {TINY_START, TINY_THE, ' ', 0xC3, 0xA9, 9999, 0xE6, 0x9D};
    assert_decodes(bpe, bytes, 6, false, "<s>the \xC3\xA9");
    assert_decodes(bpe, bytes, 8, true, "the \xC3\xA9\xEF\xBF\xBD");
    assert_decodes(bert, (int32_t[]){2, 5, 8, 7, 9, 3}, 6, true, "ab c.");
    assert_decodes(bert, NULL, 0, true, "");
    assert_fails(sw_tokenizer_encode(bpe, "a\xE6", 2, true, &(sw_ids){0}), SW_ERR_INPUT, "byte 2");
    sw_tokenizer_destroy(bpe);
    sw_tokenizer_destroy(bert);
}

static sw_status save_file(void *context, const char *name, const sw_buffer *contents)
{
    (void)context;
    write_text(name, contents->data);
    return SW_OK;
}

static void a_learned_vocabulary_is_saved_and_loaded(void **state)
{
    (void)state;
    const char *path = "data.txt", *text = "Weaving weavers";
    sw_tokenizer *learned, *loaded;
    sw_ids ids = {0};
    write_text(path, "weaving weaving\nweavers weave, weaving\n");
    sw_buffer vocab = {0};
    assert_ok(sw_vocab_learn(&(sw_data_source){.paths = &path, .path_count = 1}, 100, &vocab));
    assert_ok(sw_tokenizer_from_vocab(&vocab, &learned));
    sw_buffer_free(&vocab);
    assert_ok(sw_tokenizer_visit_files(learned, save_file, NULL));
    assert_ok(sw_tokenizer_load(".", &loaded));
    assert_int_equal(sw_tokenizer_get_info(loaded)->digest, sw_tokenizer_get_info(learned)->digest);
    assert_ok(sw_tokenizer_encode(loaded, text, strlen(text), true, &ids));
    assert_string_equal(sw_tokenizer_token(learned, ids.items[1]), "weaving");
    assert_decodes(learned, ids.items, ids.count, false, "[CLS] weaving weavers [SEP]");
    sw_ids_free(&ids);
    sw_tokenizer_destroy(learned);
    sw_tokenizer_destroy(loaded);
}

static sw_status load_and_use(void *context)
{
    (void)context;
    const char *text = "the Ab [MASK] 12 \U0001D16D\U0001D165 \U00010FE0";
    sw_tokenizer *tokenizer;
    sw_ids ids = {0};
    sw_buffer decoded = {0};
    SW_TRY(sw_tokenizer_load(".", &tokenizer));
    sw_status status = sw_tokenizer_encode(tokenizer, text, strlen(text), true, &ids);
    if (status == SW_OK)
        status = sw_tokenizer_decode(tokenizer, ids.items, ids.count, true, &decoded);
    sw_buffer_free(&decoded);
    sw_ids_free(&ids);
    sw_tokenizer_destroy(tokenizer);
    return status;
}

static void failed_allocations(void **state)
{
    (void)state;
    for (int family = 0; family < TINY_FAMILY_COUNT; family++) {
        sw_tokenizer_destroy(example_tokenizer((tiny_family)family));
        fail_each_allocation(load_and_use, NULL);
    }
    write_text("tokenizer.json", TINY_SENTENCEPIECE_JSON);
    fail_each_allocation(load_and_use, NULL);
    write_text("tokenizer_config.json", "{\"tokenizer_class\":\"LlamaTokenizer\"}");
    fail_each_allocation(load_and_use, NULL);
}

int main(void)
{
    const struct CMUnitTest tests[] = {scratch_test(decoding),
                                       scratch_test(a_learned_vocabulary_is_saved_and_loaded),
                                       scratch_test(failed_allocations)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
