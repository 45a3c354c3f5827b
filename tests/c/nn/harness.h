/* Holds the kernels of any backend against the reference. A new kernel is a new row in cases.c. */
#ifndef SW_TESTS_NN_HARNESS_H
#define SW_TESTS_NN_HARNESS_H

#include "nn/rig.h"
#include "nn/subjects.h"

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
    LARGE_VALUES = 1 << 16
};

typedef struct kernel_case kernel_case;

struct kernel_case {
    const char *name;
    void (*launch)(rig *test, const kernel_case *sizes, unsigned options);
    int64_t rows, cols, depth;
    unsigned varied; /* every combination of these options runs, in each of the three types */
    unsigned always;
    bool rounds_twice; /* it may round to the 16-bit type on the way too */
};

extern const kernel_case kernel_cases[];
extern const int kernel_case_count;

sw_status harness_check(const kernel_case *which, const subjects *all);

#endif
