/* The figures of one entry of metrics.jsonl that are worth plotting. */
#ifndef SW_TRAIN_REPORTS_SCALARS_H
#define SW_TRAIN_REPORTS_SCALARS_H

#include <stdint.h>

typedef enum sw_scalar {
    SW_SCALAR_LOSS,
    SW_SCALAR_LR,
    SW_SCALAR_GRAD_NORM,
    SW_SCALAR_LOSS_SCALE,
    SW_SCALAR_SPEED,
    SW_SCALAR_MEMORY,
    SW_SCALAR_RANKS, /* only where they change */
    SW_SCALAR_EVAL_LOSS,
    SW_SCALAR_EVAL_PERPLEXITY,
    SW_SCALAR_EVAL_ACCURACY,
    SW_SCALAR_EVAL_F1,
    SW_SCALAR_EVAL_PEARSON,
    SW_SCALAR_EMA_LOSS,
    SW_SCALAR_EMA_ACCURACY,
    SW_SCALAR_COUNT
} sw_scalar;

typedef struct sw_scalars {
    int64_t step;
    double unix_time_s;
    double values[SW_SCALAR_COUNT]; /* NaN for those that the entry lacks */
} sw_scalars;

#endif
