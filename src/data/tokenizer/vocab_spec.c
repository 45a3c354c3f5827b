/* From vocab.txt, or vocab.json and merges.txt, to a tokenizer.json. */
#include "data/tokenizer/pipeline.h"

#include "base/numbers.h"
#include "data/utf8.h"

static sw_status out_of_memory(void)
{
    return SW_FAIL(SW_ERR_MEMORY, "out of memory for the vocabulary");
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

static sw_status list_special(json_t *list, const json_t *vocab)
{
    static const char *const tokens[] = {"[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"};
    for (size_t i = 0; i < SW_COUNT_OF(tokens); i++) {
        json_t *id = json_object_get(vocab, tokens[i]);
        if (id &&
            json_array_append_new(list, json_pack("{sO ss sb sb sb sb sb}", "id", id, "content",
                                                  tokens[i], "single_word", 0, "lstrip", 0,
                                                  "rstrip", 0, "normalized", 0, "special", 1)) != 0)
            return out_of_memory();
    }
    return SW_OK;
}

sw_status sw_bert_stages(json_t *vocab, const json_t *settings, json_t *post_processor,
                         json_t **out)
{
    const char *source = "tokenizer_config.json";
    bool lowercase = true, space_ideographs = true;
    SW_TRY(sw_json_get_bool(settings, "do_lower_case", source, &lowercase));
    SW_TRY(sw_json_get_bool(settings, "tokenize_chinese_chars", source, &space_ideographs));
    bool strip_accents = lowercase;
    SW_TRY(sw_json_get_bool(settings, "strip_accents", source, &strip_accents));
    json_t *normalizer = json_pack("{ss sb sb sb sb}", "type", "BertNormalizer", "clean_text", 1,
                                   "handle_chinese_chars", space_ideographs, "strip_accents",
                                   strip_accents, "lowercase", lowercase);
    json_t *decoder = json_pack("{ss ss sb}", "type", "WordPiece", "prefix", "##", "cleanup", 1);
    json_t *model = json_pack("{ss ss ss si sO}", "type", "WordPiece", "unk_token",
                              sw_token_for_role(settings, "unk_token"), "continuing_subword_prefix",
                              "##", "max_input_chars_per_word", 100, "vocab", vocab);
    *out = json_pack("{so s{ss} sO so so}", "normalizer", normalizer, "pre_tokenizer", "type",
                     "BertPreTokenizer", "post_processor", post_processor, "decoder", decoder,
                     "model", model);
    return *out ? SW_OK : out_of_memory();
}

sw_status sw_spec_from_learned(const sw_buffer *vocab_txt, json_t **out)
{
    json_t *vocab = json_object(), *list = json_array(), *stages = NULL;
    sw_status status = read_lines(vocab_txt, vocab);
    if (status == SW_OK) status = list_special(list, vocab);
    json_t *post_processor =
        json_pack("{ss s[sO?] s[sO?]}", "type", "BertProcessing", "sep", "[SEP]",
                  json_object_get(vocab, "[SEP]"), "cls", "[CLS]", json_object_get(vocab, "[CLS]"));
    if (status == SW_OK) status = sw_bert_stages(vocab, NULL, post_processor, &stages);
    *out = json_pack("{ss so}", "version", "1.0", "added_tokens", list);
    if (status == SW_OK && json_object_update(*out, stages) != 0) status = out_of_memory();
    json_decref(stages);
    json_decref(post_processor);
    json_decref(vocab);
    return status;
}

sw_status sw_spec_from_vocab(const sw_buffer *vocab_txt, json_t **out)
{
    json_t *vocab = json_object();
    *out = json_pack("{s{ss so}}", "model", "type", "WordPiece", "vocab", vocab);
    return *out ? read_lines(vocab_txt, vocab) : out_of_memory();
}

sw_status sw_spec_from_merges(json_t *vocab, const sw_buffer *merges_txt, json_t **out)
{
    *out = NULL;
    if (!vocab) return SW_FAIL(SW_ERR_INPUT, "there is no vocab.json beside it");
    json_t *merges = json_array();
    *out = json_pack("{s{ss sb} s{ss sO so}}", "pre_tokenizer", "type", "ByteLevel",
                     "add_prefix_space", false, "model", "type", "BPE", "vocab", vocab, "merges",
                     merges);
    return *out ? read_lines(merges_txt, merges) : out_of_memory();
}
