#include "models/rotary.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "base/json.h"

/* Waves that fit the original context fewer than `low` times are slowed by `factor`, those that fit
 * it more than `high` times are kept, and those between are blended (Llama 3.1). */
typedef struct scaling {
    double factor;
    bool spares_short_waves;
    double low, high, context;
} scaling;

static double required(sw_config *config, const char *key)
{
    if (!sw_json_member(config->object, key)) SW_CONFIG_FAIL(config, "\"%s\" is missing", key);
    return sw_config_positive(config, key, 1);
}

static scaling read_scaling(sw_config *rope, int64_t max_positions)
{
    const char *key = sw_json_member(rope->object, "rope_type") ? "rope_type" : "type";
    const char *type = sw_config_text(rope, key, "default");
    scaling rule = {.factor = 1, .spares_short_waves = strcmp(type, "llama3") == 0};
    if (strcmp(type, "default") == 0) return rule;
    if (!rule.spares_short_waves && strcmp(type, "linear") != 0)
        sw_config_refuse(rope, key, "default, linear or llama3");
    rule.factor = required(rope, "factor");
    if (!rule.spares_short_waves) return rule;
    rule.low = required(rope, "low_freq_factor");
    rule.high = required(rope, "high_freq_factor");
    rule.context = (double)sw_config_size(rope, "original_max_position_embeddings", max_positions);
    if (rule.high < rule.low)
        SW_CONFIG_FAIL(rope, "\"high_freq_factor\" must not be below \"low_freq_factor\"");
    return rule;
}

static float scaled(const scaling *rule, double frequency)
{
    double turns = rule->context * frequency / (2 * M_PI), kept = 0;
    if (rule->spares_short_waves && turns > rule->low)
        kept = turns >= rule->high ? 1 : (turns - rule->low) / (rule->high - rule->low);
    return (float)(kept * frequency + (1 - kept) * frequency / rule->factor);
}

static void refuse_variants(sw_config *config)
{
    if (sw_config_positive(config, "partial_rotary_factor", 1) != 1)
        sw_config_refuse(config, "partial_rotary_factor", "1");
    sw_config_only_flag(config, "rope_interleaved", false);
}

void sw_config_rotary(sw_config *config, int64_t head_width, int64_t max_positions,
                      float *frequencies)
{
    const json_t *older = sw_json_member(config->object, "rope_scaling");
    bool uses_older = older && !(json_is_object(older) && json_object_size(older) == 0);
    const char *key = uses_older ? "rope_scaling" : "rope_parameters";
    sw_config rope = {.object = sw_json_member(config->object, key)};
    if (rope.object && !json_is_object(rope.object))
        SW_CONFIG_FAIL(config, "\"%s\" must be an object", key);
    if (head_width % 2 != 0)
        SW_CONFIG_FAIL(config, "rotary positions need an even \"head_dim\", and it is %" PRId64,
                       head_width);
    refuse_variants(config);
    double theta = sw_config_positive(config, "rope_theta", 10000);
    if (config->status != SW_OK) return;

    refuse_variants(&rope);
    theta = sw_config_positive(&rope, "rope_theta", theta);
    scaling rule = read_scaling(&rope, max_positions);
    if (rope.status != SW_OK) {
        config->status = SW_FAIL_WITHIN(rope.status, "\"%s\"", key);
        return;
    }
    /* In fp32, as the models were trained. */
    for (int64_t i = 0; i < head_width / 2; i++)
        frequencies[i] = scaled(&rule, 1 / powf((float)theta, (float)(2 * i) / (float)head_width));
}
