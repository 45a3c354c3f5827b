/* What the parts of the runtime's double share. All of it is under one lock. */
#ifndef SW_DOUBLES_RUNTIME_STATE_H
#define SW_DOUBLES_RUNTIME_STATE_H

#include "doubles/runtime.h"

/* Read at the first call, as CUDA does, since other threads may change the environment later. */
typedef struct sw_double_settings {
    const char *devices, *seed, *rank, *memory_mib, *slow, *drop, *unguarded, *damage, *driver,
        *idle_rank;
} sw_double_settings;
const sw_double_settings *sw_double_environment(void);

extern sw_double_counts sw_double_totals;

/* A call begins with one and ends with the other, which lets streams move on and gives the result.
 */
void sw_double_enter(void);
cudaError_t sw_double_leave(cudaError_t result);

cudaError_t sw_double_push(cudaStream_t stream, bool (*attempt)(void *), void *context);
void sw_double_drain(cudaStream_t stream);
void sw_double_drain_all(void);
/* Without letting another thread in meanwhile. */
void sw_double_drain_all_locked(void);

/* This thread's GPU. Fails if it has chosen none. */
int sw_double_current_device(void);
bool sw_double_sees(int physical_device);
/* Opens device memory for work, or closes it to the host again. */
void sw_double_open_memory(bool is_open);

#endif
