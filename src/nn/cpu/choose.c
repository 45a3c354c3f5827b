/* Picks the code that suits the processor. */
#include <stdlib.h>
#include <strings.h>

#include "nn/cpu/backend.h"
#include "nn/cpu/onednn.h"

static const sw_loops *loops_for(sw_isa isa)
{
#ifdef __x86_64__
    if (isa == SW_ISA_AVX512_BF16) return &sw_loops_avx512_bf16;
    if (isa == SW_ISA_AVX512) return &sw_loops_avx512;
    if (isa == SW_ISA_AVX2) return &sw_loops_avx2;
#endif
    (void)isa;
    return &sw_loops_baseline;
}

sw_status sw_cpu_choose(sw_isa isa, sw_cpu_options *options)
{
    /* Below this level oneDNN emulates bf16, far more slowly than it multiplies fp32. */
    bool has_bf16 = isa >= SW_ISA_AVX512_BF16 && sw_onednn_level() >= SW_ONEDNN_BF16;
    bool has_tiles = has_bf16 && sw_onednn_level() >= SW_ONEDNN_AMX;
    *options = (sw_cpu_options){.loops = loops_for(isa),
                                .onednn = has_tiles ? SW_ONEDNN_FOR_BF16 : SW_ONEDNN_NEVER,
                                .onednn_has_bf16 = has_bf16};
    const char *wish = getenv("SHARDWRIGHT_PRODUCTS");
    if (!wish || !wish[0]) return SW_OK;
    if (strcasecmp(wish, "onednn") == 0)
        options->onednn = SW_ONEDNN_ALWAYS;
    else if (strcasecmp(wish, "builtin") == 0)
        options->onednn = SW_ONEDNN_NEVER;
    else
        return SW_FAIL(SW_ERR_ARGUMENT,
                       "SHARDWRIGHT_PRODUCTS is \"%s\", and must be builtin or onednn", wish);
    return SW_OK;
}
