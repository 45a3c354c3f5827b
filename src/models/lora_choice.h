/* Which modules get adapters, and which parameters train beside them. */
#ifndef SW_MODELS_LORA_CHOICE_H
#define SW_MODELS_LORA_CHOICE_H

#include "models/builder.h"
#include "models/lora.h"

/* Checks the numbers, and makes a copy with its targets, which one sw_free() releases. */
sw_status sw_lora_copy(const sw_lora *lora, sw_lora **out);

float sw_lora_scale(const sw_lora *lora);

/* Whether a linear layer, other than the output layer, gets an adapter. */
bool sw_lora_adapts(const sw_lora *lora, const char *module, bool is_in_block);

/* When all parameters are there: refuses the targets that can't be followed, and freezes. */
sw_status sw_lora_finish(const sw_lora *lora, sw_layout *layout, const sw_param_traits *traits);

#endif
