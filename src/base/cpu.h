/* What the processor offers, found at run time. */
#ifndef SW_BASE_CPU_H
#define SW_BASE_CPU_H

typedef enum sw_isa {
    SW_ISA_BASELINE,   /* SSE2, or NEON on Arm */
    SW_ISA_AVX2,       /* with FMA and F16C */
    SW_ISA_AVX512,     /* F, BW, DQ and VL */
    SW_ISA_AVX512_BF16 /* with the bf16 dot product */
} sw_isa;

/* The best level here, capped by SHARDWRIGHT_MAX_ISA if that names one. */
sw_isa sw_cpu_isa(void);

/* "baseline", "avx2", "avx512" or "avx512_bf16". */
const char *sw_isa_name(sw_isa isa);

/* Cores that this process may use, given its affinity and its cgroup's quota. */
int sw_cpu_usable_cores(void);

#endif
