#include "nn/harness/harness.h"

#include <stdio.h>
#include <string.h>

#include "base/numbers.h"

/* Of the largest result: what fp32 loses in the longest sums of the cases. */
#define FP32_TOLERANCE 4e-6

static sw_status run(const sw_kernel_case *which, const sw_backend *backend, sw_dtype dtype,
                     unsigned options, sw_rig *test)
{
    *test = (sw_rig){.backend = backend,
                     .dtype = dtype,
                     .padding = options & PADDED ? 3 : 0,
                     .poisoned = options & POISONED};
    which->launch(test, which, options);
    return sw_rig_finish(test);
}

/* An instruction of the tensor cores adds 16 terms to a sum and truncates it, which can lose a last
 * place. Unlike roundings these losses don't cancel, so they grow with the depth. */
static double truncation_loss(const sw_backend *backend, const sw_rig *test)
{
    if (!backend->has_tensor_cores || test->dtype == SW_F32) return 0;
    return (double)sw_ceil_div(test->product_depth, 16) * sw_rig_spacing(SW_F32);
}

/* Some of cuBLASLt's algorithms write the product out, and add the bias in a second kernel. */
static bool may_add_bias_late(const sw_backend *backend, const sw_rig *test, unsigned options)
{
    return backend->has_tensor_cores && test->product_depth > 0 &&
           (options & (BIAS | ACCUMULATE | FP32_OUT)) == BIAS;
}

static sw_status check_subject(const sw_kernel_case *which, const sw_subject *tested,
                               unsigned options, const sw_rig *expected)
{
    if (which->is_int8 && !tested->twins[0].kernels.int8_matmul) return SW_OK;
    sw_dtype dtype = expected->dtype;
    bool rounds_twice =
        which->rounds_twice || may_add_bias_late(&tested->twins[0], expected, options);
    double tolerance = FP32_TOLERANCE + (rounds_twice ? sw_rig_spacing(dtype) : 0) +
                       truncation_loss(&tested->twins[0], expected);
    sw_rig first;
    sw_status status = run(which, &tested->twins[0], dtype, options, &first);
    if (status == SW_OK) status = sw_rig_check_close(&first, expected, tolerance);
    if (status == SW_OK && which->is_int8 && !first.poisoned)
        status = sw_rig_check_same_bits(&first, expected);
    for (int i = 1; status == SW_OK && i < tested->twin_count && !first.poisoned; i++) {
        sw_rig twin;
        status = run(which, &tested->twins[i], dtype, options, &twin);
        if (status == SW_OK) status = sw_rig_check_same_bits(&twin, &first);
        if (status != SW_OK) status = SW_FAIL_WITHIN(status, "twin %d", i);
        sw_rig_release(&twin);
    }
    sw_rig_release(&first);
    return status == SW_OK ? SW_OK : SW_FAIL_WITHIN(status, "%s", tested->name);
}

static sw_status name_variant(sw_status status, const sw_kernel_case *which, sw_dtype dtype,
                              unsigned options)
{
    static const char *const names[] = {
        "padded",   "poisoned", "accumulate", "bias",   "transpose a",  "transpose b",
        "fp32 out", "dropout",  "residual",   "rms",    "backward",     "gated",
        "in place", "causal",   "grouped",    "no ids", "large values", "vectors",
        "narrow",   "scaled",   "partial",    "offset"};
    char list[256] = "";
    for (size_t i = 0; i < SW_COUNT_OF(names); i++)
        if (options >> i & 1)
            snprintf(list + strlen(list), sizeof list - strlen(list), ", %s", names[i]);
    return SW_FAIL_WITHIN(status, "%s (%s%s)", which->name, sw_dtype_name(dtype), list);
}

static sw_status check_variant(const sw_kernel_case *which, const sw_subject *subjects, int count,
                               sw_dtype dtype, unsigned options)
{
    sw_backend reference = sw_backend_reference();
    sw_rig expected;
    sw_status status = run(which, &reference, dtype, options, &expected);
    for (int i = 0; status == SW_OK && i < count; i++)
        status = check_subject(which, &subjects[i], options, &expected);
    sw_rig_release(&expected);
    return status == SW_OK ? SW_OK : name_variant(status, which, dtype, options);
}

sw_status sw_harness_check(const sw_kernel_case *which, const sw_subject *subjects, int count)
{
    for (sw_dtype dtype = SW_F32; dtype <= SW_F16; dtype++) {
        unsigned subset = 0;
        do {
            SW_TRY(check_variant(which, subjects, count, dtype, subset | which->always));
            subset = (subset - which->varied) & which->varied;
        } while (subset != 0);
    }
    return SW_OK;
}

sw_status sw_harness_spot_check(const sw_kernel_case *which, const sw_subject *subject)
{
    unsigned most = which->varied & ~(unsigned)POISONED;
    for (sw_dtype dtype = SW_F32; dtype <= SW_F16; dtype++) {
        SW_TRY(check_variant(which, subject, 1, dtype, which->always));
        if (most) SW_TRY(check_variant(which, subject, 1, dtype, most | which->always));
    }
    return SW_OK;
}
