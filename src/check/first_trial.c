#include "check/first_trial.h"

#include "check/gpu_cases.h"
#include "comm/comm.h"
#include "device/first_trial.h"
#include "nn/backend.h"

/* The harness goes through all types, and this case does nothing in the others. */
typedef struct typed_case {
    sw_kernel_case base;
    const sw_kernel_case *original;
    sw_dtype dtype;
} typed_case;

static void launch_in_one_type(sw_rig *test, const sw_kernel_case *which, unsigned options)
{
    const typed_case *self = (const typed_case *)which;
    if (test->dtype == self->dtype) self->original->launch(test, self->original, options);
}

static sw_status try_cases(const sw_subject *subject, sw_dtype dtype)
{
    for (int i = 0; i < sw_gpu_case_count(); i++) {
        sw_kernel_case original = sw_gpu_case(i);
        typed_case typed = {original, &original, dtype};
        typed.base.launch = launch_in_one_type;
        SW_TRY(sw_harness_spot_check(&typed.base, subject));
    }
    return SW_OK;
}

static sw_status try_kernels(const sw_device *device, sw_dtype dtype)
{
    sw_subject subject = {"cuda", .twin_count = 1};
    sw_status status = sw_backend_create(device, 1, &subject.twins[0]);
    if (status == SW_OK && (status = try_cases(&subject, dtype)) != SW_OK)
        status = sw_device_fail_trial(device, status);
    sw_backend_destroy(&subject.twins[0]);
    return status;
}

sw_status sw_try_before_run(sw_comm *comm, sw_dtype dtype)
{
    const sw_device *device = sw_comm_device(comm);
    if (device->is_host) return SW_OK;
    return sw_comm_agree(comm, sw_device_needs_trial(device) ? try_kernels(device, dtype) : SW_OK);
}
