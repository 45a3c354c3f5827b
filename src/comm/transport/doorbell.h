/* A counter to sleep on, which works across processes when it lies in shared memory. Read it, look
 * for work, then sleep with the value that was read: a ring in between is not lost. */
#ifndef SW_COMM_DOORBELL_H
#define SW_COMM_DOORBELL_H

#include <linux/futex.h>
#include <stdatomic.h>
#include <stdint.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/clock.h"

typedef struct sw_doorbell {
    _Atomic uint32_t rings;
    _Atomic uint32_t sleepers;
    char rest_of_cache_line[56];
} sw_doorbell;

static inline void sw_doorbell_ring(sw_doorbell *bell)
{
    bell->rings++;
    if (bell->sleepers) syscall(SYS_futex, &bell->rings, FUTEX_WAKE, INT32_MAX, NULL, NULL, 0);
}

static inline void sw_doorbell_sleep(sw_doorbell *bell, uint32_t seen_rings, double seconds)
{
    struct timespec limit = sw_timespec(seconds);
    bell->sleepers++;
    syscall(SYS_futex, &bell->rings, FUTEX_WAIT, seen_rings, &limit, NULL, 0);
    bell->sleepers--;
}

#endif
