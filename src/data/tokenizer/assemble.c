/* From tokenizer.json to the stages. */
#include "data/tokenizer/pipeline.h"

#include "base/numbers.h"

static const struct {
    const char *role, *spelling;
} roles[] = {{"pad_token", "[PAD]"},        {"unk_token", "[UNK]"},
             {"cls_token", "[CLS]"},        {"sep_token", "[SEP]"},
             {"mask_token", "[MASK]"},      {"eos_token", "<|endoftext|>"},
             {"bos_token", "<|endoftext|>"}};

const char *sw_token_for_role(const json_t *settings, const char *role)
{
    const json_t *token = sw_json_member(settings, role);
    if (json_is_object(token)) token = json_object_get(token, "content");
    if (json_is_string(token)) return json_string_value(token);
    for (size_t i = 0; i < SW_COUNT_OF(roles); i++)
        if (strcmp(role, roles[i].role) == 0) return roles[i].spelling;
    return "";
}

static sw_status mark_special(sw_tokenizer_info *info, int32_t id)
{
    if (id == SW_NO_TOKEN || sw_ids_contain(info->special.items, info->special.count, id))
        return SW_OK;
    return sw_ids_push(&info->special, id);
}

static sw_status add_normalized(sw_tokenizer *tokenizer, const char *content, sw_added_token token)
{
    sw_normalizer_scratch scratch = {0};
    sw_passage pattern = {content, strlen(content), NULL};
    sw_status status = sw_normalizer_apply(&tokenizer->normalizer, &scratch, &pattern);
    if (status == SW_OK)
        status =
            sw_added_tokens_add(&tokenizer->normalized_added, pattern.text, pattern.size, token);
    if (status == SW_OK && pattern.size > 0)
        status =
            sw_string_map_set(&tokenizer->normalized_ids, pattern.text, pattern.size, token.id);
    sw_normalizer_scratch_free(&scratch);
    return status;
}

static sw_status read_added_token(sw_tokenizer *tokenizer, const json_t *spec, bool splits_special)
{
    const char *name = "added_tokens", *content = "";
    bool special = false;
    SW_TRY(sw_json_require(spec, "content", name));
    SW_TRY(sw_json_get_string(spec, "content", name, &content));
    SW_TRY(sw_json_get_bool(spec, "special", name, &special));
    bool normalized = !special;
    SW_TRY(sw_json_get_bool(spec, "normalized", name, &normalized));

    sw_added_token token = {.id = sw_tokenizer_id(tokenizer, content)};
    if (token.id == SW_NO_TOKEN) {
        SW_TRY(sw_part_read_id(json_object_get(spec, "id"), content, &token.id));
        SW_TRY(sw_string_map_set(&tokenizer->added_ids, content, strlen(content), token.id));
    }
    SW_TRY(sw_json_get_bool(spec, "single_word", name, &token.single_word));
    SW_TRY(sw_json_get_bool(spec, "lstrip", name, &token.lstrip));
    SW_TRY(sw_json_get_bool(spec, "rstrip", name, &token.rstrip));
    if (special) SW_TRY(mark_special(&tokenizer->info, token.id));
    if (special && splits_special) return SW_OK;
    if (normalized) return add_normalized(tokenizer, content, token);
    return sw_added_tokens_add(&tokenizer->raw_added, content, strlen(content), token);
}

static sw_status index_by_id(sw_tokenizer *tokenizer)
{
    const sw_string_map *maps[] = {sw_tokenizer_vocab(tokenizer), &tokenizer->added_ids,
                                   &tokenizer->normalized_ids};
    int64_t size = 0;
    for (size_t m = 0; m < SW_COUNT_OF(maps); m++)
        for (size_t i = 0; i < maps[m]->count; i++)
            size = sw_max(size, maps[m]->entries[i].value + 1);
    tokenizer->token_of_id = sw_calloc((size_t)size, sizeof *tokenizer->token_of_id);
    if (!tokenizer->token_of_id) return SW_ERR_MEMORY;
    tokenizer->info.vocab_size = (int32_t)size;
    for (size_t m = 0; m < SW_COUNT_OF(maps); m++)
        for (size_t i = 0; i < maps[m]->count; i++) {
            const sw_string_entry *entry = &maps[m]->entries[i];
            tokenizer->token_of_id[entry->value] = sw_string_map_key(maps[m], entry);
        }
    return SW_OK;
}

static sw_status assign_roles(sw_tokenizer *tokenizer, const json_t *settings)
{
    sw_tokenizer_info *info = &tokenizer->info;
    info->unk_id = tokenizer->is_bpe ? tokenizer->bpe.unk_id : tokenizer->wordpiece.unk_id;
    info->eos_id = sw_tokenizer_id(tokenizer, sw_token_for_role(settings, "eos_token"));
    info->names_eos = info->eos_id != SW_NO_TOKEN && sw_json_member(settings, "eos_token");
    info->pad_id = sw_tokenizer_id(tokenizer, sw_token_for_role(settings, "pad_token"));
    info->mask_id = sw_tokenizer_id(tokenizer, sw_token_for_role(settings, "mask_token"));
    /* RoBERTa's files leave it to the tokenizer's class. */
    if (info->mask_id == SW_NO_TOKEN && !sw_json_member(settings, "mask_token"))
        info->mask_id = sw_tokenizer_id(tokenizer, "<mask>");
    for (size_t i = 0; i < SW_COUNT_OF(roles); i++)
        SW_TRY(mark_special(
            info, sw_tokenizer_id(tokenizer, sw_token_for_role(settings, roles[i].role))));
    for (size_t i = 0; i < info->prefix.count; i++)
        SW_TRY(mark_special(info, info->prefix.items[i]));
    for (size_t i = 0; i < info->suffix.count; i++)
        SW_TRY(mark_special(info, info->suffix.items[i]));
    return SW_OK;
}

const char *sw_model_type(const json_t *spec)
{
    const char *type = json_string_value(json_object_get(spec, "type"));
    if (type) return type;
    if (sw_json_member(spec, "merges")) return "BPE";
    if (sw_json_member(spec, "max_input_chars_per_word")) return "WordPiece";
    return json_is_array(json_object_get(spec, "vocab")) ? "Unigram" : "WordLevel";
}

/* Without a decoder `tokenizers` would show the vocabulary's spelling, which nobody wants. */
static sw_status read_decoder(sw_tokenizer *tokenizer, const json_t *spec)
{
    if (spec || (tokenizer->is_bpe && !tokenizer->pre_tokenizer.is_byte_level))
        return sw_decoder_read(&tokenizer->decoder, spec);
    json_t *implied = tokenizer->is_bpe ? json_pack("{ss}", "type", "ByteLevel")
                                        : json_pack("{ss ss}", "type", "WordPiece", "prefix",
                                                    tokenizer->wordpiece.prefix);
    if (!implied) return SW_FAIL(SW_ERR_MEMORY, "out of memory for the decoder");
    sw_status status = sw_decoder_read(&tokenizer->decoder, implied);
    json_decref(implied);
    return status;
}

static sw_status read_stages(sw_tokenizer *tokenizer, const json_t *spec)
{
    SW_TRY(sw_json_require(spec, "model", "the tokenizer"));
    const json_t *model = sw_json_member(spec, "model");
    const char *type = sw_model_type(model);
    tokenizer->is_bpe = strcmp(type, "BPE") == 0;
    if (!tokenizer->is_bpe && strcmp(type, "WordPiece") != 0)
        return SW_FAIL(SW_ERR_INPUT,
                       "the model %s is not supported, only BPE and WordPiece; tokenize the data "
                       "into \"input_ids\" with transformers, and train a copy of the model's "
                       "folder without this file",
                       type);
    SW_TRY(sw_normalizer_read(&tokenizer->normalizer, sw_json_member(spec, "normalizer")));
    SW_TRY(sw_pre_tokenizer_read(&tokenizer->pre_tokenizer, sw_json_member(spec, "pre_tokenizer")));
    bool is_byte_level = tokenizer->pre_tokenizer.is_byte_level;
    if (is_byte_level && !tokenizer->is_bpe)
        return SW_FAIL(SW_ERR_INPUT, "the model WordPiece is not supported after ByteLevel");
    SW_TRY(tokenizer->is_bpe ? sw_bpe_read(&tokenizer->bpe, model, is_byte_level)
                             : sw_wordpiece_read(&tokenizer->wordpiece, model));
    return read_decoder(tokenizer, sw_json_member(spec, "decoder"));
}

sw_status sw_tokenizer_assemble(sw_tokenizer *tokenizer, const json_t *spec, const json_t *settings)
{
    SW_TRY(read_stages(tokenizer, spec));
    SW_TRY(sw_post_processor_read(sw_json_member(spec, "post_processor"), &tokenizer->info,
                                  &tokenizer->trimming));
    json_t *added = NULL;
    bool splits_special = false;
    SW_TRY(sw_json_get_bool(settings, "split_special_tokens", "tokenizer_config.json",
                            &splits_special));
    SW_TRY(sw_json_get_array(spec, "added_tokens", "the tokenizer", &added));
    for (size_t i = 0; i < json_array_size(added); i++)
        SW_TRY(read_added_token(tokenizer, json_array_get(added, i), splits_special));
    SW_TRY(index_by_id(tokenizer));
    return assign_roles(tokenizer, settings);
}
