#include "data/tokenizer/parts.h"

#include <limits.h>
#include <utf8proc.h>

#include "data/tokenizer/unicode.h"
#include "data/utf8.h"

#define DROPPED 0xFF

typedef struct pass {
    const sw_normalizer *normalizer;
    sw_buffer *out;
    sw_ids marks; /* a run of combining marks that are kept, and that NFD has yet to sort */
} pass;

sw_status sw_normalizer_read(sw_normalizer *normalizer, const json_t *spec)
{
    const char *name = "normalizer";
    if (sw_part_is(spec, "Sequence")) {
        const json_t *parts = json_object_get(spec, "normalizers");
        if (json_array_size(parts) <= 1)
            return sw_normalizer_read(normalizer, json_array_get(parts, 0));
        return sw_part_refuse(json_array_get(parts, 0), "normalizer Sequence that starts with");
    }
    if (spec && !sw_part_is(spec, "BertNormalizer")) return sw_part_refuse(spec, name);
    normalizer->is_active = spec != NULL;
    normalizer->clean = normalizer->space_ideographs = normalizer->lowercase = spec != NULL;
    SW_TRY(sw_json_get_bool(spec, "clean_text", name, &normalizer->clean));
    SW_TRY(sw_json_get_bool(spec, "handle_chinese_chars", name, &normalizer->space_ideographs));
    SW_TRY(sw_json_get_bool(spec, "lowercase", name, &normalizer->lowercase));
    normalizer->strip_accents = normalizer->lowercase;
    SW_TRY(sw_json_get_bool(spec, "strip_accents", name, &normalizer->strip_accents));

    for (int32_t code = 0; code < 128; code++) {
        int32_t becomes = normalizer->lowercase ? utf8proc_tolower(code) : code;
        if (normalizer->clean && sw_is_space(code)) becomes = ' ';
        if (normalizer->clean && sw_is_control(code)) becomes = DROPPED;
        normalizer->ascii[code] = (uint8_t)becomes;
    }
    return SW_OK;
}

static sw_status write_code(pass *run, int32_t code)
{
    int32_t codes[SW_MAX_EXPANSION] = {code};
    int count = run->normalizer->lowercase ? sw_lowercase(code, codes) : 1;
    utf8proc_uint8_t bytes[4 * SW_MAX_EXPANSION];
    size_t size = 0;
    for (int i = 0; i < count; i++) size += (size_t)utf8proc_encode_char(codes[i], bytes + size);
    return sw_buffer_append(run->out, bytes, size);
}

/* One pass for each class that occurs: a stable sort in time linear in the run. */
static sw_status write_marks(pass *run)
{
    for (int current = 0; run->marks.count > 0;) {
        int next = INT_MAX;
        for (size_t i = 0; i < run->marks.count; i++) {
            int combining_class = sw_combining_class(run->marks.items[i]);
            if (combining_class == current) SW_TRY(write_code(run, run->marks.items[i]));
            if (combining_class > current && combining_class < next) next = combining_class;
        }
        if (next == INT_MAX) run->marks.count = 0;
        current = next;
    }
    return SW_OK;
}

static sw_status write_stripped(pass *run, int32_t code)
{
    if (!run->normalizer->strip_accents) return write_code(run, code);
    int32_t parts[SW_MAX_EXPANSION];
    int count = sw_decompose(code, parts);
    for (int i = 0; i < count; i++) {
        bool combines = sw_combining_class(parts[i]) != 0;
        if (!combines) SW_TRY(write_marks(run));
        if (sw_is_accent(parts[i])) continue;
        SW_TRY(combines ? sw_ids_push(&run->marks, parts[i]) : write_code(run, parts[i]));
    }
    return SW_OK;
}

static sw_status normalize_code(pass *run, int32_t code)
{
    if (run->normalizer->clean && sw_is_control(code)) return SW_OK;
    if (run->normalizer->clean && sw_is_space(code)) code = ' ';
    bool spaced = run->normalizer->space_ideographs && sw_is_cjk_ideograph(code);
    if (spaced) SW_TRY(write_stripped(run, ' '));
    SW_TRY(write_stripped(run, code));
    return spaced ? write_stripped(run, ' ') : SW_OK;
}

/* Takes the run of ASCII at `*at`, a byte at a time through a table. */
static sw_status normalize_ascii(pass *run, const char *text, size_t size, size_t *at)
{
    size_t used = run->out->size, i = *at;
    SW_TRY(sw_buffer_resize(run->out, used + size - i));
    const uint8_t *table = run->normalizer->ascii;
    char *out = run->out->data;
    for (; i < size && (unsigned char)text[i] < 0x80; i++) {
        uint8_t becomes = table[(unsigned char)text[i]];
        out[used] = (char)becomes;
        used += becomes != DROPPED;
    }
    *at = i;
    return sw_buffer_resize(run->out, used);
}

sw_status sw_normalizer_apply(const sw_normalizer *normalizer, const char *text, size_t size,
                              sw_buffer *out)
{
    pass run = {.normalizer = normalizer, .out = out};
    sw_status status = sw_buffer_resize(out, 0);
    for (size_t at = 0; status == SW_OK && at < size;) {
        if ((unsigned char)text[at] < 0x80 && run.marks.count == 0)
            status = normalize_ascii(&run, text, size, &at);
        else
            status = normalize_code(&run, sw_utf8_next(text, &at));
    }
    if (status == SW_OK) status = write_marks(&run);
    sw_ids_free(&run.marks);
    return status;
}
