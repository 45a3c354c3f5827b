#include "data/tokenizer/normal_form.h"

#include <stdlib.h>

#include "base/memory.h"
#include "data/tokenizer/unicode.h"
#include "data/utf8.h"

sw_status sw_decomposition_add(sw_decomposition *run, int32_t code, bool is_compatibility,
                               sw_extent origin)
{
    if (run->count + SW_MAX_DECOMPOSITION > run->capacity)
        SW_TRY(sw_reserve(&run->parts, &run->capacity, run->count + SW_MAX_DECOMPOSITION,
                          sizeof *run->parts));
    if (run->origin_count == run->origin_capacity)
        SW_TRY(sw_reserve(&run->origins, &run->origin_capacity, run->origin_count + 1,
                          sizeof *run->origins));
    run->origins[run->origin_count++] = origin;
    int32_t codes[SW_MAX_DECOMPOSITION];
    int count = sw_decompose(code, is_compatibility, codes);
    for (int i = 0; i < count; i++, run->count++)
        run->parts[run->count] = (sw_character_part){codes[i], sw_combining_class(codes[i]), i == 0,
                                                     (uint32_t)run->count};
    return SW_OK;
}

static int by_class_then_position(const void *left, const void *right)
{
    const sw_character_part *a = left, *b = right;
    if (a->combining_class != b->combining_class) return a->combining_class - b->combining_class;
    return (a->position > b->position) - (a->position < b->position);
}

static void sort_marks(sw_decomposition *run)
{
    for (size_t begin = 0, end = 0; begin < run->count; begin = ++end) {
        while (end < run->count && run->parts[end].combining_class != 0) end++;
        if (end - begin > 1)
            qsort(run->parts + begin, end - begin, sizeof *run->parts, by_class_then_position);
    }
}

/* A part joins the last starter, unless one between them has its class or a higher one. */
static void compose(sw_decomposition *run)
{
    sw_character_part *starter = NULL;
    size_t kept = 0;
    for (size_t i = 0; i < run->count; i++) {
        sw_character_part part = run->parts[i];
        bool reaches = starter && (starter == &run->parts[kept - 1] ||
                                   run->parts[kept - 1].combining_class < part.combining_class);
        int32_t composite = reaches ? sw_compose(starter->code, part.code) : 0;
        if (composite) {
            starter->code = composite;
            starter->taken += part.taken;
            continue;
        }
        if (part.combining_class == 0) starter = &run->parts[kept];
        run->parts[kept++] = part;
    }
    run->count = kept;
}

sw_status sw_decomposition_flush(sw_decomposition *run, bool composes, sw_part_writer write,
                                 void *context)
{
    sort_marks(run);
    if (composes) compose(run);
    size_t count = run->count, dealt = 0;
    run->count = run->origin_count = 0;
    for (size_t i = 0; i < count; i++) {
        const sw_character_part *part = &run->parts[i];
        size_t index = part->taken == 0 && dealt > 0 ? dealt - 1 : dealt;
        SW_TRY(write(context, part->code, run->origins[index]));
        dealt += part->taken;
    }
    return SW_OK;
}

void sw_decomposition_free(sw_decomposition *run)
{
    sw_free(run->parts);
    sw_free(run->origins);
}

static sw_status write_part(void *out, int32_t code, sw_extent origin)
{
    return sw_rewrite_put_code(out, code, origin);
}

static bool is_ascii(char byte)
{
    return (unsigned char)byte < 0x80;
}

/* ASCII is in every form and joins nothing before it, so the text is taken in runs of the other
 * characters, each with the one character before it. */
sw_status sw_normal_form_apply(sw_normal_form form, sw_decomposition *run, sw_passage passage,
                               sw_rewrite *out)
{
    for (size_t at = 0; at < passage.size;) {
        size_t begin = at;
        while (at < passage.size && is_ascii(passage.text[at])) at++;
        if (at < passage.size && at > begin) at--;
        SW_TRY(sw_rewrite_copy(out, sw_passage_part(passage, begin, at)));
        while (at < passage.size && (run->count == 0 || !is_ascii(passage.text[at]))) {
            sw_extent origin = sw_passage_origin(passage, at);
            SW_TRY(sw_decomposition_add(run, sw_utf8_next(passage.text, &at), form.is_compatibility,
                                        origin));
        }
        SW_TRY(sw_decomposition_flush(run, form.composes, write_part, out));
    }
    return SW_OK;
}
