/* Text through the stages. */
#include "data/tokenizer/pipeline.h"

#include "data/utf8.h"

typedef enum text_kind {
    WHOLE_TEXT,
    CONTINUATION,
    ONE_WORD
} text_kind;

struct sw_encoder {
    const sw_tokenizer *tokenizer;
    sw_normalizer_scratch normalized;
    sw_splitter splitter;
    sw_bpe_scratch scratch;
    sw_buffer origins;
    sw_rewrite spaced;
    sw_ids sizes; /* of a word's tokens */
    /* Of the current text: */
    const char *text;
    sw_ids *out, *offsets;
    size_t offsets_before;
    bool adds_space;
};

static bool is_trimmed(int32_t code)
{
    return code == SW_SPELLED_SPACE || sw_is_space(code);
}

/* Moves each end in by as many characters as the token has spaces there. */
static void trim(const sw_encoder *run, const char *token, size_t size, size_t *begin, size_t *end)
{
    size_t leading = 0, trailing = 0;
    for (size_t at = 0; at < size && is_trimmed(sw_utf8_next(token, &at));) leading++;
    for (size_t at = size; at > 0 && is_trimmed(sw_utf8_previous(token, &at));) trailing++;
    bool is_first = *begin == 0 || run->offsets->count == run->offsets_before;
    if (is_first && leading == 1 && run->tokenizer->trimming.keeps_first_space) leading = 0;
    for (; leading > 0 && *begin < *end; leading--) sw_utf8_next(run->text, begin);
    size_t trimmed_end = *end;
    for (; trailing > 0 && trimmed_end > 0; trailing--) sw_utf8_previous(run->text, &trimmed_end);
    if (trailing == 0) *end = trimmed_end > *begin ? trimmed_end : *begin;
}

/* For a token that is spelled as given and covers `covered`, which isn't empty. */
static sw_status push_offsets(sw_encoder *run, const char *token, size_t size, sw_passage covered)
{
    size_t begin = (size_t)sw_passage_origin(covered, 0).begin;
    size_t end = (size_t)sw_passage_origin(covered, covered.size - 1).end;
    if (run->tokenizer->trimming.is_active && !run->adds_space)
        trim(run, token, size, &begin, &end);
    return sw_ids_append(run->offsets, (int32_t[]){(int32_t)begin, (int32_t)end}, 2);
}

/* Lays the word's tokens end to end by their sizes. As in `tokenizers`, that misplaces those after
 * a character that the model dropped. */
static sw_status place_tokens(sw_encoder *run, sw_passage word)
{
    bool is_spelled = run->tokenizer->pre_tokenizer.is_byte_level;
    const int32_t *ids = run->out->items + run->out->count - run->sizes.count;
    size_t next = 0;     /* the first byte of the word that no token has reached */
    int32_t surplus = 0; /* how much of the spelling of the byte before it is left */
    for (size_t i = 0; i < run->sizes.count; i++) {
        size_t begin = surplus > 0 ? next - 1 : next;
        for (surplus -= run->sizes.items[i]; surplus < 0; next++)
            surplus += is_spelled ? sw_byte_spelled_size(word.text[next]) : 1;
        const char *token = sw_tokenizer_token(run->tokenizer, ids[i]);
        SW_TRY(push_offsets(run, token, strlen(token), sw_passage_part(word, begin, next)));
    }
    return SW_OK;
}

static inline sw_status run_model(sw_encoder *run, const sw_passage *word, sw_ids *sizes)
{
    const sw_tokenizer *tokenizer = run->tokenizer;
    if (tokenizer->is_bpe)
        return sw_bpe_encode(&tokenizer->bpe, &run->scratch, word->text, word->size, run->out,
                             sizes);
    return sw_wordpiece_encode(&tokenizer->wordpiece, word->text, word->size, run->out, sizes);
}

static sw_status encode_word(void *context, const sw_passage *word)
{
    return run_model(context, word, NULL);
}

static sw_status encode_and_place_word(void *context, const sw_passage *word)
{
    sw_encoder *run = context;
    run->sizes.count = 0;
    SW_TRY(run_model(run, word, &run->sizes));
    return run->sizes.count > 0 ? place_tokens(run, *word) : SW_OK;
}

typedef sw_status (*stage)(sw_encoder *run, sw_passage passage);

/* Writes the ids of added tokens, and hands the text between them to the next stage. */
static sw_status cut_out(sw_encoder *run, const sw_added_tokens *added, stage next,
                         sw_passage passage)
{
    sw_text_span span = {0};
    for (size_t from = 0;;) {
        size_t done = span.end;
        int32_t id = sw_added_tokens_next(added, passage, &from, &span);
        if (span.begin > done) SW_TRY(next(run, sw_passage_part(passage, done, span.begin)));
        if (id == SW_NO_TOKEN) return SW_OK;
        SW_TRY(sw_ids_push(run->out, id));
        run->normalized.is_continuation = run->splitter.is_continuation = false;
        sw_passage token = sw_passage_part(passage, span.begin, span.end);
        if (run->offsets) SW_TRY(push_offsets(run, token.text, token.size, token));
    }
}

static sw_status encode_words(sw_encoder *run, sw_passage passage)
{
    if (run->adds_space && passage.text[0] != ' ') {
        SW_TRY(sw_rewrite_prepend(&run->spaced, " ", passage));
        passage = sw_rewrite_result(&run->spaced);
    }
    return sw_splitter_run(&run->splitter, &passage);
}

static sw_status encode_plain(sw_encoder *run, sw_passage passage)
{
    SW_TRY(sw_normalizer_apply(&run->tokenizer->normalizer, &run->normalized, &passage));
    return cut_out(run, &run->tokenizer->normalized_added, encode_words, passage);
}

/* Once a stage has rewritten the text, only origins tell which piece is its start. */
static bool needs_origins(const sw_tokenizer *tokenizer)
{
    return tokenizer->pre_tokenizer.marks_first &&
           tokenizer->normalizer.step_count + tokenizer->pre_tokenizer.step_count > 1;
}

static sw_status encode(sw_encoder *run, const char *text, size_t size, sw_ids *out,
                        sw_ids *offsets, text_kind kind)
{
    sw_passage passage = {text, size, NULL};
    if (offsets || needs_origins(run->tokenizer)) SW_TRY(sw_passage_trace(&passage, &run->origins));
    run->text = run->splitter.first = text;
    run->out = out;
    run->offsets = offsets;
    run->offsets_before = offsets ? offsets->count : 0;
    run->adds_space = kind == ONE_WORD && run->tokenizer->info.spaces_words;
    run->normalized.is_continuation = run->splitter.is_continuation = kind == CONTINUATION;
    run->splitter.take_word = offsets ? encode_and_place_word : encode_word;
    return cut_out(run, &run->tokenizer->raw_added, encode_plain, passage);
}

sw_status sw_encoder_create(const sw_tokenizer *tokenizer, sw_encoder **out)
{
    sw_encoder *encoder = *out = sw_calloc(1, sizeof *encoder);
    if (!encoder) return SW_ERR_MEMORY;
    encoder->tokenizer = tokenizer;
    encoder->splitter.pre_tokenizer = &tokenizer->pre_tokenizer;
    encoder->splitter.context = encoder;
    return SW_OK;
}

void sw_encoder_destroy(sw_encoder *encoder)
{
    if (!encoder) return;
    sw_normalizer_scratch_free(&encoder->normalized);
    sw_splitter_free(&encoder->splitter);
    sw_bpe_scratch_free(&encoder->scratch);
    sw_buffer_free(&encoder->origins);
    sw_rewrite_free(&encoder->spaced);
    sw_ids_free(&encoder->sizes);
    sw_free(encoder);
}

sw_status sw_encoder_run(sw_encoder *encoder, const char *text, size_t size, sw_ids *out)
{
    return encode(encoder, text, size, out, NULL, WHOLE_TEXT);
}

sw_status sw_encoder_run_continuation(sw_encoder *encoder, const char *text, size_t size,
                                      sw_ids *out)
{
    return encode(encoder, text, size, out, NULL, CONTINUATION);
}

sw_status sw_encoder_run_with_offsets(sw_encoder *encoder, const char *text, size_t size,
                                      sw_ids *out, sw_ids *offsets)
{
    return encode(encoder, text, size, out, offsets, WHOLE_TEXT);
}

sw_status sw_encoder_run_word(sw_encoder *encoder, const char *word, size_t size, sw_ids *out,
                              sw_ids *offsets)
{
    return encode(encoder, word, size, out, offsets, ONE_WORD);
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
