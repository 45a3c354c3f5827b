/* Whether something holds on any rank. */
#ifndef SW_COMM_ANY_H
#define SW_COMM_ANY_H

#include "comm/comm.h"

static inline void sw_any_merge(void *mine, const void *theirs, size_t size_bytes)
{
    (void)size_bytes;
    *(bool *)mine |= *(const bool *)theirs;
}

/* Sets `*holds` if it is set on any rank. Collective. */
static inline sw_status sw_any(sw_comm *comm, sw_call call, bool *holds)
{
    return sw_combine(comm, call, holds, sizeof *holds, sw_any_merge);
}

#endif
