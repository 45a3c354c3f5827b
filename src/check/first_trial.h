#ifndef SW_CHECK_FIRST_TRIAL_H
#define SW_CHECK_FIRST_TRIAL_H

#include <shardwright/comm.h>

/* On a GPU, holds the kernels that a model in `dtype` runs against their references, and fails on
 * all ranks with the name of one that differs. Does nothing on the CPU. Collective. */
sw_status sw_try_before_run(sw_comm *comm, sw_dtype dtype);

#endif
