/* A family is the backbone of one "model_type", which turns tokens into hidden states, and the
 * forms of the heads that transformers puts on it. Each has a row in arch.c. */
#ifndef SW_MODELS_FAMILY_H
#define SW_MODELS_FAMILY_H

#include "models/head.h"

/* A micro-batch, on the device. */
typedef struct sw_inputs {
    int64_t row_count;
    sw_samples samples;
    const sw_origin *origins;
    const int32_t *token_ids, *positions;
    const int32_t *token_types; /* NULL for all 0 */
    sw_tensor features;
    sw_rows wanted;    /* the rows whose hidden states are needed */
    sw_rows places;    /* for the head: those, or under mean pooling samples */
    sw_kv_cache cache; /* optional: that of each block, one below the other */
} sw_inputs;

/* The logits of the places are layer(hidden), which is left to the caller. */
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
    const char *class_stem;   /* how its classes in transformers start; may be NULL */
    const char *base_prefix;  /* which the names in a file of the bare model lack */
    const char *adopted_code; /* a class in "auto_map" that transformers has built in; or NULL */
    sw_head_kind usual_head;

    /* Reads the config, adds the backbone's parameters, and fills in its facts and what the builder
     * keeps for the head. It gives the network that the others take, from sw_calloc(), also after a
     * failure; or NULL for lack of memory. */
    void *(*build)(sw_builder *builder);
    /* False if the family has no such head. */
    bool (*describe_head)(sw_config *config, const void *network, sw_head_kind kind,
                          sw_head_form *form);
    /* Gives the hidden states of the wanted rows. */
    sw_tensor (*forward)(sw_tape *tape, const void *network, const sw_inputs *inputs);
} sw_family;

extern const sw_family sw_family_bert, sw_family_distilbert, sw_family_gemma3, sw_family_gpt2,
    sw_family_llama, sw_family_mistral, sw_family_mlp, sw_family_modernbert, sw_family_phi3,
    sw_family_qwen2, sw_family_qwen3, sw_family_roberta;

sw_outputs sw_arch_forward(const sw_arch *arch, sw_tape *tape, const sw_inputs *inputs);

#endif
