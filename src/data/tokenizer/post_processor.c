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

/* A piece is {"Sequence": {...}} or {"SpecialToken": {...}}. */
static json_int_t type_of(const json_t *piece)
{
    const json_t *text = sw_json_member(piece, "Sequence");
    return json_integer_value(
        json_object_get(text ? text : json_object_get(piece, "SpecialToken"), "type_id"));
}

static sw_status read_single(const json_t *spec, sw_tokenizer_info *info)
{
    const json_t *pieces = json_object_get(spec, "single");
    int text_count = 0;
    for (size_t i = 0; i < json_array_size(pieces); i++) {
        const json_t *piece = json_array_get(pieces, i);
        if (sw_json_member(piece, "Sequence"))
            text_count++;
        else
            SW_TRY(push_special(spec, piece, text_count == 0 ? &info->prefix : &info->suffix));
    }
    if (text_count != 1)
        return SW_FAIL(SW_ERR_INPUT,
                       "the post-processor's \"single\" template must hold the text once");
    return SW_OK;
}

static sw_status read_pair(const json_t *spec, sw_tokenizer_info *info)
{
    const json_t *pieces = json_object_get(spec, "pair");
    sw_ids *parts[] = {&info->pair_prefix, &info->pair_middle, &info->pair_suffix};
    int text_count = 0;
    for (size_t i = 0; i < json_array_size(pieces); i++) {
        const json_t *piece = json_array_get(pieces, i);
        const json_t *text = sw_json_member(piece, "Sequence");
        if (!text) {
            SW_TRY(push_special(spec, piece, parts[text_count]));
            if (text_count == 1 && type_of(piece) == 0)
                info->pair_middle_first_count = info->pair_middle.count;
            continue;
        }
        const char *name = json_string_value(json_object_get(text, "id"));
        if (text_count == 2 || (name && name[0] != "AB"[text_count]))
            return SW_FAIL(SW_ERR_INPUT,
                           "the post-processor's \"pair\" template must hold A and then B");
        if (++text_count == 2) info->pair_has_types = type_of(piece) != 0;
    }
    return SW_OK;
}

/* [CLS] A [SEP] B [SEP], or RoBERTa's, which has two separators between the texts and no types. */
static sw_status read_classic(const json_t *spec, bool is_roberta, sw_tokenizer_info *info)
{
    const json_t *cls = json_array_get(json_object_get(spec, "cls"), 1);
    const json_t *sep = json_array_get(json_object_get(spec, "sep"), 1);
    SW_TRY(push_id(cls, "cls", &info->prefix));
    SW_TRY(push_id(sep, "sep", &info->suffix));
    SW_TRY(push_id(cls, "cls", &info->pair_prefix));
    for (int i = 0; i < (is_roberta ? 2 : 1); i++) SW_TRY(push_id(sep, "sep", &info->pair_middle));
    info->pair_has_types = !is_roberta;
    info->pair_middle_first_count = info->pair_middle.count;
    return push_id(sep, "sep", &info->pair_suffix);
}

static sw_status read_trimming(const json_t *spec, sw_offset_trimming *trimming)
{
    const char *name = "post_processor";
    *trimming = (sw_offset_trimming){true, true};
    SW_TRY(sw_json_get_bool(spec, "trim_offsets", name, &trimming->is_active));
    return sw_json_get_bool(spec, "add_prefix_space", name, &trimming->keeps_first_space);
}

static sw_status read_part(const json_t *spec, sw_tokenizer_info *info,
                           sw_offset_trimming *trimming)
{
    if (!spec) return SW_OK;
    if (sw_part_is(spec, "ByteLevel")) return read_trimming(spec, trimming);
    if (sw_part_is(spec, "Sequence")) {
        const json_t *parts = json_object_get(spec, "processors");
        for (size_t i = 0; i < json_array_size(parts); i++)
            SW_TRY(read_part(json_array_get(parts, i), info, trimming));
        return SW_OK;
    }
    if (info->prefix.count + info->suffix.count > 0)
        return sw_part_refuse(spec, "second post-processor");
    if (sw_part_is(spec, "TemplateProcessing")) {
        SW_TRY(read_single(spec, info));
        return read_pair(spec, info);
    }
    if (sw_part_is(spec, "BertProcessing")) return read_classic(spec, false, info);
    if (!sw_part_is(spec, "RobertaProcessing")) return sw_part_refuse(spec, "post-processor");
    SW_TRY(read_trimming(spec, trimming));
    return read_classic(spec, true, info);
}

sw_status sw_post_processor_read(const json_t *spec, sw_tokenizer_info *info,
                                 sw_offset_trimming *trimming)
{
    info->pair_has_types = true;
    return read_part(spec, info, trimming);
}
