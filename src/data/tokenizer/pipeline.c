/* A tokenizer's tokens, and the way from them back to text. */
#include "data/tokenizer/pipeline.h"

sw_status sw_tokenizer_decode(const sw_tokenizer *tokenizer, const int32_t *ids, size_t count,
                              bool skip_special, sw_buffer *out)
{
    const sw_ids *special = &tokenizer->info.special;
    const char **tokens = sw_calloc(count + 1, sizeof *tokens);
    if (!tokens) return SW_ERR_MEMORY;
    size_t kept = 0;
    for (size_t i = 0; i < count; i++) {
        const char *token = sw_tokenizer_token(tokenizer, ids[i]);
        if (token && !(skip_special && sw_ids_contain(special->items, special->count, ids[i])))
            tokens[kept++] = token;
    }
    sw_status status = sw_decoder_run(&tokenizer->decoder, tokens, kept, out);
    sw_free(tokens);
    return status;
}

const sw_tokenizer_info *sw_tokenizer_get_info(const sw_tokenizer *tokenizer)
{
    return &tokenizer->info;
}

const char *sw_tokenizer_token(const sw_tokenizer *tokenizer, int32_t id)
{
    return id >= 0 && id < tokenizer->info.vocab_size ? tokenizer->token_of_id[id] : NULL;
}

int32_t sw_tokenizer_id(const sw_tokenizer *tokenizer, const char *token)
{
    const sw_string_entry *entry =
        sw_string_map_find(sw_tokenizer_vocab(tokenizer), token, strlen(token));
    if (!entry) entry = sw_string_map_find(&tokenizer->added_ids, token, strlen(token));
    return entry ? (int32_t)entry->value : SW_NO_TOKEN;
}

void sw_tokenizer_destroy(sw_tokenizer *tokenizer)
{
    if (!tokenizer) return;
    sw_ids_free(&tokenizer->info.special);
    sw_ids_free(&tokenizer->info.prefix);
    sw_ids_free(&tokenizer->info.suffix);
    sw_ids_free(&tokenizer->info.pair_prefix);
    sw_ids_free(&tokenizer->info.pair_middle);
    sw_ids_free(&tokenizer->info.pair_suffix);
    sw_added_tokens_free(&tokenizer->raw_added);
    sw_added_tokens_free(&tokenizer->normalized_added);
    sw_normalizer_free(&tokenizer->normalizer);
    sw_decoder_free(&tokenizer->decoder);
    sw_pre_tokenizer_free(&tokenizer->pre_tokenizer);
    sw_wordpiece_free(&tokenizer->wordpiece);
    sw_bpe_free(&tokenizer->bpe);
    sw_string_map_free(&tokenizer->added_ids);
    sw_string_map_free(&tokenizer->normalized_ids);
    sw_free(tokenizer->token_of_id);
    for (int file = 0; file < SW_TOKENIZER_FILE_COUNT; file++)
        sw_buffer_free(&tokenizer->files[file]);
    sw_free(tokenizer);
}
