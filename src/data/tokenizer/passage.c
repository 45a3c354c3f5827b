#include "data/tokenizer/passage.h"

#include <utf8proc.h>

#include "data/utf8.h"

sw_status sw_rewrite_start(sw_rewrite *out, sw_passage source)
{
    out->has_origins = source.origins != NULL;
    if (out->has_origins) SW_TRY(sw_buffer_resize(&out->origins, 0));
    return sw_buffer_resize(&out->text, 0);
}

sw_status sw_rewrite_copy(sw_rewrite *out, sw_passage passage)
{
    if (out->has_origins)
        SW_TRY(sw_buffer_append(&out->origins, passage.origins, passage.size * sizeof(sw_extent)));
    return sw_buffer_append(&out->text, passage.text, passage.size);
}

sw_status sw_rewrite_put(sw_rewrite *out, const char *text, size_t size, sw_extent origin)
{
    for (size_t i = 0; out->has_origins && i < size; i++)
        SW_TRY(sw_buffer_append(&out->origins, &origin, sizeof origin));
    return sw_buffer_append(&out->text, text, size);
}

sw_status sw_rewrite_put_code(sw_rewrite *out, int32_t code, sw_extent origin)
{
    utf8proc_uint8_t bytes[4];
    size_t size = (size_t)utf8proc_encode_char(code, bytes);
    return sw_rewrite_put(out, (const char *)bytes, size, origin);
}

sw_status sw_rewrite_prepend(sw_rewrite *out, const char *start, sw_passage passage)
{
    SW_TRY(sw_rewrite_start(out, passage));
    SW_TRY(sw_rewrite_put(out, start, strlen(start), sw_passage_origin(passage, 0)));
    return sw_rewrite_copy(out, passage);
}

void sw_rewrite_free(sw_rewrite *out)
{
    sw_buffer_free(&out->text);
    sw_buffer_free(&out->origins);
}

sw_status sw_passage_trace(sw_passage *passage, sw_buffer *storage)
{
    if (passage->size > INT32_MAX) return SW_FAIL(SW_ERR_INPUT, "a text is longer than 2 GiB");
    SW_TRY(sw_buffer_resize(storage, passage->size * sizeof(sw_extent)));
    sw_extent *origins = (void *)storage->data;
    for (size_t begin = 0, end = 0; begin < passage->size; begin = end) {
        sw_utf8_next(passage->text, &end);
        for (size_t at = begin; at < end; at++)
            origins[at] = (sw_extent){(int32_t)begin, (int32_t)end};
    }
    passage->origins = origins;
    return SW_OK;
}
