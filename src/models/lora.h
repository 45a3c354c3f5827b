/* Low-rank adapters (Hu et al., "LoRA", 2021), with the meanings that PEFT gives them. */
#ifndef SW_MODELS_LORA_H
#define SW_MODELS_LORA_H

#include "models/arch.h"

#define SW_LORA_ALL_LINEAR "all-linear"
#define SW_LORA_MAX_RANK 65536
/* PEFT trains a classifier's modules of these three names whole, whatever its config says. */
#define SW_LORA_CLASSIFIER_MODULES "classifier", "pre_classifier", "score"

/* What sw_arch_create() is asked for. It copies the targets. */
typedef struct sw_lora {
    int64_t rank;
    double alpha;
    double dropout; /* of each adapter's input */
    /* Each is a module's whole name, its ending after a dot, or SW_LORA_ALL_LINEAR. With none, all
     * linear layers in the blocks get adapters; the last also means those in the head, such as
     * BERT's pooler. */
    const char *const *targets;
    size_t target_count;
    bool uses_rslora; /* the scale is alpha over the rank's root, not over the rank */
} sw_lora;

/* A layer that computes with weight + scale B A, or if `inputs_first` with weight + scale (B A)'.
 * A and B are in the weight's unit, and are named as it is, with "lora_A." or "lora_B." before
 * "weight". */
typedef struct sw_adapted_layer {
    int weight;
    int a; /* rank x inputs */
    int b; /* outputs x rank */
    float scale;
    bool inputs_first; /* the weight is inputs x outputs: PEFT's fan_in_fan_out */
} sw_adapted_layer;

/* NULL without adapters. With them, all other parameters are frozen, but for the modules that PEFT
 * saves for a classifier. */
const sw_lora *sw_arch_lora(const sw_arch *arch);

/* Whether the first `length` bytes of `name` are `ending`, whole or after a dot. */
bool sw_lora_has_ending(const char *name, size_t length, const char *ending, size_t size);

/* The layer whose weight, A or B is `param`, or NULL. The architecture owns it. */
const sw_adapted_layer *sw_arch_adapted_layer(const sw_arch *arch, int param);

/* Whether `param` is an A or a B. */
static inline bool sw_arch_is_adapter(const sw_arch *arch, int param)
{
    const sw_adapted_layer *layer = sw_arch_adapted_layer(arch, param);
    return layer && layer->weight != param;
}

/* Whether it is the weight of a layer that has those. */
static inline bool sw_arch_is_adapted(const sw_arch *arch, int param)
{
    const sw_adapted_layer *layer = sw_arch_adapted_layer(arch, param);
    return layer && layer->weight == param;
}

#endif
