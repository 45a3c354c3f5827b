#include "models/config.h"

#include <float.h>
#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "base/json.h"
#include "base/numbers.h"

#define SHOWN_VALUE_BYTES 80

static const json_t *member_of(const sw_config *config, const char *key)
{
    return config->status == SW_OK ? sw_json_member(config->object, key) : NULL;
}

/* Fails with `"key" is value, ` and then the two texts. */
static void reject(sw_config *config, const char *key, const char *lead, const char *wanted)
{
    char value[SHOWN_VALUE_BYTES + 1] = "";
    size_t size = json_dumpb(json_object_get(config->object, key), value, SHOWN_VALUE_BYTES,
                             JSON_ENCODE_ANY | JSON_ENSURE_ASCII | JSON_REAL_PRECISION(9));
    SW_CONFIG_FAIL(config, "\"%s\" is %s%s, %s%s", key, value,
                   size > SHOWN_VALUE_BYTES ? "..." : "", lead, wanted);
}

void sw_config_refuse(sw_config *config, const char *key, const char *implemented)
{
    reject(config, key, "which is not implemented; use ", implemented);
}

int64_t sw_config_int(sw_config *config, const char *key, int64_t fallback, int64_t min,
                      int64_t max)
{
    const json_t *member = member_of(config, key);
    if (!member) return fallback;
    int64_t value = json_integer_value(member);
    if (json_is_integer(member) && value >= min && value <= max) return value;
    char range[64];
    snprintf(range, sizeof range, "%" PRId64 " to %" PRId64, min, max);
    reject(config, key, "and must be a whole number from ", range);
    return fallback;
}

int64_t sw_config_size(sw_config *config, const char *key, int64_t fallback)
{
    return sw_config_int(config, key, fallback, 1, SW_CONFIG_MAX_SIZE);
}

double sw_config_positive(sw_config *config, const char *key, double fallback)
{
    const json_t *member = member_of(config, key);
    if (!member) return fallback;
    double value = json_number_value(member);
    if (value >= FLT_MIN && value <= FLT_MAX) return value;
    reject(config, key, "and must be ", "a number above 0 that fp32 can hold");
    return fallback;
}

double sw_config_dropout(sw_config *config, const char *key, double fallback)
{
    const json_t *member = member_of(config, key);
    double value = member ? json_number_value(member) : fallback;
    if (member && (!json_is_number(member) || value < 0 || value >= 1))
        reject(config, key, "and must be ", "a number from 0 to below 1");
    return config->dropout >= 0 ? config->dropout : value;
}

bool sw_config_flag(sw_config *config, const char *key, bool fallback)
{
    const json_t *member = member_of(config, key);
    if (json_is_boolean(member)) return json_is_true(member);
    if (member) reject(config, key, "and must be ", "true or false");
    return fallback;
}

const char *sw_config_text(sw_config *config, const char *key, const char *fallback)
{
    const json_t *member = member_of(config, key);
    if (json_is_string(member)) return json_string_value(member);
    if (member) reject(config, key, "and must be ", "a string");
    return fallback;
}

sw_activation sw_config_activation(sw_config *config, const char *key, const char *fallback)
{
    static const struct {
        const char *name;
        sw_activation function;
    } known[] = {{"gelu", SW_GELU}, {"gelu_new", SW_GELU_TANH}, {"gelu_pytorch_tanh", SW_GELU_TANH},
                 {"relu", SW_RELU}, {"silu", SW_SILU},          {"swish", SW_SILU}};
    const char *name = sw_config_text(config, key, fallback);
    for (size_t i = 0; i < SW_COUNT_OF(known); i++)
        if (strcmp(name, known[i].name) == 0) return known[i].function;
    sw_config_refuse(config, key, "gelu, gelu_new, gelu_pytorch_tanh, relu, silu or swish");
    return SW_RELU;
}

bool sw_config_is_null(const sw_config *config, const char *key)
{
    return json_is_null(json_object_get(config->object, key));
}

const char *sw_config_key(const sw_config *config, const char *own, const char *common)
{
    return json_object_get(config->object, common) ? common : own;
}

int64_t sw_config_pad_id(sw_config *config, int64_t fallback, int64_t vocab_size)
{
    const char *key = "pad_token_id";
    if (!json_object_get(config->object, key)) return fallback;
    if (!member_of(config, key)) return -1;
    /* As in PyTorch, a negative one counts from the end. */
    int64_t id = sw_config_int(config, key, 0, -vocab_size, vocab_size - 1);
    return id < 0 ? id + vocab_size : id;
}

void sw_config_only_flag(sw_config *config, const char *key, bool value)
{
    if (sw_config_flag(config, key, value) != value)
        sw_config_refuse(config, key, value ? "true" : "false");
}

void sw_config_only_text(sw_config *config, const char *key, const char *value)
{
    if (strcmp(sw_config_text(config, key, value), value) != 0)
        sw_config_refuse(config, key, value);
}

void sw_config_only_empty(sw_config *config, const char *key)
{
    const json_t *member = member_of(config, key);
    if (member && (!json_is_object(member) || json_object_size(member) > 0))
        sw_config_refuse(config, key, "a model without it");
}

int64_t sw_config_divide(sw_config *config, const char *whole_key, int64_t whole,
                         const char *parts_key, int64_t parts)
{
    if (whole % parts != 0)
        SW_CONFIG_FAIL(config, "\"%s\" (%" PRId64 ") must be a multiple of \"%s\" (%" PRId64 ")",
                       whole_key, whole, parts_key, parts);
    return sw_max(whole / parts, 1);
}

sw_attention sw_config_attention(sw_config *config, const char *width_key, int64_t width,
                                 const char *count_key, int64_t fallback_count)
{
    int64_t count = sw_config_size(config, count_key, fallback_count);
    int64_t head_width = sw_config_divide(config, width_key, width, count_key, count);
    if (head_width > SW_MAX_HEAD_WIDTH)
        SW_CONFIG_FAIL(config, "\"%s\" makes attention heads %" PRId64 " wide; the limit is %d",
                       count_key, head_width, SW_MAX_HEAD_WIDTH);
    return (sw_attention){.heads = {count, count, head_width},
                          .scale = (float)(1 / sqrt((double)head_width))};
}

int sw_config_end_ids(sw_config *config, int32_t fallback, int32_t *ids, int capacity)
{
    const char *key = "eos_token_id";
    const json_t *member = member_of(config, key);
    ids[0] = fallback;
    if (!member) return sw_config_is_null(config, key) || fallback < 0 ? 0 : 1;
    size_t count = json_is_array(member) ? json_array_size(member) : 1;
    for (size_t i = 0; i < count; i++) {
        const json_t *id = json_is_array(member) ? json_array_get(member, i) : member;
        int64_t value = json_is_integer(id) ? json_integer_value(id) : -1;
        if (i == (size_t)capacity || value < 0 || value > INT32_MAX) {
            reject(config, key, "and must be ", "a token id or a short list of them");
            return 0;
        }
        ids[i] = (int32_t)value;
    }
    return (int)count;
}
