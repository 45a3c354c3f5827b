/* The optimizers as PyTorch and apex define them: whole tensors, double precision, no engine. */
#ifndef SW_TESTS_OPTIM_REFERENCE_H
#define SW_TESTS_OPTIM_REFERENCE_H

#include <shardwright/optim.h>

typedef struct reference_tensor {
    int64_t rows, columns;
    double *weights, *gradient, *first, *second, *average;
    int64_t step_count;
} reference_tensor;

reference_tensor reference_create(int64_t rows, int64_t columns, const float *weights);
void reference_free(reference_tensor *self);

/* Uses up `gradient`, which is averaged and clipped already. `step_count` includes this update. */
void reference_update(reference_tensor *self, const sw_group_config *group, double lr);

#endif
