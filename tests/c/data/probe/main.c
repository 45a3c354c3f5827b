/* Shows the Python tests what no command prints. Given a tokenizer's folder, it prints a line of
 * JSON with the layout of a pair. Then it answers each line of its input, which is a JSON string to
 * encode or a list of ids to decode. */
#include <shardwright/shardwright.h>

#include <stdio.h>
#include <stdlib.h>

#include "base/json.h"
#include "data/tokenizer.h"

static void check(sw_status status)
{
    if (status == SW_OK) return;
    fprintf(stderr, "%s\n", sw_last_error());
    exit(2);
}

static json_t *list_of(const sw_ids *ids)
{
    json_t *list = json_array();
    for (size_t i = 0; i < ids->count; i++)
        json_array_append_new(list, json_integer(ids->items[i]));
    return list;
}

static void print_line(json_t *value)
{
    json_dumpf(value, stdout, JSON_COMPACT | JSON_ENCODE_ANY);
    putchar('\n');
    json_decref(value);
}

static json_t *describe(const sw_tokenizer_info *info)
{
    return json_pack(
        "{s[oo] s[ooo] sb sI si si si si}", "single", list_of(&info->prefix),
        list_of(&info->suffix), "pair", list_of(&info->pair_prefix), list_of(&info->pair_middle),
        list_of(&info->pair_suffix), "has_types", info->pair_has_types, "middle_first",
        (json_int_t)info->pair_middle_first_count, "size", (int)info->vocab_size, "eos",
        (int)info->eos_id, "pad", (int)info->pad_id, "mask", (int)info->mask_id);
}

static json_t *encode(sw_encoder *encoder, const char *text, size_t size)
{
    sw_ids ids = {0}, placed = {0}, offsets = {0}, word = {0};
    check(sw_encoder_run(encoder, text, size, &ids));
    check(sw_encoder_run_with_offsets(encoder, text, size, &placed, &offsets));
    check(sw_encoder_run_word(encoder, text, size, &word, NULL));
    json_t *result = json_pack("{so so so so}", "ids", list_of(&ids), "placed", list_of(&placed),
                               "offsets", list_of(&offsets), "word", list_of(&word));
    sw_ids_free(&ids);
    sw_ids_free(&placed);
    sw_ids_free(&offsets);
    sw_ids_free(&word);
    return result;
}

static json_t *decode(const sw_tokenizer *tokenizer, const json_t *list)
{
    sw_ids ids = {0};
    sw_buffer text = {0};
    for (size_t i = 0; i < json_array_size(list); i++)
        check(sw_ids_push(&ids, (int32_t)json_integer_value(json_array_get(list, i))));
    check(sw_tokenizer_decode(tokenizer, ids.items, ids.count, false, &text));
    json_t *result = json_stringn(text.data, text.size);
    sw_ids_free(&ids);
    sw_buffer_free(&text);
    return result;
}

int main(int argc, char **argv)
{
    if (argc != 2) return 2;
    sw_tokenizer *tokenizer;
    sw_encoder *encoder;
    check(sw_tokenizer_load(argv[1], &tokenizer));
    check(sw_encoder_create(tokenizer, &encoder));
    print_line(describe(sw_tokenizer_get_info(tokenizer)));
    char *line = NULL;
    size_t capacity = 0;
    while (getline(&line, &capacity, stdin) > 0) {
        json_t *request = json_loads(line, JSON_DECODE_ANY | JSON_ALLOW_NUL, NULL);
        print_line(json_is_string(request)
                       ? encode(encoder, json_string_value(request), json_string_length(request))
                       : decode(tokenizer, request));
        json_decref(request);
    }
    free(line);
    sw_encoder_destroy(encoder);
    sw_tokenizer_destroy(tokenizer);
    return 0;
}
