/* The examples' model, a 784-128-10 perceptron, on made-up pictures. It knows nothing of ranks. */
#ifndef MLP_H
#define MLP_H

#include <shardwright/shardwright.h>

enum {
    MLP_INPUTS = 784,
    MLP_HIDDEN = 128,
    MLP_CLASSES = 10,
    MLP_MICROBATCH = 4
};

/* Each layer is a unit. The caller destroys the result. */
sw_layout *mlp_layout(void);

/* An sw_init_fn. `seed` points at an unsigned, or is NULL. */
sw_status mlp_init(void *seed, int param, const sw_shard *shard);

/* Runs the micro-batch that has the given number, forward and backward from `loss_scale`. */
void mlp_train(sw_model *model, int number, double loss_scale);

/* Runs this rank's share of a step's `microbatch_count` micro-batches, and then the step. */
sw_step_result mlp_step(sw_model *model, sw_optimizer *optimizer, int step, int microbatch_count);

/* The mean loss on pictures that training never sees. */
double mlp_evaluate(sw_model *model);

#endif
