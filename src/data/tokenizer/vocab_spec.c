/* From vocab.txt, or vocab.json and merges.txt, to the tokenizer.json that transformers would make.
 */
#include "data/tokenizer/pipeline.h"

#include <stdlib.h>

#include "base/numbers.h"
#include "data/utf8.h"

static sw_status out_of_memory(void)
{
    return SW_FAIL(SW_ERR_MEMORY, "out of memory for the vocabulary");
}

/* These files say nothing of how text is split, so the class must be one that we know. */
static sw_status check_class(const json_t *settings, const char *const *classes)
{
    const char *name = classes[0];
    SW_TRY(sw_json_get_string(settings, "tokenizer_class", "tokenizer_config.json", &name));
    for (; *classes; classes++)
        if (strncmp(name, *classes, strlen(*classes)) == 0) return SW_OK;
    return SW_FAIL(SW_ERR_INPUT, "the tokenizer_class %s is not supported", name);
}

/* Makes an object's keys, whose values count from 0, or an array's items of the lines. */
static sw_status read_lines(const sw_buffer *text, json_t *into)
{
    const char *line = text->data, *end = text->data + text->size;
    if (strncmp(line, "\xEF\xBB\xBF", 3) == 0) line += 3;
    if (line == end) return SW_FAIL(SW_ERR_INPUT, "the file is empty");
    for (int id = 0; line < end; id++) {
        const char *line_end = memchr(line, '\n', (size_t)(end - line));
        size_t size = (size_t)((line_end ? line_end : end) - line);
        if (sw_utf8_check(line, size) != SW_OK)
            return SW_FAIL_WITHIN(SW_ERR_INPUT, "line %d", id + 1);
        char *token = sw_format("%.*s", (int)sw_utf8_skip_spaces_back(line, size), line);
        int result = token ? 0 : -1;
        if (token && json_is_object(into))
            result = json_object_set_new(into, token, json_integer(id));
        else if (token && *token && strncmp(token, "#version", strlen("#version")) != 0)
            result = json_array_append_new(into, json_string(token));
        sw_free(token);
        if (result != 0) return out_of_memory();
        line = line_end ? line_end + 1 : end;
    }
    return SW_OK;
}

/* Lists a token unless it is there already. `flags`, which may be NULL, overrides the defaults. */
static sw_status list_added(json_t *list, const char *content, json_int_t id, bool special,
                            json_t *flags)
{
    for (size_t i = 0; i < json_array_size(list); i++)
        if (json_integer_value(json_object_get(json_array_get(list, i), "id")) == id) return SW_OK;
    json_t *token =
        json_pack("{sI ss sb sb sb sb sb}", "id", id, "content", content, "single_word", 0,
                  "lstrip", 0, "rstrip", 0, "normalized", !special, "special", special);
    if (json_array_append_new(list, token) != 0) return out_of_memory();
    if (json_is_object(flags)) json_object_update_existing(token, flags);
    return SW_OK;
}

static sw_status list_all_added(json_t *list, const json_t *vocab, const json_t *settings,
                                json_t *added)
{
    static const char *const roles[] = {"pad_token",  "unk_token", "cls_token", "sep_token",
                                        "mask_token", "bos_token", "eos_token"};
    const char *key;
    json_t *value, *described = sw_json_member(settings, "added_tokens_decoder");
    json_object_foreach (described, key, value) {
        const char *content = json_string_value(json_object_get(value, "content"));
        char *end;
        json_int_t id = strtoll(key, &end, 10);
        if (!content || end == key || *end != '\0')
            return SW_FAIL(SW_ERR_INPUT, "entry \"%s\" of added_tokens_decoder is malformed", key);
        SW_TRY(list_added(list, content, id, false, value));
    }
    for (size_t i = 0; i < SW_COUNT_OF(roles); i++) {
        const char *token = sw_token_for_role(settings, roles[i]);
        const json_t *id = json_object_get(vocab, token);
        if (id) SW_TRY(list_added(list, token, json_integer_value(id), true, NULL));
    }
    json_object_foreach (added, key, value) {
        int32_t id;
        SW_TRY(sw_part_read_id(value, key, &id));
        SW_TRY(list_added(list, key, id, false, NULL));
    }
    return SW_OK;
}

static sw_status pack_spec(json_t *vocab, json_t *added, const json_t *settings, json_t **out)
{
    const char *source = "tokenizer_config.json";
    bool lowercase = true, space_ideographs = true;
    SW_TRY(sw_json_get_bool(settings, "do_lower_case", source, &lowercase));
    SW_TRY(sw_json_get_bool(settings, "tokenize_chinese_chars", source, &space_ideographs));
    bool strip_accents = lowercase;
    SW_TRY(sw_json_get_bool(settings, "strip_accents", source, &strip_accents));
    const char *cls = sw_token_for_role(settings, "cls_token");
    const char *sep = sw_token_for_role(settings, "sep_token");
    json_t *cls_id = json_object_get(vocab, cls), *sep_id = json_object_get(vocab, sep);
    if (!cls_id || !sep_id)
        return SW_FAIL(SW_ERR_INPUT, "the vocabulary lacks %s", cls_id ? sep : cls);

    json_t *normalizer = json_pack("{ss sb sb sb sb}", "type", "BertNormalizer", "clean_text", 1,
                                   "handle_chinese_chars", space_ideographs, "strip_accents",
                                   strip_accents, "lowercase", lowercase);
    json_t *post_processor = json_pack("{ss s[sO] s[sO]}", "type", "BertProcessing", "sep", sep,
                                       sep_id, "cls", cls, cls_id);
    json_t *decoder = json_pack("{ss ss sb}", "type", "WordPiece", "prefix", "##", "cleanup", 1);
    json_t *model = json_pack("{ss ss ss si sO}", "type", "WordPiece", "unk_token",
                              sw_token_for_role(settings, "unk_token"), "continuing_subword_prefix",
                              "##", "max_input_chars_per_word", 100, "vocab", vocab);
    *out = json_pack("{ss sO so s{ss} so so so}", "version", "1.0", "added_tokens", added,
                     "normalizer", normalizer, "pre_tokenizer", "type", "BertPreTokenizer",
                     "post_processor", post_processor, "decoder", decoder, "model", model);
    return *out ? SW_OK : out_of_memory();
}

sw_status sw_spec_from_vocab(const sw_buffer *vocab_txt, const json_t *settings, json_t *added,
                             json_t **out)
{
    *out = NULL;
    static const char *const classes[] = {"BertTokenizer", "DistilBertTokenizer",
                                          "ElectraTokenizer", "MobileBertTokenizer", NULL};
    SW_TRY(check_class(settings, classes));
    json_t *vocab = json_object(), *list = json_array();
    sw_status status = read_lines(vocab_txt, vocab);
    if (status == SW_OK) status = list_all_added(list, vocab, settings, added);
    if (status == SW_OK) status = pack_spec(vocab, list, settings, out);
    json_decref(vocab);
    json_decref(list);
    return status;
}

sw_status sw_spec_from_merges(json_t *vocab, const sw_buffer *merges_txt, const json_t *settings,
                              json_t *added, json_t **out)
{
    *out = NULL;
    static const char *const classes[] = {"GPT2Tokenizer", NULL};
    const char *source = "tokenizer_config.json";
    bool adds_space = false, adds_start = false;
    if (!vocab) return SW_FAIL(SW_ERR_INPUT, "there is no vocab.json beside it");
    SW_TRY(check_class(settings, classes));
    SW_TRY(sw_json_get_bool(settings, "add_prefix_space", source, &adds_space));
    SW_TRY(sw_json_get_bool(settings, "add_bos_token", source, &adds_start));
    if (adds_start)
        return SW_FAIL(SW_ERR_INPUT, "add_bos_token is not supported without a tokenizer.json");
    json_t *merges = json_array(), *list = json_array();
    sw_status status = read_lines(merges_txt, merges);
    if (status == SW_OK) status = list_all_added(list, vocab, settings, added);
    if (status == SW_OK)
        *out = json_pack("{sO s{ss sb} s{ss sO sO}}", "added_tokens", list, "pre_tokenizer", "type",
                         "ByteLevel", "add_prefix_space", adds_space, "model", "type", "BPE",
                         "vocab", vocab, "merges", merges);
    json_decref(merges);
    json_decref(list);
    return status == SW_OK && !*out ? out_of_memory() : status;
}
