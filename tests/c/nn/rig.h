/* The operands of one kernel call, on any backend: seeded values between guards of NaN. Two rigs
 * that get the same calls hold the same values, so that their results can be compared. */
#ifndef SW_TESTS_NN_RIG_H
#define SW_TESTS_NN_RIG_H

#include "nn/kernels.h"

#define RIG_MAX_BUFFERS 16

typedef enum rig_role {
    RIG_INPUT,    /* random, and must not change */
    RIG_OUTPUT,   /* starts as NaN */
    RIG_BOTH,     /* starts random, and is a result */
    RIG_CONSUMED, /* starts random, and may end as anything */
    RIG_SCRATCH   /* starts as NaN, and may end as anything */
} rig_role;

typedef struct rig_buffer {
    const char *name;
    rig_role role;
    sw_matrix matrix; /* on the backend */
    char *memory;     /* there, with the guards */
    char *host;       /* a copy of it, before the call and then after */
    int64_t size_bytes;
} rig_buffer;

typedef struct rig {
    const sw_backend *backend;
    sw_dtype dtype;  /* that the case computes in */
    int64_t padding; /* elements between rows */
    bool poisoned;   /* the first random matrix gets a NaN */
    sw_status status;
    int count;
    rig_buffer buffers[RIG_MAX_BUFFERS];
} rig;

/* Random values are normal, with a deviation of `spread` around `centre`. */
sw_matrix rig_spread(rig *test, const char *name, rig_role role, sw_dtype dtype, int64_t rows,
                     int64_t cols, float centre, float spread);
sw_matrix rig_matrix(rig *test, const char *name, rig_role role, sw_dtype dtype, int64_t rows,
                     int64_t cols);
/* A copy of host memory on the backend. */
void *rig_array(rig *test, const char *name, const void *host, int64_t size_bytes);

/* Calls a kernel of the backend's table, unless something failed before. */
#define RIG_LAUNCH(test, kernel, args)                                                             \
    do {                                                                                           \
        if ((test)->status == SW_OK)                                                               \
            (test)->status = (test)->backend->kernels.kernel((test)->backend->state, args);        \
    } while (0)

/* Brings all buffers back to the host, and gives the first failure. */
sw_status rig_finish(rig *test);
void rig_release(rig *test);

/* These take finished rigs, and fail with SW_ERR_MISMATCH at the first difference. A result may be
 * off by one rounding in its type, plus `tolerance` times the largest value of its matrix. In a
 * poisoned rig all that counts is that no NaN gets lost. */
sw_status rig_check_close(const rig *actual, const rig *expected, double tolerance);
sw_status rig_check_same_bits(const rig *actual, const rig *expected);

/* The largest relative error of one rounding, doubled. */
double rig_spacing(sw_dtype dtype);

#endif
