/* The kernels that a run would choose, against their references. */
#include <stdio.h>

#include "check/trials.h"
#include "comm/comm.h"
#include "device/harness.h"
#include "nn/backend.h"
#include "nn/harness/harness.h"

sw_status sw_try_engine_kernels(sw_trial *trial)
{
    const sw_device *device = sw_comm_device(trial->roster->comm);
    snprintf(trial->details, sizeof trial->details, "%s, bit for bit", device->name);
    return sw_roster_agree(trial->roster, sw_device_check_kernels(device));
}

sw_status sw_try_model_kernels(sw_trial *trial)
{
    sw_comm *comm = trial->roster->comm;
    const sw_device *device = sw_comm_device(comm);
    sw_subject chosen = {.twin_count = 1};
    snprintf(chosen.name, sizeof chosen.name, "%s",
             device->is_host ? sw_isa_name(sw_cpu_isa()) : "cuda");
    sw_status status = sw_backend_create(device, sw_comm_thread_count(comm), &chosen.twins[0]);
    /* Ranks that share a processor share the cases. */
    int sharer_count =
        device->is_host ? sw_roster_host(trial->roster, trial->roster->rank)->rank_count : 1;
    for (int i = trial->roster->place % sharer_count; status == SW_OK && i < sw_kernel_case_count;
         i += sharer_count)
        status = sw_harness_spot_check(&sw_kernel_cases[i], &chosen);
    sw_backend_destroy(&chosen.twins[0]);
    snprintf(trial->details, sizeof trial->details, "%s, %d cases in fp32, bf16 and fp16",
             chosen.name, sw_kernel_case_count);
    return sw_roster_agree(trial->roster, status);
}
