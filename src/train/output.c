#include "train/output.h"

#include <sys/stat.h>

#include "base/numbers.h"

sw_status sw_output_check(const sw_settings *settings)
{
    static const char *const entries[] = {SW_OUTPUT_MODEL, SW_OUTPUT_EMA, SW_OUTPUT_METRICS,
                                          SW_OUTPUT_REPORT};
    const char *out = settings->out;
    if (sw_path_exists(out) && !sw_path_is_dir(out))
        return SW_FAIL(SW_ERR_INPUT, "--out %s is not a folder", out);

    for (size_t i = 0; i < SW_COUNT_OF(entries) && !settings->overwrite; i++) {
        sw_path path;
        struct stat info;
        SW_TRY(sw_path_format(&path, "%s/%s", out, entries[i]));
        /* A run that never finished a step leaves an empty file, which is no loss. */
        if (lstat(path.text, &info) == 0 && !(S_ISREG(info.st_mode) && info.st_size == 0))
            return SW_FAIL(SW_ERR_INPUT,
                           "--out %s holds an earlier run (%s); choose another folder, or pass "
                           "--overwrite",
                           out, entries[i]);
    }
    return SW_OK;
}

sw_status sw_output_claim(const sw_settings *settings, sw_file **metrics)
{
    sw_path path;
    bool locked = false;
    SW_TRY(sw_path_format(&path, "%s/" SW_OUTPUT_METRICS, settings->out));
    if (sw_dir_create(settings->out) != SW_OK || sw_file_open_writable(path.text, metrics) != SW_OK)
        return SW_FAIL_WITHIN(SW_ERR_INPUT, "--out");
    SW_TRY(sw_file_try_lock(*metrics, &locked));
    if (!locked) return SW_FAIL(SW_ERR_INPUT, "--out %s is in use by another run", settings->out);
    SW_TRY(sw_output_check(settings)); /* another run may have come and gone during set-up */
    return sw_file_truncate(*metrics, 0);
}
