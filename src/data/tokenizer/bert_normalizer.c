#include "data/tokenizer/parts.h"

#include <utf8proc.h>

#include "data/tokenizer/unicode.h"
#include "data/utf8.h"

#define DROPPED 0xFF

typedef struct pass {
    const sw_bert_normalizer *normalizer;
    sw_decomposition *waiting; /* for its marks to be sorted */
    sw_rewrite *out;
} pass;

sw_status sw_bert_normalizer_read(sw_bert_normalizer *normalizer, const json_t *spec)
{
    const char *name = "normalizer";
    bool only_lowercases = sw_part_is(spec, "Lowercase");
    normalizer->clean = normalizer->space_ideographs = !only_lowercases;
    normalizer->lowercase = true;
    SW_TRY(sw_json_get_bool(spec, "clean_text", name, &normalizer->clean));
    SW_TRY(sw_json_get_bool(spec, "handle_chinese_chars", name, &normalizer->space_ideographs));
    SW_TRY(sw_json_get_bool(spec, "lowercase", name, &normalizer->lowercase));
    normalizer->strip_accents = normalizer->lowercase && !only_lowercases;
    SW_TRY(sw_json_get_bool(spec, "strip_accents", name, &normalizer->strip_accents));

    for (int32_t code = 0; code < 128; code++) {
        int32_t becomes = normalizer->lowercase ? utf8proc_tolower(code) : code;
        if (normalizer->clean && sw_is_space(code)) becomes = ' ';
        if (normalizer->clean && sw_is_control(code)) becomes = DROPPED;
        normalizer->ascii[code] = (uint8_t)becomes;
    }
    return SW_OK;
}

static sw_status write_code(void *context, int32_t code, sw_extent origin)
{
    const pass *run = context;
    if (run->normalizer->strip_accents && sw_is_accent(code)) return SW_OK;
    int32_t codes[SW_MAX_LOWERCASE] = {code};
    int count = run->normalizer->lowercase ? sw_lowercase(code, codes) : 1;
    for (int i = 0; i < count; i++) SW_TRY(sw_rewrite_put_code(run->out, codes[i], origin));
    return SW_OK;
}

static sw_status write_waiting(pass *run)
{
    if (run->waiting->count == 0) return SW_OK;
    return sw_decomposition_flush(run->waiting, false, write_code, run);
}

static sw_status write_ascii(pass *run, char becomes, sw_extent origin)
{
    SW_TRY(write_waiting(run));
    return sw_rewrite_put(run->out, &becomes, 1, origin);
}

static sw_status normalize_code(pass *run, int32_t code, sw_extent origin)
{
    const sw_bert_normalizer *normalizer = run->normalizer;
    if (normalizer->clean && sw_is_control(code)) return SW_OK;
    if (code < 0x80) return write_ascii(run, (char)normalizer->ascii[code], origin);
    if (normalizer->clean && sw_is_space(code)) return write_ascii(run, ' ', origin);
    bool spaced = normalizer->space_ideographs && sw_is_cjk_ideograph(code);
    if (spaced) SW_TRY(write_ascii(run, ' ', origin));
    SW_TRY(normalizer->strip_accents ? sw_decomposition_add(run->waiting, code, false, origin)
                                     : write_code(run, code, origin));
    return spaced ? write_ascii(run, ' ', origin) : SW_OK;
}

/* Takes the run of ASCII at `*at`, a byte at a time through a table. */
static sw_status normalize_ascii(pass *run, const char *text, size_t size, size_t *at)
{
    size_t used = run->out->text.size, i = *at;
    SW_TRY(sw_buffer_resize(&run->out->text, used + size - i));
    const uint8_t *table = run->normalizer->ascii;
    char *out = run->out->text.data;
    for (; i < size && (unsigned char)text[i] < 0x80; i++) {
        uint8_t becomes = table[(unsigned char)text[i]];
        out[used] = (char)becomes;
        used += becomes != DROPPED;
    }
    *at = i;
    return sw_buffer_resize(&run->out->text, used);
}

sw_status sw_bert_normalizer_apply(const sw_bert_normalizer *normalizer, sw_decomposition *waiting,
                                   sw_passage passage, sw_rewrite *out)
{
    pass run = {normalizer, waiting, out};
    for (size_t at = 0; at < passage.size;) {
        if ((unsigned char)passage.text[at] < 0x80 && waiting->count == 0 && !passage.origins) {
            SW_TRY(normalize_ascii(&run, passage.text, passage.size, &at));
            continue;
        }
        sw_extent origin = sw_passage_origin(passage, at);
        SW_TRY(normalize_code(&run, sw_utf8_next(passage.text, &at), origin));
    }
    return write_waiting(&run);
}
