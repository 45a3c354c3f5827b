/* The kernels that a run would choose, against their references. */
#include <stdio.h>
#include <string.h>

#include "check/gpu_cases.h"
#include "check/trials.h"
#include "comm/comm.h"
#include "device/harness.h"
#include "nn/backend.h"
#include "nn/harness/harness.h"

sw_status sw_try_engine_kernels(sw_trial *trial)
{
    const sw_device *device = sw_comm_device(trial->roster->comm);
    snprintf(trial->details, sizeof trial->details, "%s, bit for bit", device->name);
    return sw_roll_agree(trial->roster, sw_device_check_kernels(device));
}

/* Ranks that share a processor share the cases. */
static sw_status try_on_cpu(const sw_roll *roster, const sw_subject *chosen)
{
    int sharer_count = sw_roll_host(roster, roster->rank)->rank_count;
    for (int i = roster->place % sharer_count; i < sw_kernel_case_count; i += sharer_count)
        SW_TRY(sw_harness_spot_check(&sw_kernel_cases[i], chosen));
    return SW_OK;
}

/* With every option, and past a failure, so that one report names all that are wrong. */
static sw_status try_on_gpu(const sw_device *device, const sw_subject *chosen)
{
    char first[400] = "", others[400] = "";
    sw_status verdict = SW_OK;
    for (int i = 0; i < sw_gpu_case_count() && device->status(device) == SW_OK; i++) {
        sw_kernel_case which = sw_gpu_case(i);
        sw_status status = sw_harness_check(&which, chosen, 1);
        size_t length = strlen(others);
        if (status == SW_OK) continue;
        if (verdict == SW_OK)
            snprintf(first, sizeof first, "%s", sw_last_error());
        else
            snprintf(others + length, sizeof others - length, "%s%s",
                     length ? "; " : ". Also: ", which.name);
        verdict = status;
    }
    return verdict == SW_OK ? device->status(device) : SW_FAIL(verdict, "%s%s", first, others);
}

sw_status sw_try_model_kernels(sw_trial *trial)
{
    sw_comm *comm = trial->roster->comm;
    const sw_device *device = sw_comm_device(comm);
    sw_subject chosen = {.twin_count = 1};
    snprintf(chosen.name, sizeof chosen.name, "%s",
             device->is_host ? sw_isa_name(sw_cpu_isa()) : "cuda");
    sw_status status = sw_backend_create(device, sw_comm_thread_count(comm), &chosen.twins[0]);
    if (status == SW_OK)
        status = device->is_host ? try_on_cpu(trial->roster, &chosen) : try_on_gpu(device, &chosen);
    sw_backend_destroy(&chosen.twins[0]);
    snprintf(trial->details, sizeof trial->details, "%s, %d cases in fp32, %s", chosen.name,
             device->is_host ? sw_kernel_case_count : sw_gpu_case_count(),
             device->is_host ? "bf16, fp16 and int8" : "bf16 and fp16");
    return sw_roll_agree(trial->roster, status);
}
