/* The tuned CPU backend: the reference table, overridden by threaded and vectorised kernels. */
#ifndef SW_NN_CPU_BACKEND_H
#define SW_NN_CPU_BACKEND_H

#include "base/cpu.h"
#include "nn/cpu/int8/loops.h"
#include "nn/cpu/loops.h"

/* Which code runs. sw_cpu_arithmetic() tells which choices give the same bits. */
typedef struct sw_cpu_options {
    const sw_loops *loops;
    bool uses_onednn;      /* for the matmul kernel, in place of the loops' own product */
    bool onednn_has_bf16;  /* else it gets bf16 widened to fp32, as it always does fp16 */
    sw_int8_product *int8; /* NULL for the reference */
} sw_cpu_options;

/* `with_dots` needs sw_cpu_has_byte_dots(isa). */
sw_int8_product *sw_cpu_int8_product(sw_isa isa, bool with_dots);

/* The fastest choice for `isa`, which is at most sw_cpu_isa(). SHARDWRIGHT_PRODUCTS=onednn
 * asks for oneDNN, and any value but that or "builtin" fails. */
sw_status sw_cpu_choose(sw_isa isa, sw_cpu_options *options);

/* See sw_backend_arithmetic(). */
const char *sw_cpu_arithmetic(const sw_cpu_options *options, bool has_bf16_products);

/* Release `*out` with sw_backend_destroy(); it is zeroed on failure. Where it uses oneDNN, it holds
 * each thread that calls its kernels to one OpenMP thread. */
sw_status sw_backend_create_cpu(const sw_cpu_options *options, int thread_count, sw_backend *out);

/* The scratch memory of such a backend, at most. */
int64_t sw_backend_cpu_scratch_bytes(int thread_count);

#endif
