/* The tuned CPU backend: the reference table, overridden by threaded and vectorised kernels. */
#ifndef SW_NN_CPU_BACKEND_H
#define SW_NN_CPU_BACKEND_H

#include "base/cpu.h"
#include "nn/kernels.h"

/* `isa` is at most sw_cpu_isa(). Release `*out` with sw_backend_destroy(); it is zeroed on failure.
 * It holds each thread that calls its kernels to one OpenMP thread. */
sw_status sw_backend_create_cpu(sw_isa isa, int thread_count, sw_backend *out);

/* The scratch memory of such a backend, at most. */
int64_t sw_backend_cpu_scratch_bytes(int thread_count);

#endif
