/* Picks the code that suits the processor. */
#include <stdlib.h>
#include <strings.h>

#include "nn/cpu/backend.h"
#include "nn/cpu/onednn.h"

static const sw_loops *loops_for(sw_isa isa)
{
#ifdef __x86_64__
    if (isa == SW_ISA_AMX && sw_cpu_allow_tiles()) return &sw_loops_amx;
    if (isa >= SW_ISA_AVX512_BF16) return &sw_loops_avx512_bf16;
    if (isa == SW_ISA_AVX512) return &sw_loops_avx512;
    if (isa == SW_ISA_AVX2) return &sw_loops_avx2;
#endif
    (void)isa;
    return &sw_loops_baseline;
}

sw_int8_product *sw_cpu_int8_product(sw_isa isa, bool with_dots)
{
#if defined(__x86_64__)
    if (isa >= SW_ISA_AVX512) return with_dots ? sw_int8_avx512_vnni : sw_int8_avx512;
    if (isa == SW_ISA_AVX2) return with_dots ? sw_int8_avx_vnni : sw_int8_avx2;
#elif defined(__aarch64__)
    if (with_dots) return sw_int8_arm_dot;
#endif
    (void)isa, (void)with_dots;
    return sw_int8_baseline;
}

sw_status sw_cpu_choose(sw_isa isa, sw_cpu_options *options)
{
    *options = (sw_cpu_options){.loops = loops_for(isa),
                                .int8 = sw_cpu_int8_product(isa, sw_cpu_has_byte_dots(isa))};
    const char *wish = getenv("SHARDWRIGHT_PRODUCTS");
    if (!wish || !wish[0] || strcasecmp(wish, "builtin") == 0) return SW_OK;
    if (strcasecmp(wish, "onednn") != 0)
        return SW_FAIL(SW_ERR_ARGUMENT,
                       "SHARDWRIGHT_PRODUCTS is \"%s\", and must be builtin or onednn", wish);
    options->uses_onednn = true;
    /* Below this level oneDNN emulates bf16, far more slowly than it multiplies fp32. */
    options->onednn_has_bf16 = isa >= SW_ISA_AVX512_BF16 && sw_onednn_level() >= SW_ONEDNN_BF16;
    return SW_OK;
}
