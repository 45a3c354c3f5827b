/* The tape runs a forward function made of ops, and then their backward functions in reverse.
 *
 * It goes through a program twice: first without kernels or weights, to learn how much memory the
 * tensors need, and then in earnest. The first failure is kept and makes all later ops do nothing,
 * so code between ops checks no status. */
#ifndef SW_NN_TAPE_H
#define SW_NN_TAPE_H

#include "nn/kernels.h"

typedef struct sw_tape sw_tape;

/* A handle to a matrix on the tape. A zeroed one stands for none. */
typedef struct sw_tensor {
    int id;
    sw_matrix matrix;         /* without data while the tape measures */
    const sw_origin *origins; /* of its rows, for dropout */
    bool constant;            /* needs no gradient */
} sw_tensor;

/* A parameter as a matrix; a vector is one row. A zeroed one stands for none. */
typedef struct sw_weight {
    int param;
    int64_t rows, cols;
} sw_weight;

/* Where weights come from and their gradients go, with the meaning that the engine gives these
 * calls. */
typedef struct sw_parameters {
    void *owner;
    sw_status (*unit_begin)(void *owner, int unit, bool backward);
    sw_status (*unit_end)(void *owner, int unit, bool backward);
    const void *(*weights)(void *owner, int param);
    bool (*is_frozen)(void *owner, int param); /* may be NULL for none */
    sw_status (*gradient)(void *owner, int param, float **gradient, bool *fresh);
} sw_parameters;

typedef struct sw_program {
    void (*forward)(sw_tape *tape, const void *context); /* runs within unit 0 */
    const void *context;
    sw_parameters parameters;
    sw_dtype dtype; /* of weights, activations and activations' gradients */
    bool int8;      /* the large products of linear layers are int8_matmul's */
    bool training;  /* with dropout and backward */
    bool recompute; /* keeps only each block's input, and runs the block again in backward */
    uint64_t seed, step;
    /* A GPU waits for its memory, so ops make fewer passes over it: they fuse more, keep what the
     * CPU computes again, and have logits of the type above. */
    bool for_gpu;
} sw_program;

/* Borrows `backend`, which may be NULL for a tape that only measures. Release `*out` with
 * sw_tape_destroy(), which accepts NULL; it is NULL on failure. */
sw_status sw_tape_create(const sw_backend *backend, sw_tape **out);
void sw_tape_destroy(sw_tape *tape);

/* The most bytes that the program's tensors take at once. Reads neither weights nor host data. */
sw_status sw_tape_measure(sw_tape *tape, const sw_program *program, int64_t *size_bytes);

/* Allocates only if the program needs more than any before it. */
sw_status sw_tape_run(sw_tape *tape, const sw_program *program);

#define SW_BLOCK_CONTEXT_BYTES 512

typedef sw_tensor (*sw_block_fn)(sw_tape *tape, const void *context, sw_tensor in);

/* Runs `block` with the weights of `unit`. Afterwards `in` and all that the block made, except its
 * result, are gone unless backward needs them. The block may run again in backward, with a copy of
 * `context`, whose tensors must be constant and come from outside any block. Blocks don't nest. */
sw_tensor sw_tape_block(sw_tape *tape, int unit, sw_block_fn block, const void *context,
                        size_t context_bytes, sw_tensor in);

/* Copies host memory to the device, where it lasts until the enclosing block ends, or outside
 * blocks until the program does. Gives NULL while the tape measures. */
const void *sw_tape_upload(sw_tape *tape, const void *host, int64_t size_bytes);

#endif
