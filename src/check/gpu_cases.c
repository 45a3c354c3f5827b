#include "check/gpu_cases.h"

#include <string.h>

#include "base/numbers.h"

static const struct {
    const char *like; /* the harness's case that calls the kernel */
    sw_kernel_case sizes;
} resized[] = {
    {"matmul, whole patches",
     {"matmul, a layer's", .rows = 256, .cols = 256, .depth = 256, .always = BIAS | TRANSPOSE_B}},
    {"matmul, whole patches",
     {"matmul, an input's gradient", .rows = 256, .cols = 256, .depth = 256}},
    {"matmul, whole patches",
     {"matmul, a weight's gradient", .rows = 128, .cols = 128, .depth = 1024,
      .always = TRANSPOSE_A | FP32_OUT | ACCUMULATE}},
    {"matmul, whole patches",
     {"matmul, a ragged vocabulary", .rows = 16, .cols = 1027, .depth = 64, .always = TRANSPOSE_B}},
    /* In the forms that models use, and aligned, so that cuBLASLt's epilogues are what runs. */
    {"matmul with GELU",
     {"matmul with GELU, a layer's", .rows = 128, .cols = 128, .depth = 128, .always = BIAS,
      .rounds_twice = true}},
    {"matmul with GELU",
     {"matmul with GELU's gradient", .rows = 128, .cols = 128, .depth = 128,
      .always = BACKWARD | TRANSPOSE_B, .rounds_twice = true}},
    {"matmul with a bias's gradient",
     {"matmul with a bias's gradient, a layer's", .rows = 64, .cols = 64, .depth = 1024,
      .varied = TRANSPOSE_B}},
    {"attention, usual heads",
     {"attention, heads of 64", .rows = 140, .cols = 64, .always = CAUSAL | DROPOUT,
      .rounds_twice = true}},
    {"attention, usual heads",
     {"attention, heads of 128", .rows = 70, .cols = 128, .always = CAUSAL | GROUPED,
      .rounds_twice = true}},
    {"attention, usual heads",
     {"attention, a window", .rows = 200, .cols = 16, .always = DROPOUT, .window = 33,
      .rounds_twice = true}},
};

int sw_gpu_case_count(void)
{
    return sw_kernel_case_count + (int)SW_COUNT_OF(resized);
}

sw_kernel_case sw_gpu_case(int index)
{
    if (index < sw_kernel_case_count) return sw_kernel_cases[index];
    index -= sw_kernel_case_count;
    sw_kernel_case result = resized[index].sizes;
    for (int i = 0; i < sw_kernel_case_count; i++)
        if (strcmp(sw_kernel_cases[i].name, resized[index].like) == 0)
            result.launch = sw_kernel_cases[i].launch;
    return result;
}
