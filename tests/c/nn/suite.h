/* The harness and the gradient checks as cmocka groups. Each gives the number of failures. */
#ifndef SW_TESTS_NN_SUITE_H
#define SW_TESTS_NN_SUITE_H

#include "nn/subjects.h"

int run_kernel_tests(const subjects *all);
int run_gradient_tests(const subjects *all);

#endif
