/* A family is the code for one "model_type". Each has a file, and a row in arch.c. */
#ifndef SW_MODELS_FAMILY_H
#define SW_MODELS_FAMILY_H

#include "models/builder.h"

/* A micro-batch, on the device. */
typedef struct sw_inputs {
    int64_t row_count;
    sw_samples samples;
    const sw_origin *origins;
    const int32_t *token_ids, *positions;
    sw_tensor features;
    sw_rows wanted; /* the rows whose logits are needed */
} sw_inputs;

/* The logits of the wanted rows are layer(hidden), which is left to the caller. */
typedef struct sw_outputs {
    sw_tensor hidden;
    sw_linear layer;
} sw_outputs;

/* The context of a block function. */
typedef struct sw_block_call {
    const void *network;
    int64_t index;
    sw_inputs inputs;
} sw_block_call;

typedef struct sw_family {
    const char *model_type;
    const char *class_name;  /* for "architectures" in the saved config; may be NULL */
    const char *base_prefix; /* which the names in a file of the bare model lack */

    /* Reads the config, adds the parameters and fills in the facts. It gives the network that
     * `forward` takes, from sw_calloc(), also after a failure; or NULL for lack of memory. */
    void *(*build)(sw_builder *builder);
    sw_outputs (*forward)(sw_tape *tape, const void *network, const sw_inputs *inputs);
} sw_family;

extern const sw_family sw_family_bert, sw_family_mlp;

sw_outputs sw_arch_forward(const sw_arch *arch, sw_tape *tape, const sw_inputs *inputs);

#endif
