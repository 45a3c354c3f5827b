#include "data/tokenizer/parts.h"

#include "base/memory.h"

sw_status sw_replacement_read(sw_replacement *replacement, const json_t *spec)
{
    const char *content = "";
    SW_TRY(sw_json_require(spec, "content", "Replace"));
    SW_TRY(sw_json_get_string(spec, "content", "Replace", &content));
    replacement->content = sw_strdup(content);
    if (!replacement->content) return SW_ERR_MEMORY;
    return sw_part_read_pattern(spec, "Replace", &replacement->pattern);
}

/* New text stands for the character that its match ends with. */
static sw_extent origin_before(sw_passage passage, size_t at)
{
    if (at > 0) return sw_passage_origin(passage, at - 1);
    int32_t start = sw_passage_origin(passage, 0).begin;
    return (sw_extent){start, start};
}

sw_status sw_replacement_apply(const sw_replacement *replacement, sw_search *search,
                               sw_passage passage, size_t size_limit, sw_rewrite *out)
{
    if (passage.size == 0) return SW_OK;
    size_t content_size = strlen(replacement->content), done = 0;
    SW_TRY(sw_search_start(search, replacement->pattern, passage.text, passage.size));
    for (;;) {
        sw_text_span match;
        bool found;
        SW_TRY(sw_search_next(search, &match, &found));
        SW_TRY(sw_rewrite_copy(out, sw_passage_part(passage, done, match.begin)));
        if (!found) return SW_OK;
        if (out->text.size + content_size > size_limit)
            return SW_FAIL(SW_ERR_INPUT,
                           "the tokenizer's Replace makes this text over %d times as long",
                           SW_MAX_GROWTH);
        SW_TRY(sw_rewrite_put(out, replacement->content, content_size,
                              origin_before(passage, match.end)));
        done = match.end;
    }
}

void sw_replacement_free(sw_replacement *replacement)
{
    sw_regex_destroy(replacement->pattern);
    sw_free(replacement->content);
}
