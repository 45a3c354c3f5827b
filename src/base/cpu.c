#include "base/cpu.h"

#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <strings.h>

#include "base/numbers.h"

static sw_isa hardware_isa(void)
{
#ifdef __x86_64__
    if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma")) return SW_ISA_BASELINE;
    if (!__builtin_cpu_supports("avx512f") || !__builtin_cpu_supports("avx512bw") ||
        !__builtin_cpu_supports("avx512dq") || !__builtin_cpu_supports("avx512vl"))
        return SW_ISA_AVX2;
    return __builtin_cpu_supports("avx512bf16") ? SW_ISA_AVX512_BF16 : SW_ISA_AVX512;
#else
    return SW_ISA_BASELINE;
#endif
}

const char *sw_isa_name(sw_isa isa)
{
    static const char *const names[] = {"baseline", "avx2", "avx512", "avx512_bf16"};
    return names[isa];
}

sw_isa sw_cpu_isa(void)
{
    sw_isa best = hardware_isa();
    const char *cap = getenv("SHARDWRIGHT_MAX_ISA");
    for (sw_isa isa = SW_ISA_BASELINE; cap && isa < best; isa++)
        if (strcasecmp(cap, sw_isa_name(isa)) == 0) return isa;
    return best;
}

/* 0 where there is no quota. */
static int64_t quota_cores(void)
{
    char line[64] = "";
    FILE *file = fopen("/sys/fs/cgroup/cpu.max", "re");
    if (!file) return 0;
    if (!fgets(line, sizeof line, file)) line[0] = '\0';
    fclose(file);
    char *rest;
    int64_t quota = strtoll(line, &rest, 10);
    int64_t period = strtoll(rest, NULL, 10);
    return quota > 0 && period > 0 ? sw_ceil_div(quota, period) : 0;
}

int sw_cpu_usable_cores(void)
{
    cpu_set_t allowed;
    int cores = sched_getaffinity(0, sizeof allowed, &allowed) == 0 ? CPU_COUNT(&allowed) : 1;
    int64_t quota = quota_cores();
    return quota > 0 ? (int)sw_min(quota, cores) : cores;
}
