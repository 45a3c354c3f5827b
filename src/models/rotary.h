/* Rotary position embeddings, from a config: "rope_parameters", as transformers 5 writes them, or
 * the older "rope_theta" and "rope_scaling". These fill in the form's `rotary`. */
#ifndef SW_MODELS_ROTARY_H
#define SW_MODELS_ROTARY_H

#include "models/pre_norm.h"

/* The same for all layers. */
void sw_rotary_read(sw_builder *builder, sw_pre_norm_form *form);

/* Also with "partial_rotary_factor" and LongRoPE. Past the original positions transformers picks
 * LongRoPE's frequencies by the longest sample of a batch, so the facts' positions end there. */
void sw_rotary_read_long(sw_builder *builder, sw_pre_norm_form *form);

/* Where an older config has a type of layer's options. */
typedef struct sw_older_rotary {
    const char *theta_key;
    double default_theta;
    bool is_scaled; /* "rope_scaling" applies to it */
} sw_older_rotary;

/* For each type of layer its own. */
void sw_rotary_read_by_layer(sw_builder *builder, sw_pre_norm_form *form,
                             const sw_older_rotary older[SW_LAYER_TYPE_COUNT]);

#endif
