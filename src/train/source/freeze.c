#include "train/source/freeze.h"

#include <fnmatch.h>
#include <stdio.h>
#include <string.h>

#include "base/error.h"

static bool matches(const char *pattern, const char *name)
{
    char module[SW_NAME_CAPACITY];
    snprintf(module, sizeof module, "%s", name);
    for (char *end = module + strlen(module); end; end = strrchr(module, '.')) {
        *end = '\0';
        if (fnmatch(pattern, module, 0) == 0) return true;
    }
    return false;
}

static sw_status freeze(sw_arch *arch, const char *pattern)
{
    const sw_layout *layout = sw_arch_layout(arch);
    int param_count = sw_layout_param_count(layout);
    bool has_matched = false;
    for (int param = 0; param < param_count; param++) {
        if (!matches(pattern, sw_layout_param(layout, param)->name)) continue;
        SW_TRY(sw_arch_set_frozen(arch, param, true));
        has_matched = true;
    }
    if (has_matched) return SW_OK;
    return SW_FAIL(SW_ERR_ARGUMENT, "--freeze '%s' matches no parameter; names look like %s and %s",
                   pattern, sw_layout_param(layout, 0)->name,
                   sw_layout_param(layout, param_count / 2)->name);
}

sw_status sw_freeze_matching(sw_arch *arch, const sw_paths *patterns)
{
    for (size_t i = 0; i < patterns->count; i++) SW_TRY(freeze(arch, patterns->items[i]));
    const sw_layout *layout = sw_arch_layout(arch);
    for (int param = 0; param < sw_layout_param_count(layout); param++)
        if (!sw_layout_param(layout, param)->frozen) return SW_OK;
    return SW_FAIL(SW_ERR_ARGUMENT, "--freeze leaves no parameter to train");
}
