/* Lists a model's parameters. It shares the config's first failure, after which it adds nothing. */
#ifndef SW_MODELS_BUILDER_H
#define SW_MODELS_BUILDER_H

#include "models/arch.h"
#include "models/config.h"
#include "models/lora.h"

/* A lower one would have too many values drawn again. */
#define SW_MIN_CUTOFF 0.1

/* What the layout doesn't say about a parameter. */
typedef struct sw_param_traits {
    sw_param_role role;
    float mean, stddev;      /* of its initial values */
    float bound;             /* if not 0, they are uniform within it instead */
    uint64_t site;           /* of their random numbers; adapters don't shift it */
    float cutoff;            /* if not 0, none is more deviations away */
    int64_t zero_row;        /* starts as zeros; -1 for none */
    bool optional, is_fresh; /* as in sw_spellings */
    const char *alias;       /* a further name in files; may be NULL */
    bool is_adaptable, is_adapter;
    sw_adapted_layer adapted; /* that it is part of; zeroed for none */
} sw_param_traits;

typedef struct sw_builder {
    sw_config config;
    const sw_arch_options *options;
    sw_arch_facts facts;
    sw_layout *layout;
    sw_param_traits *traits; /* by parameter */
    size_t trait_capacity;
    uint64_t base_count; /* of the parameters that are no adapters */

    /* A backbone leaves these for its head. */
    sw_weight words;
    int64_t hidden_width;

    /* These apply to the parameters that are added next. */
    int unit;
    char prefix[SW_NAME_CAPACITY / 2];
    double stddev, cutoff;
    float norm_offset; /* is added to the weights of RMS norms */
    bool optional, is_fresh;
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
/* These two give the layer an adapter if the options ask for one. */
sw_linear sw_add_linear(sw_builder *builder, const char *name, int64_t inputs, int64_t outputs);
/* With the weight as inputs x outputs. */
sw_linear sw_add_conv1d(sw_builder *builder, const char *name, int64_t inputs, int64_t outputs);
/* Without a bias, and never with an adapter. */
sw_linear sw_add_output_layer(sw_builder *builder, const char *name, int64_t inputs,
                              int64_t outputs);
sw_norm sw_add_layer_norm(sw_builder *builder, const char *name, int64_t width, double epsilon);
sw_norm sw_add_rms_norm(sw_builder *builder, const char *name, int64_t width, double epsilon);

/* Gives a tied parameter its other full name, a string literal. */
void sw_add_alias(sw_builder *builder, sw_weight weight, const char *alias);

#endif
