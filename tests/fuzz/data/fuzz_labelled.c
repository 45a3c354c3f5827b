/* The first byte picks the format, the kind of classifier and its labels. The rest is a data file.
 */
#include "../harness.h"

#include "../../c/data/tiny_tokenizer.h"
#include "base/json.h"
#include "data/dataset.h"
#include "data/labels/classes.h"
#include "data/readers/list.h"
#include "data/utf8.h"

#define SEQ_LEN 8

enum {
    IS_JSON = 1,
    HAS_TAGS = 2,
    IS_GIVEN = 4,
    IS_REGRESSION = 8,
    BY_NUMBER = 16
};

static sw_tokenizer *tokenizer;

static void add_text(int mode, const char *text)
{
    fuzz_add_seed(mode, text, strlen(text));
}

void fuzz_seeds(void)
{
    fuzz_write("tokenizer.json", TINY_BERT_JSON, strlen(TINY_BERT_JSON));
    FUZZ_EXPECT_OK(sw_tokenizer_load(fuzz_folder(), &tokenizer));

    add_text(0, "idx,text,label\n0,a b,Caf\xC3\xA9\n1,b,CAFE\xCC\x81\n2,c,x|y\n3,a,x\n4,a,-1\n");
    add_text(0, "premise;hypothesis;labels\na b c a;b c a b;1.0\nb;;NA\nc;a;\xE2\x88\x92"
                "2e0\n");
    add_text(BY_NUMBER, "a,b,TRUE\nb,c,false\n");
    add_text(IS_GIVEN, "text,label\na,O\nb,1\nc,true\n");
    add_text(IS_GIVEN | IS_REGRESSION | IS_JSON,
             "{\"sentence\":\"a\",\"label\":0.5}{\"sentence\":\"b\",\"label\":NaN}");
    add_text(IS_JSON, "{\"input_ids\":[2,5,3,0],\"token_type_ids\":[0,0,1,0],\"label\":2,"
                      "\"attention_mask\":[1,1,1,0]}{\"input_ids\":[2],\"label\":\"0\"}");
    add_text(HAS_TAGS, "tokens,tags\n\"['ab', \"\"\\x62\\U0001F600\"\"]\",[0 1]\na b,B O\n");
    add_text(HAS_TAGS | IS_JSON | IS_GIVEN,
             "{\"words\":[\"\",\"ab\",\"c\"],\"ner_tags\":[\"B\",null,1]}"
             "{\"input_ids\":[2,5,3],\"ner_tags\":[-100,0,-100]}");
    add_text(IS_JSON, "[\"a\\n\", \"\\ud83d\\ude00\", \"'\\\"\\\\\"]");
    add_text(IS_JSON, "{\"label\":[\"neg\",\"pos\"],\"x\":[]}");
}

static void check_samples(const sw_dataset *dataset, bool has_tags)
{
    const sw_label_set *labels = sw_dataset_labels(dataset);
    FUZZ_EXPECT(labels && (labels->count == 1) == labels->is_regression);
    for (int64_t i = 0; i < sw_dataset_get_info(dataset)->sample_count; i++) {
        sw_sample sample = sw_dataset_sample(dataset, i);
        FUZZ_EXPECT(sample.length > 0 && sample.length <= SEQ_LEN);
        FUZZ_EXPECT(sample.second_start >= 0 && sample.second_start <= sample.length);
        FUZZ_EXPECT(sample.label >= 0 && sample.label < labels->count);
        FUZZ_EXPECT((sample.labels != NULL) == has_tags);
        for (int64_t at = 0; sample.labels && at < sample.length; at++)
            FUZZ_EXPECT(sample.labels[at] == SW_NO_LABEL ||
                        (sample.labels[at] >= 0 && sample.labels[at] < labels->count));
    }
}

/* A JSON array of strings has the items that Jansson finds. */
static void compare_with_jansson(const char *data, size_t size)
{
    json_t *array = json_loadb(data, size, 0, NULL);
    bool has_strings = json_is_array(array) && !memchr(data, '\0', size);
    for (size_t i = 0; i < json_array_size(array); i++)
        has_strings &= json_is_string(json_array_get(array, i));
    sw_buffer items = {0};
    size_t count;
    sw_status status = sw_list_read((sw_json_span){data, size}, "list", &items, &count);
    if (status == SW_OK) FUZZ_EXPECT_OK(sw_utf8_check(items.data, items.size));
    if (has_strings) FUZZ_EXPECT(status == SW_OK && count == json_array_size(array));
    for (size_t i = 0, at = 0; has_strings && i < count; i++, at += strlen(items.data + at) + 1)
        FUZZ_EXPECT(strcmp(items.data + at, json_string_value(json_array_get(array, i))) == 0);
    sw_buffer_free(&items);
    json_decref(array);
}

static void read_as_schema(const char *data, size_t size)
{
    sw_buffer schema = {0};
    sw_classes classes = {0};
    FUZZ_EXPECT_OK(sw_buffer_append(&schema, data, size));
    if (fuzz_accepts(sw_classes_read_schema(&classes, &schema, "label")))
        FUZZ_EXPECT_OK(sw_utf8_check(classes.names.data, classes.names.size));
    sw_classes_free(&classes);
    sw_buffer_free(&schema);
}

void fuzz_one(const char *data, size_t size)
{
    static const char *const names[] = {"B", "O"};
    if (size == 0) return;
    int mode = (unsigned char)data[0];
    if (sw_utf8_check(data + 1, size - 1) == SW_OK) compare_with_jansson(data + 1, size - 1);
    read_as_schema(data + 1, size - 1);

    const char *path = fuzz_write("input", data + 1, size - 1);
    bool has_tags = mode & HAS_TAGS, is_regression = !has_tags && mode & IS_REGRESSION;
    sw_data_source source = {.paths = &path,
                             .path_count = 1,
                             .format = mode & IS_JSON ? SW_FORMAT_JSON : SW_FORMAT_CSV,
                             .has_no_header = mode & BY_NUMBER,
                             .pair_column = mode & BY_NUMBER ? "2" : NULL,
                             .label_column = mode & BY_NUMBER ? "3" : NULL};
    sw_label_set given = {names, is_regression ? 1 : 2, is_regression};
    sw_token_rules rules = {.tokenizer = tokenizer,
                            .seq_len = SEQ_LEN,
                            .vocab_size = TINY_VOCAB_SIZE,
                            .kind =
                                has_tags ? SW_SAMPLES_LABELLED_TOKENS : SW_SAMPLES_LABELLED_TEXT,
                            .labels = mode & IS_GIVEN ? &given : NULL,
                            .thread_count = 1};
    sw_dataset *dataset;
    if (!fuzz_accepts(sw_dataset_load_tokens(&source, &rules, &dataset))) return;
    check_samples(dataset, has_tags);
    sw_dataset_destroy(dataset);
}
