/* The operands of one kernel call, on any backend: seeded values between guards of NaN. Two rigs
 * that get the same calls hold the same values, so that their results can be compared. */
#ifndef SW_NN_HARNESS_RIG_H
#define SW_NN_HARNESS_RIG_H

#include "nn/kernels.h"

#define SW_RIG_MAX_BUFFERS 16

typedef enum sw_rig_role {
    SW_RIG_INPUT,    /* random, and must not change */
    SW_RIG_OUTPUT,   /* starts as NaN */
    SW_RIG_BOTH,     /* starts random, and is a result */
    SW_RIG_CONSUMED, /* starts random, and may end as anything */
    SW_RIG_SCRATCH   /* starts as NaN, and may end as anything */
} sw_rig_role;

typedef struct sw_rig_buffer {
    const char *name;
    sw_rig_role role;
    sw_matrix matrix; /* on the backend */
    char *memory;     /* there, with the guards */
    char *host;       /* a copy of it, before the call and then after */
    int64_t size_bytes;
} sw_rig_buffer;

typedef struct sw_rig {
    const sw_backend *backend;
    sw_dtype dtype;        /* that the case computes in */
    int64_t padding;       /* elements between rows */
    bool poisoned;         /* the first random matrix gets a NaN */
    int64_t product_depth; /* of a case that is a product */
    sw_status status;
    int count;
    sw_rig_buffer buffers[SW_RIG_MAX_BUFFERS];
} sw_rig;

/* Random values are normal, with a deviation of `spread` around `centre`. */
sw_matrix sw_rig_spread(sw_rig *test, const char *name, sw_rig_role role, sw_dtype dtype,
                        int64_t rows, int64_t cols, float centre, float spread);
sw_matrix sw_rig_matrix(sw_rig *test, const char *name, sw_rig_role role, sw_dtype dtype,
                        int64_t rows, int64_t cols);
/* A copy of host memory on the backend. */
void *sw_rig_array(sw_rig *test, const char *name, const void *host, int64_t size_bytes);

/* Calls a kernel of the backend's table, unless something failed before. */
#define SW_RIG_LAUNCH(test, kernel, args)                                                          \
    do {                                                                                           \
        if ((test)->status == SW_OK)                                                               \
            (test)->status = (test)->backend->kernels.kernel((test)->backend->state, args);        \
    } while (0)

/* Brings all buffers back to the host, and gives the first failure. */
sw_status sw_rig_finish(sw_rig *test);
void sw_rig_release(sw_rig *test);

/* These take finished rigs, and fail with SW_ERR_MISMATCH at the first difference. A result may be
 * off by one rounding in its type, plus `tolerance` times the largest value of its matrix. In a
 * poisoned rig all that counts is that no NaN gets lost. */
sw_status sw_rig_check_close(const sw_rig *actual, const sw_rig *expected, double tolerance);
sw_status sw_rig_check_same_bits(const sw_rig *actual, const sw_rig *expected);

/* The largest relative error of one rounding, doubled. */
double sw_rig_spacing(sw_dtype dtype);

#endif
