#include "data/tokenizer/parts.h"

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
