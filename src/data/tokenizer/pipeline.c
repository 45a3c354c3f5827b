/* Text through the stages, and back. */
#include "data/tokenizer/pipeline.h"

#include "data/utf8.h"

struct sw_encoder {
    const sw_tokenizer *tokenizer;
    sw_buffer normalized;
    sw_splitter splitter;
    sw_bpe_scratch scratch;
    sw_ids *out;
};

typedef sw_status (*stage)(sw_encoder *run, const char *text, size_t size);

/* Writes the ids of added tokens, and hands the text between them to the next stage. */
static sw_status cut_out(sw_encoder *run, const sw_added_tokens *added, stage next,
                         const char *text, size_t size)
{
    sw_text_span span = {0};
    while (span.end < size) {
        size_t from = span.end;
        int32_t id = sw_added_tokens_next(added, text, size, from, &span);
        if (span.begin > from) SW_TRY(next(run, text + from, span.begin - from));
        if (id != SW_NO_TOKEN) SW_TRY(sw_ids_push(run->out, id));
    }
    return SW_OK;
}

static sw_status encode_word(void *context, const char *word, size_t size)
{
    sw_encoder *run = context;
    const sw_tokenizer *tokenizer = run->tokenizer;
    if (tokenizer->pre_tokenizer.is_byte_level)
        return sw_bpe_encode(&tokenizer->bpe, &run->scratch, word, size, run->out);
    return sw_wordpiece_encode(&tokenizer->wordpiece, word, size, run->out);
}

static sw_status encode_words(sw_encoder *run, const char *text, size_t size)
{
    return sw_splitter_run(&run->splitter, text, size);
}

static sw_status encode_plain(sw_encoder *run, const char *text, size_t size)
{
    if (run->tokenizer->normalizer.is_active) {
        SW_TRY(sw_normalizer_apply(&run->tokenizer->normalizer, text, size, &run->normalized));
        text = run->normalized.data;
        size = run->normalized.size;
    }
    return cut_out(run, &run->tokenizer->normalized_added, encode_words, text, size);
}

sw_status sw_encoder_create(const sw_tokenizer *tokenizer, sw_encoder **out)
{
    sw_encoder *encoder = *out = sw_calloc(1, sizeof *encoder);
    if (!encoder) return SW_ERR_MEMORY;
    encoder->tokenizer = tokenizer;
    encoder->splitter = (sw_splitter){
        .pre_tokenizer = &tokenizer->pre_tokenizer, .take_word = encode_word, .context = encoder};
    return SW_OK;
}

void sw_encoder_destroy(sw_encoder *encoder)
{
    if (!encoder) return;
    sw_buffer_free(&encoder->normalized);
    sw_splitter_free(&encoder->splitter);
    sw_bpe_scratch_free(&encoder->scratch);
    sw_free(encoder);
}

sw_status sw_encoder_run(sw_encoder *encoder, const char *text, size_t size, sw_ids *out)
{
    encoder->out = out;
    return cut_out(encoder, &encoder->tokenizer->raw_added, encode_plain, text, size);
}

sw_status sw_tokenizer_encode(const sw_tokenizer *tokenizer, const char *text, size_t size,
                              bool add_special, sw_ids *out)
{
    const sw_tokenizer_info *info = &tokenizer->info;
    sw_encoder *encoder;
    SW_TRY(sw_utf8_check(text, size));
    if (add_special) SW_TRY(sw_ids_append(out, info->prefix.items, info->prefix.count));
    SW_TRY(sw_encoder_create(tokenizer, &encoder));
    sw_status status = sw_encoder_run(encoder, text, size, out);
    sw_encoder_destroy(encoder);
    SW_TRY(status);
    return add_special ? sw_ids_append(out, info->suffix.items, info->suffix.count) : SW_OK;
}

static sw_status join_tokens(const sw_tokenizer *tokenizer, const int32_t *ids, size_t count,
                             bool skip_special, sw_buffer *out)
{
    const sw_ids *special = &tokenizer->info.special;
    bool is_first = true;
    for (size_t i = 0; i < count; i++) {
        const char *token = sw_tokenizer_token(tokenizer, ids[i]);
        if (!token || (skip_special && sw_ids_contain(special->items, special->count, ids[i])))
            continue;
        SW_TRY(tokenizer->pre_tokenizer.is_byte_level
                   ? sw_bpe_decode(token, out)
                   : sw_wordpiece_decode(&tokenizer->wordpiece, token, is_first, out));
        is_first = false;
    }
    return SW_OK;
}

sw_status sw_tokenizer_decode(const sw_tokenizer *tokenizer, const int32_t *ids, size_t count,
                              bool skip_special, sw_buffer *out)
{
    sw_buffer bytes = {0};
    sw_status status = join_tokens(tokenizer, ids, count, skip_special, &bytes);
    if (status == SW_OK) status = sw_utf8_append_repaired(out, bytes.data, bytes.size);
    sw_buffer_free(&bytes);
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
    sw_added_tokens_free(&tokenizer->raw_added);
    sw_added_tokens_free(&tokenizer->normalized_added);
    sw_pre_tokenizer_free(&tokenizer->pre_tokenizer);
    sw_wordpiece_free(&tokenizer->wordpiece);
    sw_bpe_free(&tokenizer->bpe);
    sw_string_map_free(&tokenizer->added_ids);
    sw_free(tokenizer->token_of_id);
    for (int file = 0; file < SW_TOKENIZER_FILE_COUNT; file++)
        sw_buffer_free(&tokenizer->files[file]);
    sw_free(tokenizer);
}
