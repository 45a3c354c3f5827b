/* A runner computes an architecture on micro-batches, with the weights of a model. Its results
 * depend on the micro-batch and the weights alone: not on the thread count, nor on earlier calls.
 * It keeps its memory between calls. Nothing here is collective. */
#ifndef SW_MODELS_RUNNER_H
#define SW_MODELS_RUNNER_H

#include <shardwright/optim.h>

#include "models/arch.h"
#include "nn/kernels.h"

#define SW_NO_LABEL (-100)

typedef struct sw_runner sw_runner;

/* Samples packed end to end with no padding, in host memory that is borrowed for the call. A row is
 * a token, or for a model of features a sample. A place is what the head gives logits for: a sample
 * if it pools, and else a row. Ids, labels or lengths that are out of range fail with
 * SW_ERR_ARGUMENT. There may be no labels, and no samples. */
typedef struct sw_batch {
    int64_t sample_count;
    const int32_t *offsets;   /* tokens: sample i is rows [offsets[i], offsets[i + 1]), from 0 */
    const int32_t *token_ids; /* tokens: one a row */
    const int32_t *second_starts; /* tokens, optional: in each sample, where token type 1 starts */
    const float *features;        /* features: sample_count x feature_count */
    /* One of these, which prediction ignores, has an element for each place. */
    const int32_t *labels; /* a class or SW_NO_LABEL, for cross-entropy */
    const float *values;   /* for the squared error of a head with one output */
    /* Dropout is a function of these three, which only training reads. */
    const int64_t *sample_ids; /* one a sample, whatever micro-batch it falls in */
    uint64_t seed;
    uint64_t step;
} sw_batch;

typedef struct sw_batch_result {
    double loss_sum; /* unscaled, over the labelled places */
    int64_t label_count;
    const sw_row_score *scores; /* of those places, in order; the runner's until its next call */
} sw_batch_result;

/* Borrows `arch` and `model`, which must have the architecture's layout and outlive the runner.
 * Release `*out` with sw_runner_destroy(); it is NULL on failure. */
sw_status sw_runner_create(const sw_arch *arch, sw_model *model, int thread_count, sw_runner **out);

/* Accepts NULL. */
void sw_runner_destroy(sw_runner *runner);

/* Takes the weights from another model with the same layout and compute type from now on. */
sw_status sw_runner_set_model(sw_runner *runner, sw_model *model);

/* Makes linear layers multiply in 8-bit integers. Only on a CPU. */
void sw_runner_set_int8(sw_runner *runner, bool int8);

/* Makes training keep each block's input alone and compute the rest again, to the same bits. */
void sw_runner_set_recompute(sw_runner *runner, bool recompute);

/* Forward with dropout, then backward from `loss_factor` times the loss sum, into the gradient of
 * the model's open micro-batch. Call it once between sw_microbatch_begin() and sw_microbatch_end().
 * With no labels it computes nothing and uses no parameter. */
sw_status sw_runner_train(sw_runner *runner, const sw_batch *batch, float loss_factor,
                          sw_batch_result *result);

/* A product for Muon, with the runner's kernels and threads. */
sw_status sw_runner_multiply(sw_runner *runner, const sw_product *product);

/* Forward without dropout, keeping no activations. Needs no open micro-batch. */
sw_status sw_runner_evaluate(sw_runner *runner, const sw_batch *batch, sw_batch_result *result);

/* Fills the caller's `logits`, place_count x class_count, for these places of the batch. */
sw_status sw_runner_predict(sw_runner *runner, const sw_batch *batch, const int32_t *places,
                            int64_t place_count, float *logits);

/* Starts an empty text of at most `capacity` tokens for a causal model. The runner keeps its keys
 * and values until the next text, and the weights must not change meanwhile. */
sw_status sw_runner_begin_text(sw_runner *runner, int64_t capacity);

/* Appends at least one token to the text, and fills the caller's class_count `logits` for the token
 * that follows. */
sw_status sw_runner_extend_text(sw_runner *runner, const int32_t *token_ids, int64_t count,
                                float *logits);

#endif
