#include "data/tokenizer/parts.h"

static sw_status push_id(const json_t *value, const char *token, sw_ids *out)
{
    int32_t id;
    SW_TRY(sw_part_read_id(value, token, &id));
    return sw_ids_push(out, id);
}

static sw_status push_special(const json_t *spec, const json_t *piece, sw_ids *out)
{
    const char *token =
        json_string_value(json_object_get(json_object_get(piece, "SpecialToken"), "id"));
    const json_t *entry =
        token ? json_object_get(json_object_get(spec, "special_tokens"), token) : NULL;
    const json_t *ids = json_object_get(entry, "ids");
    if (!json_is_array(ids))
        return SW_FAIL(SW_ERR_INPUT, "the post-processor's template has a token without ids");
    for (size_t i = 0; i < json_array_size(ids); i++)
        SW_TRY(push_id(json_array_get(ids, i), token, out));
    return SW_OK;
}

static sw_status read_template(const json_t *spec, sw_ids *prefix, sw_ids *suffix)
{
    const json_t *pieces = json_object_get(spec, "single");
    int sequence_count = 0;
    for (size_t i = 0; i < json_array_size(pieces); i++) {
        const json_t *piece = json_array_get(pieces, i);
        if (sw_json_member(piece, "Sequence"))
            sequence_count++;
        else
            SW_TRY(push_special(spec, piece, sequence_count == 0 ? prefix : suffix));
    }
    if (sequence_count != 1)
        return SW_FAIL(SW_ERR_INPUT,
                       "the post-processor's \"single\" template must hold the text once");
    return SW_OK;
}

sw_status sw_post_processor_read(const json_t *spec, sw_ids *prefix, sw_ids *suffix)
{
    if (!spec || sw_part_is(spec, "ByteLevel")) return SW_OK; /* it only trims offsets */
    if (sw_part_is(spec, "Sequence")) {
        const json_t *parts = json_object_get(spec, "processors");
        for (size_t i = 0; i < json_array_size(parts); i++)
            SW_TRY(sw_post_processor_read(json_array_get(parts, i), prefix, suffix));
        return SW_OK;
    }
    if (prefix->count + suffix->count > 0) return sw_part_refuse(spec, "second post-processor");
    if (sw_part_is(spec, "TemplateProcessing")) return read_template(spec, prefix, suffix);
    if (!sw_part_is(spec, "BertProcessing") && !sw_part_is(spec, "RobertaProcessing"))
        return sw_part_refuse(spec, "post-processor");
    SW_TRY(push_id(json_array_get(json_object_get(spec, "cls"), 1), "cls", prefix));
    return push_id(json_array_get(json_object_get(spec, "sep"), 1), "sep", suffix);
}
