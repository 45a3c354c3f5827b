#include "data/tokenizer/parts.h"

#include "base/numbers.h"
#include "data/utf8.h"

/* Matching takes cubic time in a word's length at worst. */
#define MAX_WORD_CHARS 1000

sw_status sw_wordpiece_add(sw_wordpiece *model, const char *token, size_t size, int32_t id)
{
    SW_TRY(sw_string_map_set(&model->vocab, token, size, id));
    size_t prefix_size = strlen(model->prefix);
    if (size <= prefix_size || memcmp(token, model->prefix, prefix_size) != 0) return SW_OK;
    return sw_string_map_set(&model->continuations, token + prefix_size, size - prefix_size, id);
}

sw_status sw_wordpiece_read(sw_wordpiece *model, const json_t *spec)
{
    const char *name = "model", *prefix = "##", *unk_token = "[UNK]", *token;
    json_t *vocab = NULL, *value;
    model->max_word_chars = 100;
    SW_TRY(sw_json_get_string(spec, "continuing_subword_prefix", name, &prefix));
    SW_TRY(sw_json_get_string(spec, "unk_token", name, &unk_token));
    SW_TRY(sw_json_get_int(spec, "max_input_chars_per_word", name, 0, MAX_WORD_CHARS,
                           &model->max_word_chars));
    SW_TRY(sw_json_require(spec, "vocab", name));
    SW_TRY(sw_json_get_object(spec, "vocab", name, &vocab));
    model->prefix = sw_strdup(prefix);
    if (!model->prefix) return SW_ERR_MEMORY;
    json_object_foreach (vocab, token, value) {
        int32_t id;
        SW_TRY(sw_part_read_id(value, token, &id));
        SW_TRY(sw_wordpiece_add(model, token, strlen(token), id));
    }
    const sw_string_entry *unk = sw_string_map_find(&model->vocab, unk_token, strlen(unk_token));
    if (!unk) return SW_FAIL(SW_ERR_INPUT, "the vocabulary lacks its unknown token, %s", unk_token);
    model->unk_id = (int32_t)unk->value;
    return SW_OK;
}

const sw_string_entry *sw_wordpiece_match(const sw_wordpiece *model, const char *word, size_t size,
                                          size_t at)
{
    const sw_string_map *pieces = at == 0 ? &model->vocab : &model->continuations;
    for (size_t end = size - at > pieces->longest_key ? at + pieces->longest_key : size; end > at;
         end--) {
        if (end < size && sw_utf8_is_continuation(word[end])) continue;
        const sw_string_entry *piece = sw_string_map_find(pieces, word + at, end - at);
        if (piece) return piece;
    }
    return NULL;
}

bool sw_wordpiece_is_too_long(const sw_wordpiece *model, const char *word, size_t size)
{
    size_t limit = (size_t)model->max_word_chars;
    return size > limit && sw_utf8_count(word, size) > limit;
}

static sw_status push_piece(int32_t id, size_t size, sw_ids *out, sw_ids *sizes)
{
    SW_TRY(sw_ids_push(out, id));
    return sizes ? sw_ids_push(sizes, (int32_t)size) : SW_OK;
}

sw_status sw_wordpiece_encode(const sw_wordpiece *model, const char *word, size_t size, sw_ids *out,
                              sw_ids *sizes)
{
    if (sw_wordpiece_is_too_long(model, word, size))
        return push_piece(model->unk_id, size, out, sizes);
    size_t count_before = out->count;
    for (size_t at = 0; at < size;) {
        const sw_string_entry *piece = sw_wordpiece_match(model, word, size, at);
        if (!piece) {
            if (sizes) sizes->count -= out->count - count_before;
            out->count = count_before;
            return push_piece(model->unk_id, size, out, sizes);
        }
        SW_TRY(push_piece((int32_t)piece->value, piece->key_size, out, sizes));
        at += piece->key_size;
    }
    return SW_OK;
}

void sw_wordpiece_free(sw_wordpiece *model)
{
    sw_string_map_free(&model->vocab);
    sw_string_map_free(&model->continuations);
    sw_free(model->prefix);
}
