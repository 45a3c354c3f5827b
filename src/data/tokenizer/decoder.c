/* Each step turns a list of tokens into another, and the text is the last list joined. */
#include "data/tokenizer/parts.h"

#include <ctype.h>
#include <stdlib.h>

#include "base/numbers.h"
#include "data/utf8.h"

#define REPLACEMENT_CHARACTER "\xEF\xBF\xBD"

static sw_status read_wordpiece(sw_decode_step *step, const json_t *spec)
{
    const char *prefix = "##";
    step->cleans_up = true;
    SW_TRY(sw_json_get_string(spec, "prefix", "WordPiece", &prefix));
    SW_TRY(sw_json_get_bool(spec, "cleanup", "WordPiece", &step->cleans_up));
    step->prefix = sw_strdup(prefix);
    return step->prefix ? SW_OK : SW_ERR_MEMORY;
}

static sw_status read_strip(sw_decode_step *step, const json_t *spec)
{
    SW_TRY(sw_part_read_character(spec, "content", "Strip", &step->stripped));
    SW_TRY(sw_json_get_int(spec, "start", "Strip", 0, INT32_MAX, &step->left_count));
    return sw_json_get_int(spec, "stop", "Strip", 0, INT32_MAX, &step->right_count);
}

sw_status sw_decoder_read(sw_decoder *decoder, const json_t *spec)
{
    static const char *const types[] = {
        [SW_DECODE_BYTE_LEVEL] = "ByteLevel", [SW_DECODE_WORDPIECE] = "WordPiece",
        [SW_DECODE_METASPACE] = "Metaspace",  [SW_DECODE_BYTE_FALLBACK] = "ByteFallback",
        [SW_DECODE_BY_REPLACING] = "Replace", [SW_DECODE_BY_FUSING] = "Fuse",
        [SW_DECODE_BY_STRIPPING] = "Strip"};
    if (!spec) return SW_OK;
    decoder->is_present = true;
    if (sw_part_is(spec, "Sequence")) {
        const json_t *parts = json_object_get(spec, "decoders");
        for (size_t i = 0; i < json_array_size(parts); i++)
            SW_TRY(sw_decoder_read(decoder, json_array_get(parts, i)));
        return SW_OK;
    }
    size_t kind = 0;
    while (kind < SW_COUNT_OF(types) && !sw_part_is(spec, types[kind])) kind++;
    if (kind == SW_COUNT_OF(types)) return sw_part_refuse(spec, "decoder");
    if (decoder->step_count == SW_MAX_STEPS)
        return SW_FAIL(SW_ERR_INPUT, "there are more than %d decoders", SW_MAX_STEPS);
    sw_decode_step *step = &decoder->steps[decoder->step_count++];
    step->kind = (sw_decode_kind)kind;
    switch (step->kind) {
    case SW_DECODE_WORDPIECE: return read_wordpiece(step, spec);
    case SW_DECODE_METASPACE: return sw_metaspace_read(&step->metaspace, spec);
    case SW_DECODE_BY_REPLACING: return sw_replacement_read(&step->replacement, spec);
    case SW_DECODE_BY_STRIPPING: return read_strip(step, spec);
    default: return SW_OK;
    }
}

void sw_decoder_free(sw_decoder *decoder)
{
    for (int i = 0; i < decoder->step_count; i++) {
        sw_replacement_free(&decoder->steps[i].replacement);
        sw_free(decoder->steps[i].prefix);
    }
}

typedef struct token_list {
    sw_rewrite joined;
    size_t *ends, count, capacity;
} token_list;

typedef struct pass {
    token_list lists[2], *out;
    sw_buffer bytes; /* which may not be whole characters yet */
    sw_search search;
    size_t size_limit;
} pass;

static sw_passage token_at(const token_list *list, size_t index)
{
    size_t begin = index > 0 ? list->ends[index - 1] : 0;
    return sw_passage_part(sw_rewrite_result(&list->joined), begin, list->ends[index]);
}

static sw_status end_token(token_list *list)
{
    SW_TRY(sw_reserve(&list->ends, &list->capacity, list->count + 1, sizeof *list->ends));
    list->ends[list->count++] = list->joined.text.size;
    return SW_OK;
}

static sw_status add_token(token_list *list, const char *text, size_t size)
{
    SW_TRY(sw_buffer_append(&list->joined.text, text, size));
    return end_token(list);
}

/* Replaces each `old` from byte `from` on with `becomes`, which is no longer. */
static sw_status shorten_each(sw_buffer *text, size_t from, const char *old, const char *becomes)
{
    size_t old_size = strlen(old), used = from;
    for (size_t at = from; at < text->size;) {
        if (text->size - at < old_size || memcmp(text->data + at, old, old_size) != 0) {
            text->data[used++] = text->data[at++];
            continue;
        }
        for (const char *byte = becomes; *byte; byte++) text->data[used++] = *byte;
        at += old_size;
    }
    return sw_buffer_resize(text, used);
}

static sw_status write_wordpiece(const sw_decode_step *step, sw_passage token, bool is_first,
                                 sw_buffer *out)
{
    static const char *const clean_ups[][2] = {
        {" .", "."},   {" ?", "?"},     {" !", "!"},    {" ,", ","},
        {" ' ", "'"},  {" n't", "n't"}, {" 'm", "'m"},  {" do not", " don't"},
        {" 's", "'s"}, {" 've", "'ve"}, {" 're", "'re"}};
    size_t start = out->size, prefix_size = strlen(step->prefix);
    if (!is_first && sw_passage_starts_with(token, step->prefix, prefix_size))
        token = sw_passage_part(token, prefix_size, token.size);
    else if (!is_first)
        SW_TRY(sw_buffer_append_text(out, " "));
    SW_TRY(sw_buffer_append(out, token.text, token.size));
    for (size_t i = 0; step->cleans_up && i < SW_COUNT_OF(clean_ups); i++)
        SW_TRY(shorten_each(out, start, clean_ups[i][0], clean_ups[i][1]));
    return SW_OK;
}

static sw_status write_metaspace(const sw_metaspace *metaspace, sw_passage token, bool is_first,
                                 sw_buffer *out)
{
    size_t start = out->size;
    bool drops_spaces = is_first && metaspace->prepends != SW_PREPEND_NEVER;
    SW_TRY(sw_buffer_append(out, token.text, token.size));
    return shorten_each(out, start, metaspace->mark.text, drops_spaces ? "" : " ");
}

static sw_passage strip(const sw_decode_step *step, sw_passage token)
{
    const char *stripped = step->stripped.text;
    size_t size = step->stripped.size;
    for (int64_t i = 0; i < step->left_count && sw_passage_starts_with(token, stripped, size); i++)
        token = sw_passage_part(token, size, token.size);
    for (int64_t i = 0; i < step->right_count && token.size >= size; i++)
        if (memcmp(token.text + token.size - size, stripped, size) == 0)
            token.size -= size;
        else
            break;
    return token;
}

static sw_status rewrite_each(pass *run, const sw_decode_step *step, const token_list *tokens)
{
    sw_rewrite *out = &run->out->joined;
    for (size_t i = 0; i < tokens->count; i++) {
        sw_passage token = token_at(tokens, i);
        if (step->kind == SW_DECODE_WORDPIECE)
            SW_TRY(write_wordpiece(step, token, i == 0, &out->text));
        else if (step->kind == SW_DECODE_METASPACE)
            SW_TRY(write_metaspace(&step->metaspace, token, i == 0, &out->text));
        else if (step->kind == SW_DECODE_BY_STRIPPING)
            SW_TRY(sw_rewrite_copy(out, strip(step, token)));
        else
            SW_TRY(sw_replacement_apply(&step->replacement, &run->search, token, run->size_limit,
                                        out));
        SW_TRY(end_token(run->out));
    }
    return SW_OK;
}

static sw_status join_byte_level(pass *run, const token_list *tokens)
{
    for (size_t i = 0; i < tokens->count; i++) {
        sw_passage token = token_at(tokens, i);
        bool is_spelled;
        SW_TRY(sw_bytes_unspell(token.text, token.size, &run->bytes, &is_spelled));
        if (!is_spelled) SW_TRY(sw_buffer_append(&run->bytes, token.text, token.size));
    }
    SW_TRY(sw_utf8_append_repaired(&run->out->joined.text, run->bytes.data, run->bytes.size));
    return end_token(run->out);
}

/* A run of bytes is one token, or if any of it is broken, a U+FFFD for each byte. */
static sw_status end_bytes(pass *run)
{
    size_t size = run->bytes.size;
    run->bytes.size = 0;
    if (size > 0 && sw_utf8_check(run->bytes.data, size) == SW_OK)
        return add_token(run->out, run->bytes.data, size);
    for (size_t i = 0; i < size; i++)
        SW_TRY(add_token(run->out, REPLACEMENT_CHARACTER, strlen(REPLACEMENT_CHARACTER)));
    return SW_OK;
}

static bool is_byte_token(sw_passage token)
{
    return token.size == strlen("<0xFF>") && sw_passage_starts_with(token, "<0x", 3) &&
           isxdigit((unsigned char)token.text[3]) && isxdigit((unsigned char)token.text[4]) &&
           token.text[5] == '>';
}

static sw_status join_fallback_bytes(pass *run, const token_list *tokens)
{
    for (size_t i = 0; i < tokens->count; i++) {
        sw_passage token = token_at(tokens, i);
        if (is_byte_token(token)) {
            unsigned char byte = (unsigned char)strtol(token.text + 3, NULL, 16);
            SW_TRY(sw_buffer_append(&run->bytes, &byte, 1));
        } else {
            SW_TRY(end_bytes(run));
            SW_TRY(add_token(run->out, token.text, token.size));
        }
    }
    return end_bytes(run);
}

static sw_status run_step(pass *run, const sw_decode_step *step, const token_list *tokens)
{
    const sw_buffer *joined = &tokens->joined.text;
    run->out->count = 0;
    SW_TRY(sw_buffer_resize(&run->out->joined.text, 0));
    SW_TRY(sw_buffer_resize(&run->bytes, 0));
    switch (step->kind) {
    case SW_DECODE_BYTE_LEVEL: return join_byte_level(run, tokens);
    case SW_DECODE_BYTE_FALLBACK: return join_fallback_bytes(run, tokens);
    case SW_DECODE_BY_FUSING: return add_token(run->out, joined->data, joined->size);
    default: return rewrite_each(run, step, tokens);
    }
}

static sw_status run_steps(pass *run, const sw_decoder *decoder, const char *const *tokens,
                           size_t count, sw_buffer *out)
{
    run->out = &run->lists[0];
    for (size_t i = 0; i < count; i++) {
        if (i > 0 && !decoder->is_present) SW_TRY(add_token(run->out, " ", 1));
        SW_TRY(add_token(run->out, tokens[i], strlen(tokens[i])));
    }
    run->size_limit = sw_growth_limit(run->out->joined.text.size);
    for (int i = 0; i < decoder->step_count; i++) {
        run->out = &run->lists[(i + 1) % 2];
        SW_TRY(run_step(run, &decoder->steps[i], &run->lists[i % 2]));
    }
    return sw_buffer_append(out, run->out->joined.text.data, run->out->joined.text.size);
}

sw_status sw_decoder_run(const sw_decoder *decoder, const char *const *tokens, size_t count,
                         sw_buffer *out)
{
    pass run = {0};
    sw_status status = run_steps(&run, decoder, tokens, count, out);
    for (size_t i = 0; i < SW_COUNT_OF(run.lists); i++) {
        sw_rewrite_free(&run.lists[i].joined);
        sw_free(run.lists[i].ends);
    }
    sw_buffer_free(&run.bytes);
    sw_search_free(&run.search);
    return status;
}
