/* The tuned CPU backend: the reference table, overridden by threaded and vectorised kernels. */
#ifndef SW_NN_CPU_BACKEND_H
#define SW_NN_CPU_BACKEND_H

#include "base/cpu.h"
#include "nn/cpu/loops.h"

typedef enum sw_onednn_use {
    SW_ONEDNN_NEVER,
    SW_ONEDNN_FOR_BF16,
    SW_ONEDNN_ALWAYS
} sw_onednn_use;

/* Which code runs. Results may differ in their last bits from one choice to another. */
typedef struct sw_cpu_options {
    const sw_loops *loops;
    sw_onednn_use onednn; /* for the matmul kernel, in place of the loops' own product */
    bool onednn_has_bf16; /* else it gets bf16 widened to fp32, as it always does fp16 */
} sw_cpu_options;

/* The fastest choice for `isa`, which is at most sw_cpu_isa(). SHARDWRIGHT_PRODUCTS, if it is
 * "builtin" or "onednn", overrides the use of oneDNN; any other value fails. */
sw_status sw_cpu_choose(sw_isa isa, sw_cpu_options *options);

/* Release `*out` with sw_backend_destroy(); it is zeroed on failure. Where it uses oneDNN, it holds
 * each thread that calls its kernels to one OpenMP thread. */
sw_status sw_backend_create_cpu(const sw_cpu_options *options, int thread_count, sw_backend *out);

/* The scratch memory of such a backend, at most. */
int64_t sw_backend_cpu_scratch_bytes(int thread_count);

#endif
