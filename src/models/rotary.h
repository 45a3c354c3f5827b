/* The frequencies of rotary position embeddings, from a config. */
#ifndef SW_MODELS_ROTARY_H
#define SW_MODELS_ROTARY_H

#include "models/config.h"

/* Fills head_width / 2 `frequencies`, unless the config has failed. It reads "rope_parameters", as
 * transformers 5 writes them, or the older "rope_theta" and "rope_scaling". */
void sw_config_rotary(sw_config *config, int64_t head_width, int64_t max_positions,
                      float *frequencies);

#endif
