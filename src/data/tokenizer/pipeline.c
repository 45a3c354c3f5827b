/* Text through the stages, and back. */
#include "data/tokenizer/pipeline.h"

#include "data/utf8.h"

typedef struct encoding {
    const sw_tokenizer *tokenizer;
    sw_buffer normalized;
    sw_ids *out;
} encoding;

typedef sw_status (*stage)(encoding *run, const char *text, size_t size);

/* Writes the ids of added tokens, and hands the text between them to the next stage. */
static sw_status cut_out(encoding *run, const sw_added_tokens *added, stage next, const char *text,
                         size_t size)
{
    sw_span span = {0};
    while (span.end < size) {
        size_t from = span.end;
        int32_t id = sw_added_tokens_next(added, text, size, from, &span);
        if (span.begin > from) SW_TRY(next(run, text + from, span.begin - from));
        if (id != SW_NO_TOKEN) SW_TRY(sw_ids_push(run->out, id));
    }
    return SW_OK;
}

static sw_status encode_words(encoding *run, const char *text, size_t size)
{
    const sw_tokenizer *tokenizer = run->tokenizer;
    sw_span word = {0};
    while (sw_pre_tokenizer_next(&tokenizer->pre_tokenizer, text, size, &word))
        SW_TRY(sw_wordpiece_encode(&tokenizer->model, text + word.begin, word.end - word.begin,
                                   run->out));
    return SW_OK;
}

static sw_status encode_plain(encoding *run, const char *text, size_t size)
{
    SW_TRY(sw_normalizer_apply(&run->tokenizer->normalizer, text, size, &run->normalized));
    return cut_out(run, &run->tokenizer->normalized_added, encode_words, run->normalized.data,
                   run->normalized.size);
}

sw_status sw_tokenizer_encode(const sw_tokenizer *tokenizer, const char *text, size_t size,
                              bool add_special, sw_ids *out)
{
    const sw_tokenizer_info *info = &tokenizer->info;
    SW_TRY(sw_utf8_check(text, size));
    if (add_special) SW_TRY(sw_ids_append(out, info->prefix.items, info->prefix.count));
    encoding run = {.tokenizer = tokenizer, .out = out};
    sw_status status = cut_out(&run, &tokenizer->raw_added, encode_plain, text, size);
    sw_buffer_free(&run.normalized);
    SW_TRY(status);
    return add_special ? sw_ids_append(out, info->suffix.items, info->suffix.count) : SW_OK;
}

sw_status sw_tokenizer_decode(const sw_tokenizer *tokenizer, const int32_t *ids, size_t count,
                              bool skip_special, sw_buffer *out)
{
    const sw_ids *special = &tokenizer->info.special;
    bool is_first = true;
    for (size_t i = 0; i < count; i++) {
        const char *token = sw_tokenizer_token(tokenizer, ids[i]);
        if (!token || (skip_special && sw_ids_contain(special->items, special->count, ids[i])))
            continue;
        SW_TRY(sw_wordpiece_decode(&tokenizer->model, token, is_first, out));
        is_first = false;
    }
    return sw_buffer_append_text(out, ""); /* so that it is a string even if nothing came */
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
        sw_string_map_find(&tokenizer->model.vocab, token, strlen(token));
    if (!entry) entry = sw_string_map_find(&tokenizer->added_ids, token, strlen(token));
    return entry ? (int32_t)entry->value : SW_NO_TOKEN;
}

void sw_tokenizer_destroy(sw_tokenizer *tokenizer)
{
    if (!tokenizer) return;
    sw_ids_free(&tokenizer->info.special);
    sw_ids_free(&tokenizer->info.prefix);
    sw_ids_free(&tokenizer->info.suffix);
    sw_added_tokens_free(&tokenizer->raw_added);
    sw_added_tokens_free(&tokenizer->normalized_added);
    sw_wordpiece_free(&tokenizer->model);
    sw_string_map_free(&tokenizer->added_ids);
    sw_free(tokenizer->token_of_id);
    for (int file = 0; file < SW_TOKENIZER_FILE_COUNT; file++)
        sw_buffer_free(&tokenizer->files[file]);
    sw_free(tokenizer);
}
