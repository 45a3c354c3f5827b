/* The side of the tape that ops use. */
#ifndef SW_NN_RECORD_H
#define SW_NN_RECORD_H

#include "nn/tape.h"

#define SW_NODE_STATE_BYTES 768
#define SW_NODE_MAX_SAVED 3

/* The backend, or NULL while the tape measures and after a failure. */
const sw_backend *sw_tape_backend(const sw_tape *tape);

/* Keeps `status` if it is the first failure. */
void sw_tape_note(sw_tape *tape, sw_status status);

/* Calls a kernel of the table, if the tape is running. */
#define SW_LAUNCH(tape, kernel, ...)                                                               \
    do {                                                                                           \
        const sw_backend *sw_launch_backend = sw_tape_backend(tape);                               \
        if (sw_launch_backend)                                                                     \
            sw_tape_note(                                                                          \
                tape, sw_launch_backend->kernels.kernel(sw_launch_backend->state, __VA_ARGS__));   \
    } while (0)

const sw_program *sw_tape_program(const sw_tape *tape);

/* Whether the op, or its backward function, is part of a sw_tape_block(). */
bool sw_tape_is_in_block(const sw_tape *tape);

/* Uninitialised. It lasts until the enclosing block or backward function ends. */
sw_tensor sw_tensor_make(sw_tape *tape, sw_dtype dtype, int64_t rows, int64_t cols);

/* The same, with the rows, origins and type of `like`, and constant if that is. Its rows may
 * be padded. */
sw_tensor sw_tensor_like(sw_tape *tape, sw_tensor like, int64_t cols);

/* Whether a tensor is there and needs a gradient. */
static inline bool sw_tensor_varies(sw_tensor tensor)
{
    return tensor.id && !tensor.constant;
}

/* Ends a tensor's life early. */
void sw_tensor_drop(sw_tape *tape, sw_tensor tensor);

/* It has no data for a weight that is not there. */
sw_matrix sw_tape_weights(sw_tape *tape, sw_weight weight);

/* Whether a weight is there and gets a gradient. */
bool sw_tape_trains(const sw_tape *tape, sw_weight weight);

/* A parameter's fp32 gradient, which must be overwritten whole unless `*accumulate`. It has no data
 * if there is nothing to compute. */
sw_matrix sw_tape_weight_gradient(sw_tape *tape, sw_weight weight, bool *accumulate);

/* The dropout of the next site, which drops nothing outside training. */
sw_dropout sw_tape_dropout(sw_tape *tape, double probability, const sw_origin *origins);

/* The same for the input of `weight`, whose site is its own: it shifts no other's, and backward can
 * ask for it again. */
sw_dropout sw_tape_dropout_before(const sw_tape *tape, sw_weight weight, double probability,
                                  const sw_origin *origins);

/* `d_out` is the gradient of the node's `out`, which the function may overwrite. */
typedef void (*sw_backward_fn)(sw_tape *tape, const void *state, sw_tensor d_out);

/* Computes the node's `out` once more, to the same bits, from what the node saved. */
typedef void (*sw_remake_fn)(sw_tape *tape, const void *state, sw_matrix out);

typedef struct sw_node {
    sw_backward_fn backward; /* skipped if there is an `out` and it got no gradient */
    const void *state;       /* copied */
    size_t state_bytes;
    sw_tensor out;
    int saved[SW_NODE_MAX_SAVED]; /* ids of the tensors whose data `backward` reads */
} sw_node;

/* Does nothing outside training, or for an `out` that is constant. */
void sw_tape_record(sw_tape *tape, const sw_node *node);

/* Says that the node that was just recorded for `tensor` can compute it again cheaply. */
void sw_tape_offer_recipe(sw_tape *tape, sw_tensor tensor, sw_remake_fn remake);

/* What a node may keep in place of saving `tensor`, or 0 if it must save it. */
int sw_tape_recipe(const sw_tape *tape, sw_tensor tensor);

/* Makes the tensor of a recipe again, in a backward function. */
sw_matrix sw_tape_remake(sw_tape *tape, int recipe);

/* The gradient of `tensor`, which must be overwritten whole unless `*accumulate`. */
sw_tensor sw_tape_gradient(sw_tape *tape, sw_tensor tensor, bool *accumulate);

/* Whether backward has given `tensor` a gradient so far. */
bool sw_tape_got_gradient(const sw_tape *tape, sw_tensor tensor);

/* Adds `part` to the gradient of `tensor`; the first part becomes it, without a copy. */
void sw_tape_add_gradient(sw_tape *tape, sw_tensor tensor, sw_tensor part);

#endif
