/* Small models with no meaning: drawn layouts and meshes, and values that follow from a key. */
#ifndef SW_TESTS_SUPPORT_TOY_H
#define SW_TESTS_SUPPORT_TOY_H

#include "support/ranks.h"

#define TOY_MAX_UNITS 8
#define TOY_MAX_PARAMS 16

/* Ranks that start from the same key draw the same. */
typedef struct draws {
    uint64_t state;
} draws;

uint64_t toy_key(uint64_t a, uint64_t b, uint64_t c);
/* From 0 to count - 1. */
int roll(draws *self, int count);
/* Between -1 and 1, and of such different sizes that the order of a sum shows in its bits. */
float toy_value(uint64_t key, int64_t element);

typedef struct toy_spec {
    sw_layout *layout;
    int unit_count, param_count;
    bool uses[TOY_MAX_UNITS][TOY_MAX_PARAMS];
    float *weights[TOY_MAX_PARAMS]; /* whole, and up to the test to keep current */
} toy_spec;

toy_spec toy_empty(void);
int toy_add_unit(toy_spec *self, int parent);
void toy_add_param(toy_spec *self, int unit, int ndim, const int64_t *shape);
/* Has tensors that are scalar, empty, tied, frozen and smaller than the world, and empty units. */
toy_spec toy_draw(draws *dice);
/* Units 1 to `unit_count`, each with one tensor of `elem_count`: parameter p is in unit p + 1. */
toy_spec toy_chain(int unit_count, int64_t elem_count);
void toy_free(toy_spec *self);

static inline int64_t toy_elems(const toy_spec *self, int param)
{
    return sw_layout_param(self->layout, param)->elem_count;
}

/* Any strategy, mesh and compute type that fits, offloaded or not, with the exact reduction. */
sw_model_config toy_draw_config(draws *dice, int rank_count);
/* hsdp and the ZeROs get two replicas if the ranks are 4, 6, 8... */
sw_model_config toy_config(sw_strategy strategy, int rank_count);
/* Starts from `weights`, and has rank_note() describe the case. */
sw_model *toy_model(const toy_spec *self, sw_comm *comm, sw_model_config config);

/* Inside a bracket: the model shows `weights`, rounded to its compute type. */
void toy_expect_weights(const toy_spec *self, const sw_model *model, int param);
/* Brackets every unit in turn, and checks all that it uses. */
void toy_expect_forward(const toy_spec *self, sw_model *model);
/* Adds or writes toy_value(key, i) to each element. */
void toy_contribute(const sw_model *model, float *gradient, int64_t count, uint64_t key,
                    bool overwrites);
/* Brackets both passes, and contributes toy_value(toy_key(key, param, 0), i) to every tensor. */
void toy_microbatch(const toy_spec *self, sw_model *model, uint64_t key);

#endif
