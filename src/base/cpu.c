#include "base/cpu.h"

#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <strings.h>

#if defined(__x86_64__)
#include <cpuid.h>
#include <sys/syscall.h>
#include <unistd.h>
#elif defined(__aarch64__)
#include <sys/auxv.h>
#endif

#include "base/numbers.h"

#ifdef __x86_64__
/* Of arch_prctl(), since Linux 5.16. */
enum {
    GET_SUPPORTED_STATES = 0x1021,
    REQUEST_STATE = 0x1023,
    TILE_DATA_STATE = 18
};

static bool has_tiles(void)
{
    const unsigned amx_bf16 = 1U << 22;
    unsigned features, unused[3];
    uint64_t states = 0;
    return syscall(SYS_arch_prctl, GET_SUPPORTED_STATES, &states) == 0 &&
           (states >> TILE_DATA_STATE & 1) &&
           __get_cpuid_count(7, 0, &unused[0], &unused[1], &unused[2], &features) &&
           (features & amx_bf16);
}
#endif

bool sw_cpu_allow_tiles(void)
{
#ifdef __x86_64__
    return syscall(SYS_arch_prctl, REQUEST_STATE, TILE_DATA_STATE) == 0;
#else
    return false;
#endif
}

static sw_isa hardware_isa(void)
{
#ifdef __x86_64__
    if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma")) return SW_ISA_BASELINE;
    if (!__builtin_cpu_supports("avx512f") || !__builtin_cpu_supports("avx512bw") ||
        !__builtin_cpu_supports("avx512dq") || !__builtin_cpu_supports("avx512vl"))
        return SW_ISA_AVX2;
    if (!__builtin_cpu_supports("avx512bf16")) return SW_ISA_AVX512;
    return has_tiles() ? SW_ISA_AMX : SW_ISA_AVX512_BF16;
#else
    return SW_ISA_BASELINE;
#endif
}

const char *sw_isa_name(sw_isa isa)
{
    static const char *const names[] = {"baseline", "avx2", "avx512", "avx512_bf16", "amx"};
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

bool sw_cpu_has_byte_dots(sw_isa isa)
{
    const char *cap = getenv("SHARDWRIGHT_MAX_ISA");
    if (isa < SW_ISA_AVX512 && cap && strcasecmp(cap, sw_isa_name(isa)) == 0) return false;
#if defined(__x86_64__)
    if (isa >= SW_ISA_AVX512) return __builtin_cpu_supports("avx512vnni");
    const unsigned avx_vnni = 1U << 4; /* which older compilers have no name for */
    unsigned features, unused[3];
    return isa == SW_ISA_AVX2 &&
           __get_cpuid_count(7, 1, &features, &unused[0], &unused[1], &unused[2]) &&
           (features & avx_vnni);
#elif defined(__aarch64__)
    return getauxval(AT_HWCAP) & HWCAP_ASIMDDP;
#else
    return false;
#endif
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
