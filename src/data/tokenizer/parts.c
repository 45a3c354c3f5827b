#include "data/tokenizer/parts.h"

#include "data/utf8.h"

static const char *type_of(const json_t *spec)
{
    return json_string_value(json_object_get(spec, "type"));
}

bool sw_part_is(const json_t *spec, const char *type)
{
    const char *actual = type_of(spec);
    return actual && strcmp(actual, type) == 0;
}

sw_status sw_part_refuse(const json_t *spec, const char *part)
{
    const char *type = type_of(spec);
    if (type) return SW_FAIL(SW_ERR_INPUT, "the %s %s is not supported", part, type);
    return SW_FAIL(SW_ERR_INPUT, "the %s is missing, or has no \"type\"", part);
}

sw_status sw_part_read_id(const json_t *value, const char *token, int32_t *out)
{
    json_int_t id = json_is_integer(value) ? json_integer_value(value) : -1;
    if (id < 0 || id > SW_MAX_TOKEN_ID)
        return SW_FAIL(SW_ERR_INPUT, "the token \"%s\" needs an id from 0 to %d", token,
                       SW_MAX_TOKEN_ID);
    *out = (int32_t)id;
    return SW_OK;
}

sw_status sw_part_read_pattern(const json_t *spec, const char *part, sw_regex **out)
{
    const char *regex = NULL, *literal = NULL;
    SW_TRY(sw_json_get_string(sw_json_member(spec, "pattern"), "Regex", part, &regex));
    SW_TRY(sw_json_get_string(sw_json_member(spec, "pattern"), "String", part, &literal));
    if (!regex && !literal) return SW_FAIL(SW_ERR_INPUT, "the %s has no pattern", part);
    sw_status status = sw_regex_compile(regex ? regex : literal, !regex, out);
    return status == SW_OK ? SW_OK : SW_FAIL_WITHIN(status, "%s", part);
}

sw_status sw_part_read_character(const json_t *spec, const char *key, const char *part,
                                 sw_character *out)
{
    const char *text = "";
    SW_TRY(sw_json_get_string(spec, key, part, &text));
    size_t size = strlen(text);
    if (sw_utf8_count(text, size) != 1)
        return SW_FAIL(SW_ERR_INPUT, "the %s's \"%s\" must be one character", part, key);
    memcpy(out->text, text, size + 1);
    out->size = size;
    return SW_OK;
}

sw_status sw_metaspace_read(sw_metaspace *metaspace, const json_t *spec)
{
    const char *name = "Metaspace", *scheme = "always";
    bool adds_space = true; /* as older files say it */
    metaspace->splits = true;
    SW_TRY(sw_json_get_string(spec, "prepend_scheme", name, &scheme));
    SW_TRY(sw_json_get_bool(spec, "add_prefix_space", name, &adds_space));
    SW_TRY(sw_json_get_bool(spec, "split", name, &metaspace->splits));
    if (!adds_space || strcmp(scheme, "never") == 0)
        metaspace->prepends = SW_PREPEND_NEVER;
    else if (strcmp(scheme, "first") == 0)
        metaspace->prepends = SW_PREPEND_FIRST;
    else if (strcmp(scheme, "always") == 0)
        metaspace->prepends = SW_PREPEND_ALWAYS;
    else
        return SW_FAIL(SW_ERR_INPUT, "the prepend_scheme \"%s\" is not supported", scheme);
    return sw_part_read_character(spec, "replacement", name, &metaspace->mark);
}
