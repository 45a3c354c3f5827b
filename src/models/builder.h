/* Lists a model's parameters. It shares the config's first failure, after which it adds nothing. */
#ifndef SW_MODELS_BUILDER_H
#define SW_MODELS_BUILDER_H

#include "models/arch.h"
#include "models/config.h"

/* What the layout doesn't say about a parameter. */
typedef struct sw_param_traits {
    sw_param_role role;
    float mean, stddev; /* of its initial values */
    int64_t zero_row;   /* starts as zeros; -1 for none */
    bool optional;
    const char *alias; /* a further name in files; may be NULL */
} sw_param_traits;

typedef struct sw_builder {
    sw_config config;
    sw_arch_facts facts;
    sw_layout *layout;
    sw_param_traits *traits; /* by parameter */
    size_t trait_capacity;

    /* These apply to the parameters that are added next. */
    int unit;
    char prefix[SW_NAME_CAPACITY / 2];
    double stddev;
    bool optional;
    bool without_bias; /* for sw_add_linear() */
} sw_builder;

/* Starts the unit "stem.index", whose name goes before those of its parameters. */
int sw_builder_begin_block(sw_builder *builder, const char *stem, int64_t index);
/* Goes back to the root unit. */
void sw_builder_end_blocks(sw_builder *builder);

/* These take a module's name and add ".weight" and ".bias" to it. */
sw_weight sw_add_embedding(sw_builder *builder, const char *name, int64_t rows, int64_t width,
                           int64_t pad_id);
sw_weight sw_add_bias(sw_builder *builder, const char *name, int64_t width);
sw_linear sw_add_linear(sw_builder *builder, const char *name, int64_t inputs, int64_t outputs);
/* With the weight as inputs x outputs. */
sw_linear sw_add_conv1d(sw_builder *builder, const char *name, int64_t inputs, int64_t outputs);
sw_norm sw_add_layer_norm(sw_builder *builder, const char *name, int64_t width, double epsilon);
sw_norm sw_add_rms_norm(sw_builder *builder, const char *name, int64_t width, double epsilon);

/* A causal model's output layer: `words` itself if "tie_word_embeddings", or else "lm_head". */
sw_linear sw_add_lm_head(sw_builder *builder, sw_weight words, bool tied_by_default);

/* Gives a tied parameter its other full name, a string literal. */
void sw_add_alias(sw_builder *builder, sw_weight weight, const char *alias);

#endif
