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
    sw_rows wanted;    /* the rows whose logits are needed */
    sw_kv_cache cache; /* optional: that of each block, one below the other */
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
    bool is_last;
    sw_rows wanted;
    sw_attention attention;
} sw_block_call;

/* Fills in the samples and the cache of `attention` for block `index`. */
sw_block_call sw_block_call_at(const void *network, int64_t index, int64_t block_count,
                               const sw_inputs *inputs, sw_attention attention);

/* The block's attention. Since no row looks at another after the last block's, that one gives the
 * wanted rows alone, and cuts `*residual` down to them too. */
sw_tensor sw_block_attend(sw_tape *tape, const sw_block_call *call, sw_tensor qkv,
                          sw_tensor *residual);

typedef struct sw_family {
    const char *model_type;
    const char *class_name;  /* for "architectures" in the saved config; may be NULL */
    const char *base_prefix; /* which the names in a file of the bare model lack */
    /* Optional lists that end with NULL. */
    const char *const *class_endings; /* of the classes that have this family's head, or none */
    const char *const *carried_names; /* see sw_arch_carried_spellings() */

    /* Reads the config, adds the parameters and fills in the facts. It gives the network that
     * `forward` takes, from sw_calloc(), also after a failure; or NULL for lack of memory. */
    void *(*build)(sw_builder *builder);
    sw_outputs (*forward)(sw_tape *tape, const void *network, const sw_inputs *inputs);
} sw_family;

extern const sw_family sw_family_bert, sw_family_gpt2, sw_family_llama, sw_family_mlp;

sw_outputs sw_arch_forward(const sw_arch *arch, sw_tape *tape, const sw_inputs *inputs);

#endif
