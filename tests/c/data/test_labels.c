/* From labelled records to a classifier's samples. */
#include "example.h"

#include "base/numbers.h"
#include "data/token_cache.h"

#define SEQ_LEN 8

/* Data that starts with a brace is JSON, and other data CSV. It gives either `result` and
 * `notice`, or `refusal`. A result is the classes, and then the samples: their ids as digits, with
 * "/" before token type 1, and their labels after "=". */
typedef struct labelled_case {
    const char *data, *result, *notice, *refusal;
    const char *given[4];
    bool is_regression;
    sw_data_source flags;
} labelled_case;

static void spell_sample(const sw_sample *sample, bool is_regression, FILE *out)
{
    fputc(' ', out);
    for (int64_t at = 0; at < sample->length; at++)
        fprintf(out, at == sample->second_start ? "/%d" : "%d", sample->ids[at]);
    fputc('=', out);
    for (int64_t at = 0; sample->labels && at < sample->length; at++)
        fputc(sample->labels[at] == SW_NO_LABEL ? '_' : '0' + sample->labels[at], out);
    if (!sample->labels) fprintf(out, "%g", is_regression ? sample->value : (float)sample->label);
}

static void spell(const sw_dataset *dataset, char *text, size_t size)
{
    FILE *out = fmemopen(text, size, "w");
    const sw_label_set *labels = sw_dataset_labels(dataset);
    for (int64_t i = 0; i < labels->count; i++)
        fprintf(out, i ? ",%s" : "%s", labels->is_regression ? "real" : labels->names[i]);
    for (int64_t i = 0; i < sw_dataset_get_info(dataset)->sample_count; i++) {
        sw_sample sample = sw_dataset_sample(dataset, i);
        spell_sample(&sample, labels->is_regression, out);
    }
    fclose(out);
}

static void check(sw_token_rules rules, const labelled_case *next)
{
    sw_label_set given = {next->given, 0, next->is_regression};
    while (next->given[given.count]) given.count++;
    if (given.count > 0) rules.labels = &given;
    const char *path = next->data[0] == '{' ? "a.jsonl" : "a.csv";
    write_text(path, next->data);
    sw_dataset *dataset;
    sw_status status = example_load_with(path, next->flags, &rules, &dataset);
    if (next->refusal) {
        assert_fails(status, SW_ERR_INPUT, next->refusal);
        return;
    }
    assert_ok(status);
    char result[256];
    spell(dataset, result, sizeof result);
    assert_string_equal(result, next->result);
    if (!next->notice || !strstr(example_notices(), next->notice))
        assert_string_equal(example_notices(), next->notice ? next->notice : "");
    sw_dataset_destroy(dataset);
}

static sw_token_rules rules_for(sw_sample_kind kind)
{
    sw_token_rules rules = example_rules(TINY_BERT, SEQ_LEN);
    rules.kind = kind;
    return rules;
}

static void check_all(sw_sample_kind kind, const labelled_case *cases, size_t count)
{
    sw_token_rules rules = rules_for(kind);
    for (size_t i = 0; i < count; i++) check(rules, &cases[i]);
    example_end(&rules);
}

#define TWO(one, other) "text,label\na," one "\nb," other "\n"
#define THREE(one, other, last) TWO(one, other) "c," last "\n"
#define JSON(label) "{\"text\":\"a\",\"label\":" label "}\n"
#define IDS(label) "{\"input_ids\":[2,5,3],\"label\":" label "}\n"

static void classes_are_found(void **state)
{
    (void)state;
    static const labelled_case cases[] = {
        {THREE("pos", " neg ", "pos"), .result = "neg,pos 253=1 263=0 273=1"},
        {THREE("10", "2", "1"), .result = "1,2,10 253=2 263=1 273=0"},
        {THREE("01", "007", "01"), .result = "01,007 253=0 263=1 273=0"},
        {JSON("1") JSON("1.0") JSON("\"1\"") JSON("0"), .result = "0,1 253=1 253=1 253=1 253=0"},
        {THREE("5.0", "1.0", "3.0"), "1,3,5 253=2 263=0 273=1", .notice = "all whole"},
        {THREE("0.5", "2", "-1"), .result = "real 253=0.5 263=2 273=-1"},
        {THREE("0.5", "NA", "1e-2"), "real 253=0.5 273=0.01", .notice = "left out 1 record"},
        {TWO("TRUE", "false"), .result = "False,True 253=1 263=0"},
        {JSON("true") JSON("false"), .result = "False,True 253=1 253=0"},
        {THREE("Pos", "neg", "pos"), "Pos,neg 253=0 263=1 273=0", .notice = "\"Pos\" and \"pos\""},
        {TWO("a", "A"), .result = "A,a 253=1 263=0"},
        {TWO("none", "hate"), .result = "hate,none 253=1 263=0"},
        {THREE("0", "", "1"), "0,1 253=0 273=1", .notice = "left out 1 record"},
        {JSON("0") JSON("null") JSON("NaN") JSON("1"), "0,1 253=0 253=1",
         .notice = "out 2 records"},
        {THREE("0", "-1", "2"), "0,2 253=0 273=1", .notice = "left out 1 record"},
        {TWO("-1", "1"), .result = "-1,1 253=0 263=1"},
        {THREE("-1", "0", "1"), "-1,0,1 253=0 263=1 273=2", .notice = "-1 is taken for a class"},
        {TWO("1", "pos"), "1,pos 253=0 263=1", .notice = "mix numbers and names"},
        {TWO("a|b", "a"), "a,a|b 253=1 263=0", .notice = "looks like several labels"},
        {"text,label\na,x\ntext,label\nb,y\n", .result = "x,y 253=0 263=1"},
        {TWO("-1", "-1"), .refusal = "a.csv has no labels"},
        {TWO("x", "x"), .refusal = "every label is \"x\""},
        {TWO("0.5", "high"), .refusal = "a.csv, line 3: the label \"high\" is no number"},
        {"text;label\na;1\nb;3,5\n", .refusal = "line 3: the label \"3,5\" has a comma"},
        {TWO("1", "1\xC2\xA0"
                  "200"),
         .refusal = "has a comma or a space"},
        {THREE("0", "1", "1.200") "a,0\nb,1\n", "real 253=0 263=1 273=1.2 253=0 263=1",
         .notice = "such as 1.200, make this a regression"},
        {JSON("[0,1]"), .refusal = "line 1: \"label\" is a list, and multi-label"},
        {TWO("x", "['x']"), .refusal = "line 3: \"label\" is a list"},
        {JSON("{}"), .refusal = "must be a name or a number"}};
    check_all(SW_SAMPLES_LABELLED_TEXT, cases, SW_COUNT_OF(cases));
}

static void classes_are_given(void **state)
{
    (void)state;
    static const labelled_case cases[] = {
        {THREE("neg", "Pos", "0"), "POS,NEG 253=1 263=0 273=0", .given = {"POS", "NEG"}},
        {TWO("2.0", "1"), "1,2,3 253=1 263=0", .given = {"1", "2", "3"}},
        {TWO("true", "False"), "no,yes 253=1 263=0", "true for \"yes\"", .given = {"no", "yes"}},
        {TWO("true", "False"), "0,1 253=1 263=0", .given = {"0", "1"}},
        {IDS("2") IDS("0"), "1,10,2 253=2 253=0", .given = {"1", "10", "2"}},
        {IDS("3"), .refusal = "beside input_ids, a number from 0 to 2", .given = {"1", "2", "3"}},
        {IDS("0") IDS("-1"), "-1,0,1 253=1 253=0", .given = {"-1", "0", "1"}},
        {TWO("x", "-1"), "x,y 253=0", "left out 1 record", .given = {"x", "y"}},
        {TWO("-1", "-1"), "-1,1 253=0 263=0", .given = {"-1", "1"}},
        {TWO("1", "2"), "x,y,z 253=1 263=2", "no label is 0", .given = {"x", "y", "z"}},
        {TWO("1", "2"), "real 253=1 263=2", .given = {"LABEL_0"}, .is_regression = true},
        {TWO("1", "0"), .refusal = "line 3: the label \"0\" is unknown", .given = {"1", "2"}},
        {TWO("2", "x"), .refusal = "\"x\", \"y\", or by number 0 to 1", .given = {"x", "y"}},
        {TWO("x", "0.5"), .refusal = "line 3: the label \"0.5\"", .given = {"x", "y"}},
        {TWO("1", "x"), .refusal = "no number", .given = {"LABEL_0"}, .is_regression = true},
        {TWO("-1.0", "-1.0"), .refusal = "no labels", .given = {"LABEL_0"}, .is_regression = true}};
    check_all(SW_SAMPLES_LABELLED_TEXT, cases, SW_COUNT_OF(cases));
}

#define PAIRS "x,y 253/63=0 273/3=1"

static void texts_are_chosen_and_cut(void **state)
{
    (void)state;
    static const labelled_case cases[] = {
        {"hypothesis,premise,labels\nb,a,x\n,c,y\n", .result = PAIRS},
        {"q,r,class\na,b,x\nc,,y\n", PAIRS, .flags = {.pair_column = "r", .label_column = "class"}},
        {"idx,review,label\n0,a,x\n1,b,y\n", "x,y 253=0 263=1", .notice = "passed over \"idx\""},
        {"text,title,label\na,b,x\nb,a b c,y\n", "x,y 253=0 263=1",
         .notice = "never sees the text in \"title\""},
        {"sentence1,sentence2,label\na,b,x\nb,c,y\n", "x,y 253=0 263=1",
         "never sees the text in \"sentence2\"", .flags.text_column = "sentence1"},
        {"x,a\ny,b\n", "x,y 253=0 263=1", .flags = {.has_no_header = true, .label_column = "1"}},
        {"text,label\na b c a b c a,x\nb,y\n,y\n", "x,y 25675673=0 263=1",
         .notice = "1 record was longer than 8 tokens, and cut"},
        {"text1,text2,label\na a a a,b b b,x\na a a,b b b,y\na,b b b b b,y\n",
         "x,y 25553/663=0 2553/6663=1 253/66663=1", .notice = "3 records were longer"},
        {"{\"input_ids\":[2,5,3,6,3,0],\"token_type_ids\":[0,0,0,1,1,0],"
         "\"attention_mask\":[1,1,1,1,1,0],\"label\":2}{\"input_ids\":[2,3],\"labels\":0}",
         .result = "0,1,2 253/63=2 23=0"},
        {"{\"input_ids\":[2,3],\"token_type_ids\":[1,0],\"label\":0}", .refusal = "and then ones"},
        {"{\"text1\":\"a\",\"text2\":\"b\",\"label\":0}\n{\"text1\":\"a\",\"label\":1}",
         .refusal = "line 2: the record has other keys"},
        {"q,r,label\na,b,x\n", .refusal = "line 1: there is no column \"text\""},
        {"text,stars\na,1\n", .refusal = "choose one with --label-column"},
        {"text,label\na,x\nb\n", .refusal = "line 3: the row has 1 field"},
        {TWO("x", "y"), .refusal = "\"text\" is chosen twice", .flags.label_column = "text"},
        {TWO("x", "y"), .refusal = "the record has no label", .flags.format = SW_FORMAT_TEXT},
        {TWO("x", "y"), .refusal = "--train-on is only for", .flags.train_on = SW_TRAIN_ON_ALL}};
    check_all(SW_SAMPLES_LABELLED_TEXT, cases, SW_COUNT_OF(cases));
}

#define TAGGED "B,O 258673=_0_11_"

static void words_are_tagged(void **state)
{
    (void)state;
    static const labelled_case cases[] = {
        {"{\"tokens\":[\"ab\",\"\\u0062\",\"c\"],\"ner_tags\":[\"B\",\"O\",\"O\"]}",
         .result = TAGGED},
        {"words,tags\n\"['ab', \"\"\\x62\"\", 'c']\",\"['B', 'O', 'O']\"\n", .result = TAGGED},
        {"tokens,labels\n['ab' 'b' 'c'],[0 1 1]\n", TAGGED, .given = {"B", "O"}},
        {"tokens,labels\nab b c,B O O\n", .result = TAGGED},
        {"{\"tokens\":[\"\",\"a\",\"b\",\"c\"],\"tags\":[1,0,-100,null]}", "0,1 25673=_0___",
         .notice = "left out 1 word"},
        {"tokens,tags\na a a a a ab c,0 0 0 0 0 1 2\n", "0,1,2 25555553=_000001_", .notice = "cut"},
        {"{\"input_ids\":[2,5,6,3],\"labels\":[-100,2,0,-100]}", .result = "0,1,2 2563=_20_"},
        {"{\"input_ids\":[2,5,3],\"labels\":[0]}", .refusal = "\"labels\" has 1 items"},
        {"tokens,tags\na b,O\n", .refusal = "line 2: \"tags\" has 1 item, and \"tokens\" has 2"},
        {"tokens,tags\na b,[0 ... 1]\n", .refusal = "item 2 of \"tags\" is \"...\""},
        {"{\"tokens\":[\"a\"],\"tags\":[[0]]}", .refusal = "item 1 of \"tags\" is neither"},
        {"{\"tokens\":[\"a\"],\"tags\":[0.5]}", .refusal = "the tag 0.5"},
        {"{\"text\":\"a\",\"label\":1}", .refusal = "give --task classification"},
        {"words,labels\na,B\nb,O\n", .refusal = "one word a record"},
        {"tokens,tags\na b,O X\n", .refusal = "the label \"X\" is unknown", .given = {"B", "O"}}};
    check_all(SW_SAMPLES_LABELLED_TOKENS, cases, SW_COUNT_OF(cases));
}

static void write_numbered(const char *format, int count, int class_count)
{
    FILE *file = fopen("many.csv", "w");
    fputs("text,label\n", file);
    for (int i = 0; i < count; i++) {
        fputs("a b c a b c,", file);
        fprintf(file, "%d%s\n", 3 * (i % class_count), format);
    }
    fclose(file);
}

static void many_labels(void **state)
{
    (void)state;
    sw_token_rules rules = rules_for(SW_SAMPLES_LABELLED_TEXT);
    sw_dataset *dataset;
    write_numbered("", 2000, 2000);
    assert_fails(example_load("many.csv", &rules, &dataset), SW_ERR_INPUT, "look like ids");
    write_numbered("x", 70000, 70000);
    assert_fails(example_load("many.csv", &rules, &dataset), SW_ERR_INPUT, "limit of 65536");
    write_numbered(".0", 70000, 70000);
    assert_ok(example_load("many.csv", &rules, &dataset));
    assert_true(sw_dataset_labels(dataset)->is_regression);
    assert_true(sw_dataset_sample(dataset, 69999).value == 3 * 69999);
    sw_dataset_destroy(dataset);
    example_end(&rules);
}

static void the_cache_keeps_labels_apart(void **state)
{
    (void)state;
    static const char *const reversed[] = {"3x", "0x"};
    const sw_label_set given = {reversed, 2, false};
    sw_token_rules rules = rules_for(SW_SAMPLES_LABELLED_TEXT);
    write_numbered("x", SW_CACHE_MIN_BYTES / 14, 2);
    for (int turn = 0; turn < 4; turn++) {
        sw_dataset *dataset;
        rules.labels = turn % 2 ? &given : NULL;
        assert_ok(example_load("many.csv", &rules, &dataset));
        assert_int_equal(strstr(example_notices(), "are kept in") != NULL, turn < 2);
        assert_string_equal(sw_dataset_labels(dataset)->names[turn % 2], "0x");
        assert_int_equal(sw_dataset_sample(dataset, 70000).label, turn % 2);
        sw_dataset_destroy(dataset);
    }
    example_end(&rules);
}

static void failed_allocations(void **state)
{
    (void)state;
    assert_ok(sw_dir_create("folder"));
    write_text("folder/a.csv", "text,label\nab c,B O\n");
    write_text("folder/b.jsonl", "{\"text\":\"a b\",\"label\":\"O O\"}");
    sw_token_rules rules = rules_for(SW_SAMPLES_LABELLED_TOKENS);
    fail_each_allocation(example_load_folder, &rules);
    rules.kind = SW_SAMPLES_LABELLED_TEXT;
    fail_each_allocation(example_load_folder, &rules);
    example_end(&rules);
}

int main(void)
{
    const struct CMUnitTest tests[] = {scratch_test(classes_are_found),
                                       scratch_test(classes_are_given),
                                       scratch_test(texts_are_chosen_and_cut),
                                       scratch_test(words_are_tagged),
                                       scratch_test(many_labels),
                                       scratch_test(the_cache_keeps_labels_apart),
                                       scratch_test(failed_allocations)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
