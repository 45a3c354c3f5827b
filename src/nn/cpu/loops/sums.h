/* Sums and maxima along a row, with the same bits at every width of vector.
 *
 * Column c goes to partial sum c % 16, and the 16 are then added by halving. Narrower vectors hold
 * them in several parts, which also keeps more additions in flight. */
#ifndef SW_NN_CPU_LOOPS_SUMS_H
#define SW_NN_CPU_LOOPS_SUMS_H

#include "nn/cpu/loops/vector.h"

enum {
    SUM_LANES = 16,
    SUM_PARTS = SUM_LANES / LANES
};

typedef struct row_sum {
    vec parts[SUM_PARTS];
} row_sum;

/* Runs a statement for each vector of a row of `count` columns, in order, with its first column in
 * `col` and its part of a row_sum in `part`. The tail is apart, and the compiler is told so: a call
 * of load_part() in the main loop would keep all sums and constants out of the registers. */
#define FOR_EACH_PART(part, col, count, ...)                                                       \
    do {                                                                                           \
        int64_t start_ = 0;                                                                        \
        for (; start_ + SUM_LANES <= (count); start_ += SUM_LANES) {                               \
            UNROLLED_FOR (int part = 0; part < SUM_PARTS; part++) {                                \
                int64_t col = start_ + (part)*LANES;                                               \
                if ((col) + LANES > (count) || (count) - (col) < LANES) __builtin_unreachable();   \
                __VA_ARGS__;                                                                       \
            }                                                                                      \
        }                                                                                          \
        UNROLLED_FOR (int part = 0; part < SUM_PARTS; part++) {                                    \
            int64_t col = start_ + (part)*LANES;                                                   \
            if ((col) < (count)) {                                                                 \
                __VA_ARGS__;                                                                       \
            }                                                                                      \
        }                                                                                          \
    } while (0)

/* The same where nothing is summed. */
#define FOR_EACH_VECTOR(col, count, ...)                                                           \
    do {                                                                                           \
        int64_t col = 0;                                                                           \
        for (; (col) + LANES <= (count); (col) += LANES) {                                         \
            __VA_ARGS__;                                                                           \
        }                                                                                          \
        if ((col) < (count)) {                                                                     \
            __VA_ARGS__;                                                                           \
        }                                                                                          \
    } while (0)

/* The lanes past a row's end add zeros, of which a wider vector has more. That can change only the
 * sign of a zero, which adding 0 takes away. */
INLINE float total_of(row_sum sum)
{
    typedef float quarter __attribute__((vector_size(16)));
    quarter quarters[4];
    UNROLLED_FOR (int i = 0; i < 4; i++) {
        vec part = sum.parts[4 * i / LANES];
        int at = 4 * i % LANES;
        quarters[i] = (quarter){part[at], part[at + 1], part[at + 2], part[at + 3]};
    }
    quarter x = (quarters[0] + quarters[2]) + (quarters[1] + quarters[3]);
    return (x[0] + x[2]) + (x[1] + x[3]) + 0.0F;
}

/* A maximum that passes over NaN, and is never -0, doesn't depend on the order. */
typedef struct row_maximum {
    vec parts[SUM_PARTS];
} row_maximum;

INLINE row_maximum maximum_from(float lowest)
{
    row_maximum maximum;
    UNROLLED_FOR (int part = 0; part < SUM_PARTS; part++) maximum.parts[part] = splat(lowest);
    return maximum;
}

INLINE void raise_to(row_maximum *maximum, int part, vec x)
{
    maximum->parts[part] = larger(x, maximum->parts[part]);
}

INLINE float maximum_of(row_maximum maximum)
{
    UNROLLED_FOR (int part = 1; part < SUM_PARTS; part++)
        raise_to(&maximum, 0, maximum.parts[part]);
    return largest_of(maximum.parts[0]) + 0.0F;
}

#endif
