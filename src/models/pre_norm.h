/* The backbone of Llama and its kin: blocks that normalise their input, with rotary positions and a
 * gated MLP. A family reads the usual keys with its own defaults, changes what differs, and builds.
 */
#ifndef SW_MODELS_PRE_NORM_H
#define SW_MODELS_PRE_NORM_H

#include "models/family.h"

/* Of modules. Those that a family lacks are NULL. */
typedef struct sw_pre_norm_names {
    const char *words, *words_norm; /* which takes the place of the first block's norm */
    const char *blocks, *final_norm;
    /* Within a block. Layers that are stored as one have the first name alone. */
    const char *qkv[3], *attention_output, *gate_and_up[2], *down;
    const char *attention_norm, *mlp_norm;
    const char *attention_result_norm, *mlp_result_norm;
    const char *query_norm, *key_norm; /* of each head */
} sw_pre_norm_names;

/* What transformers takes for keys that are absent. */
typedef struct sw_pre_norm_defaults {
    int64_t vocab_size, positions, width, inner, block_count, head_count;
    int64_t key_count, head_width; /* 0 if they follow from the others */
    int32_t pad_id, end_id;        /* -1 for none */
    double epsilon;
    const char *activation;                   /* NULL for silu */
    const char *epsilon_key, *activation_key; /* NULL for Llama's */
} sw_pre_norm_defaults;

typedef enum sw_layer_type {
    SW_FULL_ATTENTION,
    SW_SLIDING_ATTENTION,
    SW_LAYER_TYPE_COUNT
} sw_layer_type;

/* As in "layer_types". */
extern const char *const sw_layer_type_names[SW_LAYER_TYPE_COUNT];

typedef struct sw_pre_norm_form {
    sw_pre_norm_names names;
    int64_t width, inner, block_count;
    sw_attention attention;
    int64_t window;
    bool slides[SW_CONFIG_MAX_LAYERS];
    sw_rotary rotary[SW_LAYER_TYPE_COUNT]; /* without a second, all layers share the first */
    sw_activation activation;
    double epsilon;
    bool has_layer_norms; /* else RMS norms */
    bool has_qkv_bias, has_output_bias, has_mlp_bias, has_norm_bias;
    bool is_tied_by_default;
    float words_factor; /* 0 for none */
    double words_dropout, attention_result_dropout, gate_dropout, mlp_result_dropout;
    double result_stddev; /* of the layers that add to the residual; 0 for the builder's */
} sw_pre_norm_form;

/* Gives the form of a Llama without biases, all but its `rotary`, and fills in the facts. */
sw_pre_norm_form sw_pre_norm_read(sw_builder *builder, const sw_pre_norm_defaults *defaults);

/* "sliding_window", or 0 if that is null. */
int64_t sw_pre_norm_read_window(sw_config *config, int64_t fallback);

/* Lets "layer_types", if it is there, replace `slides`. The window must have been set. */
void sw_pre_norm_read_layer_types(sw_config *config, sw_pre_norm_form *form);

/* The functions of an sw_family. */
void *sw_pre_norm_build(sw_builder *builder, const sw_pre_norm_form *form);
bool sw_pre_norm_describe_head(sw_config *config, const void *network, sw_head_kind kind,
                               sw_head_form *form);
sw_tensor sw_pre_norm_forward(sw_tape *tape, const void *network, const sw_inputs *inputs);

const sw_pre_norm_form *sw_pre_norm_form_of(const void *network);

#endif
