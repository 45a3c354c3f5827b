/* What the processor offers, found at run time. */
#ifndef SW_BASE_CPU_H
#define SW_BASE_CPU_H

#include <stdbool.h>

typedef enum sw_isa {
    SW_ISA_BASELINE,    /* SSE2, or NEON on Arm */
    SW_ISA_AVX2,        /* with FMA and F16C */
    SW_ISA_AVX512,      /* F, BW, DQ and VL */
    SW_ISA_AVX512_BF16, /* with the bf16 dot product */
    SW_ISA_AMX          /* and with tiles of bf16 */
} sw_isa;

/* The best level here, capped by SHARDWRIGHT_MAX_ISA if that names one. */
sw_isa sw_cpu_isa(void);

/* "baseline", "avx2", "avx512", "avx512_bf16" or "amx". */
const char *sw_isa_name(sw_isa isa);

/* Whether an instruction adds up products of bytes on the vectors of `isa`: VNNI, or Arm's dot
 * product. A cap of "avx2" or "baseline" rules it out. */
bool sw_cpu_has_byte_dots(sw_isa isa);

/* Asks Linux to let this process use AMX, after which its signal stacks must be larger. */
bool sw_cpu_allow_tiles(void);

/* Cores that this process may use, given its affinity and its cgroup's quota. */
int sw_cpu_usable_cores(void);

#endif
