/* Reads a config.json object. The first failure is kept and later reads give their defaults, so a
 * model reads its settings with no checks in between. A key that is null counts as absent. */
#ifndef SW_MODELS_CONFIG_H
#define SW_MODELS_CONFIG_H

#include <jansson.h>

#include "nn/ops.h"

#define SW_CONFIG_MAX_SIZE (1 << 24)
#define SW_CONFIG_MAX_LAYERS 1024

typedef struct sw_config {
    const json_t *object;
    double dropout; /* overrides the object's, unless it is negative */
    sw_status status;
} sw_config;

#define SW_CONFIG_FAIL(config, ...)                                                                \
    do {                                                                                           \
        if ((config)->status == SW_OK) (config)->status = SW_FAIL(SW_ERR_INPUT, __VA_ARGS__);      \
    } while (0)

int64_t sw_config_int(sw_config *config, const char *key, int64_t fallback, int64_t min,
                      int64_t max);
/* From 1 to SW_CONFIG_MAX_SIZE. */
int64_t sw_config_size(sw_config *config, const char *key, int64_t fallback);
/* Above 0, and finite in fp32. */
double sw_config_positive(sw_config *config, const char *key, double fallback);
double sw_config_dropout(sw_config *config, const char *key, double fallback);
bool sw_config_flag(sw_config *config, const char *key, bool fallback);
const char *sw_config_text(sw_config *config, const char *key, const char *fallback);
sw_activation sw_config_activation(sw_config *config, const char *key, const char *fallback);

/* Where null differs from absent. */
bool sw_config_is_null(const sw_config *config, const char *key);

/* transformers takes the common name of a size beside a family's own, and lets it win. */
const char *sw_config_key(const sw_config *config, const char *own, const char *common);

/* "pad_token_id" as a row of the embedding, or -1 for none. Here null differs from absent. */
int64_t sw_config_pad_id(sw_config *config, int64_t fallback, int64_t vocab_size);

/* Fails with the key, its value, and what is implemented instead. */
void sw_config_refuse(sw_config *config, const char *key, const char *implemented);

/* For options of which one value is implemented: the default. */
void sw_config_only_flag(sw_config *config, const char *key, bool value);
void sw_config_only_text(sw_config *config, const char *key, const char *value);
void sw_config_only_empty(sw_config *config, const char *key);

/* `whole / parts`, which must leave nothing over. */
int64_t sw_config_divide(sw_config *config, const char *whole_key, int64_t whole,
                         const char *parts_key, int64_t parts);

/* Attention whose heads divide `width` among them, each with its own keys, at the usual scale. */
sw_attention sw_config_attention(sw_config *config, const char *width_key, int64_t width,
                                 const char *count_key, int64_t fallback_count);

/* "eos_token_id", a token or a list of up to `capacity`. Gives their number. A `fallback` of -1 is
 * none. */
int sw_config_end_ids(sw_config *config, int32_t fallback, int32_t *ids, int capacity);

#endif
