/* The token that ends a causal model's texts. Nothing here is collective. */
#ifndef SW_TRAIN_SOURCE_END_TOKEN_H
#define SW_TRAIN_SOURCE_END_TOKEN_H

#include "data/tokenizer.h"
#include "models/arch.h"

#define SW_END_TOKEN_KEY "eos_token_id"

/* The one that the tokenizer names, or else the config. Warns where it has to guess, and gives
 * SW_NO_TOKEN where it can't. `tokenizer` may be NULL. */
int32_t sw_end_token_choose(const sw_arch *arch, const sw_tokenizer *tokenizer,
                            const sw_observer *observer);

/* Whether a config.json or generation_config.json says that `id` ends a text. */
bool sw_end_token_is_listed(const json_t *config, int64_t id);

/* Makes it say so, in a list. It keeps the end tokens that it had, but not a
 * default that means something else in this vocabulary. */
sw_status sw_end_token_add(json_t *config, const sw_tokenizer *tokenizer, int32_t id);

#endif
