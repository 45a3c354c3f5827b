/* Each trial is collective, and fails on all ranks or on none. One that passes leaves a few words
 * in `details`. */
#ifndef SW_CHECK_TRIALS_H
#define SW_CHECK_TRIALS_H

#include "base/error.h"
#include "check/roll.h"

typedef struct sw_trial {
    const sw_roll *roster;
    const char *out;
    char details[SW_ERROR_CAPACITY];
} sw_trial;

sw_status sw_try_gpus(sw_trial *trial);
sw_status sw_try_versions(sw_trial *trial);
sw_status sw_try_engine_kernels(sw_trial *trial);
sw_status sw_try_model_kernels(sw_trial *trial);
sw_status sw_try_direct_reads(sw_trial *trial);
sw_status sw_try_all_gather(sw_trial *trial);
sw_status sw_try_reduction(sw_trial *trial);
sw_status sw_try_gpu_speeds(sw_trial *trial);
sw_status sw_try_links_within_hosts(sw_trial *trial);
sw_status sw_try_links_between_hosts(sw_trial *trial);
sw_status sw_try_folder(sw_trial *trial);

#endif
