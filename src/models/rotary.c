#include "models/rotary.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "base/json.h"
#include "base/maths.h"

#define DEFAULT_THETA 10000
#define PARTIAL_KEY "partial_rotary_factor"
#define CONTEXT_KEY "original_max_position_embeddings"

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

static const char *type_key(const sw_config *rope)
{
    return sw_json_member(rope->object, "rope_type") ? "rope_type" : "type";
}

/* A `context` other than 0 wins over the one in `rope`. */
static scaling read_scaling(sw_config *rope, int64_t max_positions, int64_t context)
{
    const char *key = type_key(rope);
    const char *type = sw_config_text(rope, key, "default");
    scaling rule = {.factor = 1, .spares_short_waves = strcmp(type, "llama3") == 0};
    if (strcmp(type, "default") == 0) return rule;
    if (!rule.spares_short_waves && strcmp(type, "linear") != 0)
        sw_config_refuse(rope, key, "default, linear or llama3");
    rule.factor = required(rope, "factor");
    if (!rule.spares_short_waves) return rule;
    rule.low = required(rope, "low_freq_factor");
    rule.high = required(rope, "high_freq_factor");
    rule.context = (double)(context ? context : sw_config_size(rope, CONTEXT_KEY, max_positions));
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
    if (sw_config_positive(config, PARTIAL_KEY, 1) != 1) sw_config_refuse(config, PARTIAL_KEY, "1");
    sw_config_only_flag(config, "rope_interleaved", false);
}

/* The object under `key`, which may be absent. It starts with the failure of `config`. */
static sw_config enter(sw_config *config, const char *key)
{
    const json_t *object = sw_json_member(config->object, key);
    if (object && !json_is_object(object)) SW_CONFIG_FAIL(config, "\"%s\" must be an object", key);
    return (sw_config){.object = object, .status = config->status};
}

static void leave(sw_config *config, const char *key, const sw_config *inner)
{
    if (config->status == SW_OK && inner->status != SW_OK)
        config->status = SW_FAIL_WITHIN(inner->status, "\"%s\"", key);
}

static const char *options_key(const sw_config *config)
{
    const json_t *older = sw_json_member(config->object, "rope_scaling");
    bool uses_older = older && !(json_is_object(older) && json_object_size(older) == 0);
    return uses_older ? "rope_scaling" : "rope_parameters";
}

static void check_width(sw_config *config, int64_t width)
{
    if (width % 2 != 0)
        SW_CONFIG_FAIL(config, "rotary positions need an even \"head_dim\", and it is %" PRId64,
                       width);
}

/* In fp32, as the models were trained. */
static float wave_length(double theta, int64_t index, int64_t width)
{
    return (float)sw_pow((float)theta, (float)(2 * index) / (float)width);
}

static sw_rotary read_table(sw_config *rope, double theta, int64_t width, int64_t max_positions,
                            int64_t context)
{
    refuse_variants(rope);
    theta = sw_config_positive(rope, "rope_theta", theta);
    scaling rule = read_scaling(rope, max_positions, context);
    sw_rotary rotary = {.width = width, .factor = 1};
    for (int64_t i = 0; rope->status == SW_OK && i < width / 2; i++)
        rotary.frequencies[i] = scaled(&rule, 1 / wave_length(theta, i, width));
    return rotary;
}

void sw_rotary_read(sw_builder *builder, sw_pre_norm_form *form)
{
    sw_config *config = &builder->config;
    int64_t width = form->attention.heads.width;
    check_width(config, width);
    refuse_variants(config);
    double theta = sw_config_positive(config, "rope_theta", DEFAULT_THETA);
    sw_config rope = enter(config, options_key(config));
    form->rotary[0] = read_table(&rope, theta, width, builder->facts.max_positions,
                                 sw_config_size(config, CONTEXT_KEY, 0));
    leave(config, options_key(config), &rope);
}

/* Older configs have two more names for it. */
static bool is_longrope(sw_config *rope)
{
    const char *type = sw_config_text(rope, type_key(rope), "default");
    if (!strcmp(type, "longrope") || !strcmp(type, "su") || !strcmp(type, "yarn")) return true;
    if (strcmp(type, "default") != 0) sw_config_refuse(rope, type_key(rope), "default or longrope");
    return false;
}

static float short_factor(sw_config *rope, int64_t index, int64_t count)
{
    const json_t *list = sw_json_member(rope->object, "short_factor");
    float factor = (float)json_number_value(json_array_get(list, (size_t)index));
    if ((int64_t)json_array_size(list) != count || !isnormal(factor) || factor < 0)
        SW_CONFIG_FAIL(rope, "\"short_factor\" must be a list of %" PRId64 " numbers above 0",
                       count);
    return factor;
}

/* Ding et al., "LongRoPE", 2024. */
static float attention_factor(sw_config *rope, int64_t context, int64_t max_positions)
{
    double factor = sw_config_positive(rope, "factor", (double)max_positions / (double)context);
    double usual = factor > 1 ? sqrt(1 + sw_log(factor) / sw_log((double)context)) : 1;
    return (float)sw_config_positive(rope, "attention_factor", usual);
}

void sw_rotary_read_long(sw_builder *builder, sw_pre_norm_form *form)
{
    sw_config *config = &builder->config;
    sw_arch_facts *facts = &builder->facts;
    double theta = sw_config_positive(config, "rope_theta", DEFAULT_THETA);
    double part = sw_config_positive(config, PARTIAL_KEY, 1);
    int64_t context = sw_config_int(config, CONTEXT_KEY, 4096, 2, SW_CONFIG_MAX_SIZE);
    sw_config rope = enter(config, options_key(config));
    theta = sw_config_positive(&rope, "rope_theta", theta);
    part = sw_config_positive(&rope, PARTIAL_KEY, part);
    bool is_long = is_longrope(&rope);
    int64_t width = part > 1 ? 0 : (int64_t)((double)form->attention.heads.width * part);
    if (width == 0 || width % 2 != 0)
        SW_CONFIG_FAIL(config,
                       "\"" PARTIAL_KEY "\" (%g) must leave an even part of each head of %" PRId64,
                       part, form->attention.heads.width);
    sw_rotary *rotary = &form->rotary[0];
    *rotary = (sw_rotary){.width = width, .factor = 1};
    for (int64_t i = 0; config->status == SW_OK && i < width / 2; i++) {
        float stretch = is_long ? short_factor(&rope, i, width / 2) : 1;
        rotary->frequencies[i] = 1 / (stretch * wave_length(theta, i, width));
    }
    if (is_long) rotary->factor = attention_factor(&rope, context, facts->max_positions);
    if (is_long && context < facts->max_positions) {
        facts->max_positions = context;
        facts->positions_note = "; longrope past \"" CONTEXT_KEY "\" is not implemented";
    }
    leave(config, options_key(config), &rope);
}

static void read_layer_type(sw_builder *builder, sw_pre_norm_form *form, sw_layer_type type,
                            sw_older_rotary older)
{
    sw_config *config = &builder->config;
    const char *name = sw_layer_type_names[type];
    double theta = sw_config_positive(config, older.theta_key, older.default_theta);
    sw_config scaled_by = enter(config, "rope_scaling"), all = enter(config, "rope_parameters");
    sw_config rope = enter(&all, name);
    bool uses_older = older.is_scaled && json_object_size(scaled_by.object) > 0;
    if (uses_older) {
        theta = sw_config_positive(&rope, "rope_theta", theta);
        /* transformers 4 also took "type" here, and 5 passes it over. */
        if (!sw_json_member(scaled_by.object, "rope_type"))
            SW_CONFIG_FAIL(&scaled_by, "\"rope_type\" is missing");
    }
    form->rotary[type] = read_table(uses_older ? &scaled_by : &rope, theta,
                                    form->attention.heads.width, builder->facts.max_positions, 0);
    leave(&all, name, &rope);
    leave(config, "rope_parameters", &all);
    leave(config, "rope_scaling", &scaled_by);
}

void sw_rotary_read_by_layer(sw_builder *builder, sw_pre_norm_form *form,
                             const sw_older_rotary older[SW_LAYER_TYPE_COUNT])
{
    sw_config *config = &builder->config;
    check_width(config, form->attention.heads.width);
    refuse_variants(config);
    const json_t *all = sw_json_member(config->object, "rope_parameters");
    size_t known_count = 0;
    for (sw_layer_type type = 0; type < SW_LAYER_TYPE_COUNT; type++) {
        read_layer_type(builder, form, type, older[type]);
        known_count += json_object_get(all, sw_layer_type_names[type]) != NULL;
    }
    if (known_count != json_object_size(all))
        sw_config_refuse(config, "rope_parameters", "an object for each type of layer");
}
