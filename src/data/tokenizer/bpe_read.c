/* From the "model" of tokenizer.json to the tables of BPE. */
#include "data/tokenizer/parts.h"

#include <stdio.h>

#include "data/utf8.h"

typedef struct loader {
    sw_bpe *model;
    sw_buffer text;
    sw_ids ids;
    sw_bpe_scratch scratch;
} loader;

static sw_status find_token(const sw_bpe *model, const char *token, size_t size, int32_t *id)
{
    const sw_string_entry *entry = sw_string_map_find(&model->vocab, token, size);
    if (!entry) return SW_FAIL(SW_ERR_INPUT, "\"%.*s\" is not in the vocabulary", (int)size, token);
    *id = (int32_t)entry->value;
    return SW_OK;
}

static sw_status note_joint(sw_bpe *model, const sw_buffer *joined, size_t joint)
{
    if (model->is_byte_level || joint == 0 || joint == joined->size) return SW_OK;
    size_t begin = joint, end = joint;
    sw_utf8_previous(joined->data, &begin);
    sw_utf8_next(joined->data, &end);
    return sw_string_map_set(&model->joints, joined->data + begin, end - begin, 0);
}

/* A merge is "left right" or ["left", "right"]. */
static sw_status read_merge(loader *load, const json_t *spec, int32_t rank)
{
    const char *left = json_string_value(json_is_array(spec) ? json_array_get(spec, 0) : spec);
    const char *right = json_string_value(json_array_get(spec, 1));
    size_t left_size = !left ? 0 : right ? strlen(left) : strcspn(left, " ");
    if (left && json_is_string(spec) && left[left_size]) right = left + left_size + 1;
    if (!left || !right) return SW_FAIL(SW_ERR_INPUT, "it must hold two tokens");

    sw_buffer *joined = &load->text;
    joined->size = 0;
    SW_TRY(sw_buffer_append(joined, left, left_size));
    SW_TRY(sw_buffer_append_text(joined, right));
    int32_t left_id, right_id, id;
    SW_TRY(find_token(load->model, left, left_size, &left_id));
    SW_TRY(find_token(load->model, right, strlen(right), &right_id));
    SW_TRY(find_token(load->model, joined->data, joined->size, &id));
    uint64_t pair = sw_bpe_pair(left_id, right_id);
    *sw_bpe_find_merge(load->model, pair) = (sw_merge){pair, rank, id};
    return note_joint(load->model, joined, left_size);
}

static sw_status read_merges(loader *load, const json_t *merges)
{
    sw_bpe *model = load->model;
    model->merge_slot_count = 16;
    while (model->merge_slot_count < 2 * json_array_size(merges)) model->merge_slot_count *= 2;
    model->merges = sw_calloc(model->merge_slot_count, sizeof *model->merges);
    if (!model->merges) return SW_ERR_MEMORY;
    for (size_t i = 0; i < json_array_size(merges); i++) {
        sw_status status = read_merge(load, json_array_get(merges, i), (int32_t)i);
        if (status != SW_OK) return SW_FAIL_WITHIN(status, "merge %zu", i + 1);
    }
    return SW_OK;
}

/* Most words of a text are one token, and finding those beforehand saves merging them. */
static sw_status find_whole_words(loader *load)
{
    sw_bpe *model = load->model;
    sw_buffer *word = &load->text;
    for (size_t i = 0; i < model->vocab.count; i++) {
        const sw_string_entry *entry = &model->vocab.entries[i];
        const char *token = sw_string_map_key(&model->vocab, entry);
        bool is_whole = true;
        word->size = load->ids.count = 0;
        SW_TRY(model->is_byte_level ? sw_bytes_unspell(token, entry->key_size, word, &is_whole)
                                    : sw_buffer_append(word, token, entry->key_size));
        if (is_whole && !model->ignores_merges) {
            SW_TRY(sw_bpe_merge(model, &load->scratch, word->data, word->size, &load->ids, NULL));
            is_whole = load->ids.count == 1 && load->ids.items[0] == entry->value;
        }
        if (is_whole)
            SW_TRY(sw_string_map_set(&model->whole_words, word->data, word->size, entry->value));
    }
    return SW_OK;
}

static sw_status read_vocab(sw_bpe *model, json_t *vocab)
{
    const char *token;
    json_t *value;
    for (int byte = 0; byte < 256; byte++) model->id_of_byte[byte] = SW_NO_TOKEN;
    json_object_foreach (vocab, token, value) {
        int32_t id;
        size_t end = 0;
        SW_TRY(sw_part_read_id(value, token, &id));
        SW_TRY(sw_string_map_set(&model->vocab, token, strlen(token), id));
        int byte = model->is_byte_level ? sw_byte_spelled_by(sw_utf8_next(token, &end)) : -1;
        if (byte >= 0 && token[end] == '\0') model->id_of_byte[byte] = id;
    }
    return SW_OK;
}

static void find_fallback_bytes(sw_bpe *model)
{
    for (unsigned byte = 0; byte < 256; byte++) {
        char token[16];
        snprintf(token, sizeof token, "<0x%02X>", byte);
        const sw_string_entry *entry = sw_string_map_find(&model->vocab, token, strlen(token));
        if (entry) model->id_of_byte[byte] = (int32_t)entry->value;
    }
}

static sw_status refuse_options(const json_t *spec)
{
    static const char *const options[] = {"dropout", "continuing_subword_prefix",
                                          "end_of_word_suffix", NULL};
    for (const char *const *option = options; *option; option++) {
        const json_t *value = json_object_get(spec, *option);
        if (json_is_true(value) || json_number_value(value) != 0 || json_string_length(value) > 0)
            return SW_FAIL(SW_ERR_INPUT, "the BPE option %s is not supported", *option);
    }
    return SW_OK;
}

static sw_status read_model(loader *load, const json_t *spec)
{
    sw_bpe *model = load->model;
    const char *name = "model", *unk_token = NULL;
    json_t *vocab = NULL, *merges = NULL;
    bool falls_back = false;
    model->unk_id = SW_NO_TOKEN;
    SW_TRY(refuse_options(spec));
    SW_TRY(sw_json_get_bool(spec, "ignore_merges", name, &model->ignores_merges));
    SW_TRY(sw_json_get_bool(spec, "byte_fallback", name, &falls_back));
    SW_TRY(sw_json_get_bool(spec, "fuse_unk", name, &model->fuses_unknowns));
    SW_TRY(sw_json_get_string(spec, "unk_token", name, &unk_token));
    SW_TRY(sw_json_require(spec, "vocab", name));
    SW_TRY(sw_json_get_object(spec, "vocab", name, &vocab));
    SW_TRY(sw_json_require(spec, "merges", name));
    SW_TRY(sw_json_get_array(spec, "merges", name, &merges));
    SW_TRY(read_vocab(model, vocab));
    const sw_string_entry *unk =
        unk_token ? sw_string_map_find(&model->vocab, unk_token, strlen(unk_token)) : NULL;
    if (unk) model->unk_id = (int32_t)unk->value;
    if (falls_back && !model->is_byte_level) find_fallback_bytes(model);
    bool lacks_bytes = sw_ids_contain(model->id_of_byte, 256, SW_NO_TOKEN);
    if (falls_back && model->is_byte_level && lacks_bytes)
        return SW_FAIL(SW_ERR_INPUT, "byte_fallback is not supported after ByteLevel");
    if (unk_token && !unk && lacks_bytes)
        return SW_FAIL(SW_ERR_INPUT, "the vocabulary lacks its unknown token, %s", unk_token);
    SW_TRY(read_merges(load, merges));
    return find_whole_words(load);
}

sw_status sw_bpe_read(sw_bpe *model, const json_t *spec, bool is_byte_level)
{
    loader load = {.model = model};
    model->is_byte_level = is_byte_level;
    sw_status status = read_model(&load, spec);
    sw_buffer_free(&load.text);
    sw_ids_free(&load.ids);
    sw_bpe_scratch_free(&load.scratch);
    return status;
}

void sw_bpe_free(sw_bpe *model)
{
    sw_string_map_free(&model->vocab);
    sw_string_map_free(&model->whole_words);
    sw_string_map_free(&model->joints);
    sw_free(model->merges);
}
