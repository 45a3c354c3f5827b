/* Which choices of code give the same bits. */
#include "nn/cpu/backend.h"
#include "nn/cpu/onednn.h"

/* oneDNN picks its code by the processor, and attention stays with the loops. */
static const char *onednn_name(const sw_cpu_options *options, bool has_bf16_products)
{
    if (has_bf16_products && options->loops->has_tiles) return "onednn_and_amx";
    if (has_bf16_products && options->onednn_has_bf16)
        return sw_onednn_level() == SW_ONEDNN_AMX ? "onednn_amx" : "onednn_bf16";
    if (!options->loops->fuses) return "onednn_unfused";
    return sw_cpu_isa() >= SW_ISA_AVX512 ? "onednn_avx512" : "onednn";
}

const char *sw_cpu_arithmetic(const sw_cpu_options *options, bool has_bf16_products)
{
    if (options->uses_onednn) return onednn_name(options, has_bf16_products);
    if (has_bf16_products && options->loops->has_tiles) return "amx";
    if (has_bf16_products && options->loops->multiplies_bf16) return "native_bf16";
    return options->loops->fuses ? "portable" : "unfused";
}
