/* A double of the CUDA runtime, made to show a missing event.
 *
 * - Work runs only inside later calls, in a random order that the streams and events allow. A
 *   stream is eager for a while, and then does nothing until something depends on it.
 * - Device memory is closed to the host at random moments, until work next needs it, so code that
 *   touches it soon faults. It holds poison when it is new or freed.
 * - Memory from cudaMalloc can be opened by the processes that see its GPU, and must be closed by
 *   them all before it is freed.
 * - Calls that wait for the whole GPU with the driver's lock held block all other threads' calls.
 * - What would be undefined or would block on a GPU ends the process with a message.
 *
 * Its settings are in the environment. S counts streams in order of creation, from the default, 0.
 *   CUDA_VISIBLE_DEVICES        the GPUs; by default "0"
 *   SW_EMULATION_SEED           varies the orders
 *   SW_EMULATION_MEMORY_MIB     limits the memory
 *   SW_EMULATION_SLOW=S:T       on odd ranks, work on that stream lags by T milliseconds
 *   SW_EMULATION_DROP=wait:S    that stream ignores events, so tests must fail
 *   SW_EMULATION_DROP=query:S   its events claim to be done, so tests must fail
 *   SW_EMULATION_DAMAGE         copies from another process's memory flip a bit
 *   SW_EMULATION_IDLE_RANK      that rank's kernels do nothing
 *   SW_EMULATION_DRIVER         the CUDA that the driver is for, such as 12040
 *   SW_EMULATION_UNGUARDED      takes any memory for the device's and does all work at once, so
 *                               that PyTorch's CPU tensors can stand in for a GPU's */
#ifndef SW_DOUBLES_RUNTIME_H
#define SW_DOUBLES_RUNTIME_H

#pragma GCC visibility push(default)
#include <cuda_runtime_api.h>
#pragma GCC visibility pop

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* The double of NCCL is a library of its own. */
#define SW_DOUBLE_API __attribute__((visibility("default")))

/* Adds work that is tried again until it returns true. It can reach device memory. */
SW_DOUBLE_API cudaError_t sw_double_enqueue(cudaStream_t stream, bool (*attempt)(void *),
                                            void *context);
/* Lets a stream go as far as it can, for work that another process is waiting for. */
SW_DOUBLE_API void sw_double_hurry(cudaStream_t stream);
/* Waits for all streams, as many calls of the driver do. */
SW_DOUBLE_API void sw_double_wait_for_device(void);
/* The same with the driver's lock held, as the first launch of a kernel does. */
SW_DOUBLE_API void sw_double_load_kernel(void);
/* The number in CUDA_VISIBLE_DEVICES of this thread's GPU. */
SW_DOUBLE_API int sw_double_physical_device(void);
/* Inside work: fails unless the range is live device memory, or registered as such. */
SW_DOUBLE_API void sw_double_expect_device_memory(const void *memory, size_t size_bytes);
SW_DOUBLE_API __attribute__((noreturn)) void sw_double_fail(const char *problem);

typedef struct sw_double_counts {
    int64_t device_bytes, allocation_count;
    int64_t wait_count; /* calls in which the host would have waited for a stream */
} sw_double_counts;
sw_double_counts sw_double_count(void);

bool sw_double_skips_kernels(void);

/* From now on, calls fail as they do after a kernel has faulted. */
void sw_double_break(void);

#endif
