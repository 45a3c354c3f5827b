/* Holds the kernels of any backend against the reference. A new kernel is a new row in cases.c. */
#ifndef SW_NN_HARNESS_HARNESS_H
#define SW_NN_HARNESS_HARNESS_H

#include "nn/harness/rig.h"

/* What a case may vary. A failure's message lists those that were on. */
enum {
    PADDED = 1 << 0,   /* rows are an odd distance apart */
    POISONED = 1 << 1, /* an input has a NaN, which must come through */
    ACCUMULATE = 1 << 2,
    BIAS = 1 << 3,
    TRANSPOSE_A = 1 << 4,
    TRANSPOSE_B = 1 << 5,
    FP32_OUT = 1 << 6,
    DROPOUT = 1 << 7,
    RESIDUAL = 1 << 8,
    RMS = 1 << 9,
    BACKWARD = 1 << 10,
    GATED = 1 << 11,
    IN_PLACE = 1 << 12,
    CAUSAL = 1 << 13,
    GROUPED = 1 << 14,
    NO_IDS = 1 << 15,
    LARGE_VALUES = 1 << 16,
    VECTORS = 1 << 17, /* with the gradients of a norm's weight and bias */
    NARROW = 1 << 18,  /* logits are of the type that the case computes in */
    SCALED = 1 << 19,
    PARTIAL = 1 << 20, /* heads are wider than what is turned */
    OFFSET = 1 << 21   /* of a norm's weight */
};

typedef struct sw_kernel_case sw_kernel_case;

struct sw_kernel_case {
    const char *name;
    void (*launch)(sw_rig *test, const sw_kernel_case *sizes, unsigned options);
    int64_t rows, cols, depth;
    unsigned varied; /* every combination of these options runs, in each of the three types */
    unsigned always;
    int64_t window;    /* of attention */
    bool rounds_twice; /* it may round to the 16-bit type on the way too */
    bool is_int8;      /* it must give the reference's bits, on a backend that has the kernel */
};

extern const sw_kernel_case sw_kernel_cases[];
extern const int sw_kernel_case_count;

#define SW_MAX_TWINS 3

/* The first twin is held against the reference, and the others must give its bits. */
typedef struct sw_subject {
    char name[32];
    int twin_count;
    sw_backend twins[SW_MAX_TWINS];
} sw_subject;

/* Fails with SW_ERR_MISMATCH, naming the case, its options and the first wrong value. */
sw_status sw_harness_check(const sw_kernel_case *which, const sw_subject *subjects, int count);
/* The same in a fraction of the time: with none of the varied options, and with all but POISONED.
 */
sw_status sw_harness_spot_check(const sw_kernel_case *which, const sw_subject *subject);

#endif
