#include "device/first_trial.h"

#include <stdlib.h>
#include <string.h>

#include "base/error.h"
#include "device/harness.h"

bool sw_device_needs_trial(const sw_device *device)
{
    const char *setting = getenv("SHARDWRIGHT_TEST_TRIAL");
    return !device->is_host && !(setting && strcmp(setting, "0") == 0);
}

sw_status sw_device_try_once(const sw_device *device)
{
    static _Atomic uint64_t passed; /* a bit for each GPU */
    if (!sw_device_needs_trial(device)) return SW_OK;
    uint64_t bit = device->index < 64 ? (uint64_t)1 << device->index : 0;
    if (passed & bit) return SW_OK;
    sw_status status = sw_device_check_kernels(device);
    if (status != SW_OK) return sw_device_fail_trial(device, status);
    passed |= bit;
    return SW_OK;
}

sw_status sw_device_fail_trial(const sw_device *device, sw_status status)
{
    if (status == SW_ERR_MEMORY || status == SW_ERR_UNSUPPORTED) return status; /* no kernel ran */
    char cause[SW_ERROR_CAPACITY];
    memcpy(cause, sw_last_error(), strlen(sw_last_error()) + 1);
    return SW_FAIL(SW_ERR_SYSTEM,
                   "a kernel failed its trial on GPU %d: %.700s. Use the CPU, and send us what "
                   "`shardwright check --device cuda` prints",
                   device->index, cause);
}
