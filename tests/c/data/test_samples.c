/* From records to samples. */
#include "example.h"

/* Spells the samples with "|" after each: ^ and $ for the start and end tokens, a digit for each of
 * BERT's, and "_" before a token whose label is left out. */
static void spell(const sw_dataset *dataset, char *out)
{
    for (int64_t i = 0; i < sw_dataset_get_info(dataset)->sample_count; i++) {
        sw_sample sample = sw_dataset_sample(dataset, i);
        for (int64_t at = 0; at < sample.length; at++) {
            int32_t id = sample.ids[at], label = sample.labels ? sample.labels[at] : id;
            assert_true(label == id || label == SW_NO_LABEL);
            if (label == SW_NO_LABEL) *out++ = '_';
            *out++ = (char)(id == TINY_START ? '^'
                            : id == TINY_END ? '$'
                            : id < 10        ? '0' + id
                                             : id);
        }
        *out++ = '|';
    }
    *out = '\0';
}

static void expect(tiny_family family, int seq_len, const char *data, const char *samples,
                   const char *notices)
{
    sw_token_rules rules = example_rules(family, seq_len);
    sw_dataset *dataset;
    char spelled[256];
    write_text("data", data);
    assert_ok(example_load("data", &rules, &dataset));
    spell(dataset, spelled);
    assert_string_equal(spelled, samples);
    assert_string_equal(example_notices(), notices);
    sw_dataset_destroy(dataset);
    example_end(&rules);
}

static void expect_refusal(sw_token_rules rules, const char *data, const char *message)
{
    sw_dataset *dataset;
    write_text("data", data);
    assert_fails(example_load("data", &rules, &dataset), SW_ERR_INPUT, message);
    assert_null(dataset);
}

#define SPLIT(length) "data: 1 record was longer than " #length " tokens, and split\n"
#define CUT(length) "data: 1 record was longer than " #length " tokens, and cut; see --seq-len\n"
#define EMPTY "data: 1 record was left out, with no token to learn from\n"
#define JOINED                                                                                     \
    "warning: data: in 1 record the prompt runs into the completion, since nothing is put "        \
    "between them; a space belongs at the start of the completion, a line break at the prompt's "  \
    "end\n"
#define PAIR(prompt, completion) "{\"prompt\":\"" prompt "\",\"completion\":\"" completion "\"}\n"

static void masked_text_is_split(void **state)
{
    (void)state;
    expect(TINY_BERT, 4, "a b\nA B C Ab\n\x01\n", "2563|2563|2753|283|", SPLIT(4) EMPTY);
}

static void causal_text_is_packed(void **state)
{
    (void)state;
    expect(TINY_GPT2, 4, "ab\ncdefg\ni\n", "ab$c|defg|$i$|", SPLIT(4));
    expect(TINY_GPT2, 4, "ab\nc\n", "ab$c|", "");
    expect(TINY_GPT2, 4, "ab<|endoftext|>\n", "ab$|", "");
    expect(TINY_LLAMA, 5, "ab\ncd\n", "^ab$^|cd$|", "");
}

static void a_completion_alone_has_labels(void **state)
{
    (void)state;
    expect(TINY_GPT2, 8, PAIR("ab", "CD") PAIR("ab", "") PAIR("", "CD"), "_a_bCD$|CD$|",
           JOINED EMPTY);
    expect(TINY_LLAMA, 6, PAIR("ab", "CD"), "_^_a_bCD$|", JOINED);
    expect(TINY_LLAMA, 7, PAIR("abcdef", "G"), "_^_c_d_e_fG$|", JOINED CUT(7));
    expect(TINY_GPT2, 6, PAIR("a", "BCDEFGH"), "_aBCDEF|", JOINED CUT(6));
    expect(TINY_GPT2, 6, PAIR("abcdef", "GHIJKL"), "_d_e_fGHI|", JOINED CUT(6));
}

static void a_tokenized_record_is_one_sample(void **state)
{
    (void)state;
    expect(TINY_GPT2, 3,
           "{\"input_ids\":[1,2]}\n{\"input_ids\":[3,4,5],\"labels\":[-100,4,5]}\n"
           "{\"input_ids\":[6,0,0,0],\"attention_mask\":[1,0,0,0]}\n",
           "12|_345|6|", "");
}

#define IDS(rest) "{\"input_ids\":[1,2,3,4]," rest "}\n"

static void masks_leave_labels_out(void **state)
{
    (void)state;
    expect(TINY_GPT2, 4,
           IDS("\"completion_mask\":[0,0,1,1]") IDS("\"assistant_masks\":[false,true,false,true]")
               IDS("\"completion_mask\":[0,0,1,1],\"assistant_masks\":[0,1,1,0]")
                   IDS("\"labels\":[1,2,3,-100],\"completion_mask\":[0,0,1,1]")
                       IDS("\"attention_mask\":[1,1,1,0],\"completion_mask\":[0,0,1,1]"),
           "_1_234|_12_34|_1_23_4|_1_23_4|_1_23|", "");
}

/* Checkpoints hold the digest, so keys that change no sample must not change it. */
static void harmless_keys_keep_the_digest(void **state)
{
    (void)state;
    const char *const forms[] = {
        IDS("\"id\":7"), IDS("\"completion_mask\":[0,1,1,1],\"loss_mask\":[1,1,1,1]"),
        IDS("\"position_ids\":[0,1,2,3],\"seq_lengths\":[4],\"token_type_ids\":[0,0,0,0]")};
    sw_token_rules rules = example_rules(TINY_GPT2, 4);
    uint64_t first = 0;
    for (size_t i = 0; i < sizeof forms / sizeof *forms; i++) {
        sw_dataset *dataset;
        write_text("data", forms[i]);
        assert_ok(example_load("data", &rules, &dataset));
        if (i == 0) first = sw_dataset_get_info(dataset)->digest;
        assert_int_equal(sw_dataset_get_info(dataset)->digest, first);
        sw_dataset_destroy(dataset);
    }
    example_end(&rules);
}

static void what_does_not_suit_the_model_is_refused(void **state)
{
    (void)state;
    sw_token_rules rules = example_rules(TINY_LLAMA, 2), changed = rules;
    expect_refusal(rules, "{\"input_ids\":[1]}\n{\"input_ids\":[1,2,3]}",
                   "line 2: the sample has 3");
    expect_refusal(rules, PAIR("a", "b"), "--seq-len 2 is too short");
    expect_refusal(rules, "{\"text\":\"\"}", "no samples");
    changed.end_id = SW_NO_TOKEN;
    expect_refusal(changed, "a", "no end token");
    changed.kind = SW_SAMPLES_MASKED;
    expect_refusal(changed, PAIR("a", "b"), "--text-column");
    changed.vocab_size = TINY_START;
    expect_refusal(changed, "a", "the id 260 is outside");
    changed.tokenizer = NULL;
    expect_refusal(changed, "a", "no tokenizer");
    example_end(&rules);
}

static void images_find_their_labels(void **state)
{
    (void)state;
    const char *path = "a-images-idx3-ubyte";
    sw_data_source source = {.paths = &path, .path_count = 1};
    sw_dataset *dataset;
    float features[2];
    write_bytes(path, "\0\0\x08\2\0\0\0\2\0\0\0\2\1\2\xFF\0", 16);
    assert_fails(sw_dataset_load_images(&source, &dataset), SW_ERR_INPUT, "no file of labels");
    write_bytes("a-labels-idx1-ubyte", "\0\0\x08\1\0\0\0\2\7", 9);
    assert_fails(sw_dataset_load_images(&source, &dataset), SW_ERR_INPUT,
                 "idx1-ubyte: the file is cut off");
    write_bytes("a-labels-idx1-ubyte", "\0\0\x08\1\0\0\0\2\7\3", 10);
    assert_ok(sw_dataset_load_images(&source, &dataset));
    assert_int_equal(sw_dataset_get_info(dataset)->class_count, 8);
    assert_int_equal(sw_dataset_image(dataset, 1, features), 3);
    assert_true(features[0] == 1 && features[1] == 0);
    sw_dataset_destroy(dataset);
}

static void failed_allocations(void **state)
{
    (void)state;
    assert_ok(sw_dir_create("folder"));
    write_text("folder/a.txt", "some text\n");
    write_text("folder/b.csv", "Title\nprompt;completion\n\"a\";b\n");
    write_text("folder/c.json", "[{\"text\":\"a\"},{\"input_ids\":[1],\"labels\":[1]}]");
    write_text("folder/e.jsonl", IDS("\"completion_mask\":[0,0,1,1],\"loss_mask\":[0,0,1,1]"));
    write_bytes("folder/d.txt", "\xFF\xFEx\0", 4);
    sw_token_rules rules = example_rules(TINY_LLAMA, 4);
    fail_each_allocation(example_load_folder, &rules);
    example_end(&rules);
}

int main(void)
{
    const struct CMUnitTest tests[] = {scratch_test(masked_text_is_split),
                                       scratch_test(causal_text_is_packed),
                                       scratch_test(a_completion_alone_has_labels),
                                       scratch_test(a_tokenized_record_is_one_sample),
                                       scratch_test(masks_leave_labels_out),
                                       scratch_test(harmless_keys_keep_the_digest),
                                       scratch_test(what_does_not_suit_the_model_is_refused),
                                       scratch_test(images_find_their_labels),
                                       scratch_test(failed_allocations)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
