/* The first byte picks the format, the flags and the kind of model. The rest is a data file. */
#include "../harness.h"

#include <stdlib.h>
#include <zlib.h>

#include "../../c/data/tiny_tokenizer.h"
#include "base/json.h"
#include "data/dataset.h"
#include "data/readers/json_scan.h"
#include "data/utf8.h"

#define SEQ_LEN 8

enum {
    FORMAT_BITS = 7,
    IS_MASKED = 8,
    IN_SHIFT_JIS = 16,
    BY_NUMBER = 32,
    NO_HEADER = 64,
    LATE_HEADER = 128,
    BY_INSTRUCTION = NO_HEADER | LATE_HEADER, /* which can't be given together */
    FIRST_UNIT_CODE = SW_FORMAT_RAW_TSV + 1   /* the formats' spare codes stand for --records */
};

static sw_tokenizer *tokenizer;

static void add_text(int mode, const char *text)
{
    fuzz_add_seed(mode, text, strlen(text));
}

void fuzz_seeds(void)
{
    setenv("SHARDWRIGHT_PYTHON", "/dev/null", 1); /* what looks like Parquet is refused at once */
    sw_buffer json = {0};
    FUZZ_EXPECT_OK(tiny_tokenizer_json(TINY_LLAMA, &json));
    fuzz_write("tokenizer.json", json.data, json.size);
    FUZZ_EXPECT_OK(sw_tokenizer_load(fuzz_folder(), &tokenizer));
    sw_buffer_free(&json);

    add_text(SW_FORMAT_AUTO | IS_MASKED, "\xEF\xBB\xBFthe caf\xC3\xA9\r\n\n second line");
    add_text(SW_FORMAT_TEXT | IN_SHIFT_JIS, "\x93\xFA\x96\x7B\rline\r");
    add_text(SW_FORMAT_AUTO, "{\"text\":\"a\\n\\u00e9\",\"m\":{\"n\":[1]}}\n{\"input_ids\":[1,2],"
                             "\"labels\":[-100,2],\"attention_mask\":[1,0]}\n");
    add_text(SW_FORMAT_JSON,
             "[{\"prompt\":\"a long question\",\"completion\":\"its answer\"},\"b\"]");
    add_text(SW_FORMAT_JSON, "\"\\ud83d\\ude00\\ud83d \\u0000\\/\"");
    add_text(SW_FORMAT_JSON,
             "{\"input_ids\":[1,2.0,3e0],\"completion_mask\":[false,0,1],\"x\":[NaN,"
             "-1.5E+3,null,{}],\"position_ids\":[0,1,2],\"loss_mask\":[0,0,1]}");
    add_text(SW_FORMAT_CSV, "messages,\n\"[{'role': 'user', 'content': 'a'}]\",b\n");
    add_text(SW_FORMAT_CSV | BY_INSTRUCTION, "instruction,input,completion,label\na,b,c,true\n");
    add_text(SW_FORMAT_CSV, "Instruction,context,response,system\n\"a\\\t\",,c,d\n");
    add_text(SW_FORMAT_JSON,
             "{\"id\":1,\"turns\":[{\"from\":\"human\",\"value\":\"a\"}],\"tools\":null}"
             "{\"prompt\":[{}],\"completion\":[{}],\"label\":true}");
    add_text(FIRST_UNIT_CODE, "a\r\nb\n \n\nc");
    add_text(FIRST_UNIT_CODE + 1, "\na\n\n  b\n");
    add_text(SW_FORMAT_CSV, "sep=;\nTitle\n\nid;Text\n1;\"a \"\"b\"\"\r\nc\"\n;\n2; d\n");
    add_text(SW_FORMAT_CSV | BY_NUMBER | NO_HEADER, "1,a\n2,b\n");
    add_text(SW_FORMAT_TSV, "prompt\tcompletion\n\"a\" b\tc\n");
    add_text(SW_FORMAT_RAW_TSV | LATE_HEADER, "x\ntext\ty\n\"a\tb\n");
    fuzz_add_seed(SW_FORMAT_CSV, "\xFF\xFEt\0e\0x\0t\0\n\0a\0\x3D\xD8\0\xDE", 18);

    const char *path = fuzz_write("input", "", 0);
    gzFile packed = gzopen(path, "wb");
    FUZZ_EXPECT(gzputs(packed, "one\ntwo\n") > 0 && gzclose(packed) == Z_OK);
    fuzz_add_seed_file(SW_FORMAT_AUTO, path);
}

typedef struct tally {
    int64_t record_count, chat_count;
} tally;

static sw_status check_record(void *context, const sw_record *record)
{
    tally *seen = context;
    seen->record_count++;
    seen->chat_count += record->form == SW_FORM_CHAT;
    if (record->form == SW_FORM_CHAT)
        FUZZ_EXPECT_OK(sw_json_scan((sw_json_span){record->text, record->text_size}, NULL, NULL));
    FUZZ_EXPECT(!record->text != !record->ids && record->prompt_size <= record->text_size);
    FUZZ_EXPECT_OK(sw_utf8_check(record->text, record->text_size));
    return SW_OK;
}

static void check_samples(const sw_dataset *dataset, int64_t record_count)
{
    const sw_dataset_info *info = sw_dataset_get_info(dataset);
    FUZZ_EXPECT(info->record_count == record_count);
    for (int64_t i = 0; i < info->sample_count; i++) {
        sw_sample sample = sw_dataset_sample(dataset, i);
        FUZZ_EXPECT(sample.length > 0 && sample.length <= SEQ_LEN);
        for (int64_t at = 0; at < sample.length; at++)
            FUZZ_EXPECT(sample.ids[at] >= 0 && sample.ids[at] < TINY_VOCAB_SIZE);
    }
}

/* The scanner takes all that Jansson takes, and reads strings as it does. */
static void compare_with_jansson(const char *data, size_t size)
{
    json_t *value = json_loadb(data, size, JSON_ALLOW_NUL | JSON_DECODE_ANY, NULL);
    bool is_bare = size > 0 && strchr("{\"", data[0]) && strchr("}\"", data[size - 1]);
    sw_json_span span = {data, size};
    bool is_taken = sw_json_scan(span, NULL, NULL) == SW_OK;
    if (value && is_bare && !memchr(data, '\0', size))
        FUZZ_EXPECT(is_taken || strstr(sw_last_error(), "nested deeper"));
    if (is_taken && json_is_string(value)) {
        sw_buffer text = {0};
        int64_t surrogate_count = 0;
        FUZZ_EXPECT_OK(sw_json_append_string(span, &text, &surrogate_count));
        FUZZ_EXPECT(surrogate_count == 0 && text.size == json_string_length(value) &&
                    memcmp(text.data, json_string_value(value), text.size) == 0);
        sw_buffer_free(&text);
    }
    json_decref(value);
}

void fuzz_one(const char *data, size_t size)
{
    if (size == 0) return;
    int mode = (unsigned char)data[0];
    int code = mode & FORMAT_BITS;
    bool has_unit = code >= FIRST_UNIT_CODE,
         is_by_instruction = (mode & BY_INSTRUCTION) == BY_INSTRUCTION;
    if (is_by_instruction) mode &= ~BY_INSTRUCTION;
    compare_with_jansson(data + 1, size - 1);
    const char *path = fuzz_write("input", data + 1, size - 1);
    sw_data_source source = {.paths = &path,
                             .path_count = 1,
                             .format = has_unit ? SW_FORMAT_AUTO : code,
                             .record_unit = has_unit ? SW_UNIT_PARAGRAPH + code - FIRST_UNIT_CODE
                                                     : SW_UNIT_LINE,
                             .prompt_column = is_by_instruction ? "instruction" : NULL,
                             .encoding = mode & IN_SHIFT_JIS ? "SHIFT_JIS" : NULL,
                             .text_column = mode & BY_NUMBER ? "2" : NULL,
                             .has_no_header = mode & NO_HEADER,
                             .header_line = mode & LATE_HEADER ? 2 : 0};
    tally seen = {0};
    bool is_valid = fuzz_accepts(sw_records_visit(&source, check_record, &seen));
    if (seen.chat_count > 0) return; /* rendering them takes a process */

    sw_dataset *dataset;
    sw_token_rules rules = {.tokenizer = tokenizer,
                            .seq_len = SEQ_LEN,
                            .vocab_size = TINY_VOCAB_SIZE,
                            .kind = mode & IS_MASKED ? SW_SAMPLES_MASKED : SW_SAMPLES_CAUSAL,
                            .end_id = TINY_END,
                            .thread_count = 1};
    if (!fuzz_accepts(sw_dataset_load_tokens(&source, &rules, &dataset))) return;
    FUZZ_EXPECT(is_valid);
    check_samples(dataset, seen.record_count);
    sw_dataset_destroy(dataset);
}
