/* A GPU's kernels are tried before anything depends on them. */
#ifndef SW_DEVICE_FIRST_TRIAL_H
#define SW_DEVICE_FIRST_TRIAL_H

#include "device/device.h"

/* False on the CPU, and in tests that set SHARDWRIGHT_TEST_TRIAL=0. */
bool sw_device_needs_trial(const sw_device *device);

/* sw_device_check_kernels(), unless that GPU has passed it in this process or needs none. */
sw_status sw_device_try_once(const sw_device *device);

/* Says around this thread's message that a kernel failed its trial, and what to do. */
sw_status sw_device_fail_trial(const sw_device *device, sw_status status);

#endif
