/* This host's memory, as the kernel reports it. Both give 0 where it doesn't. */
#ifndef SW_BASE_HOST_MEMORY_H
#define SW_BASE_HOST_MEMORY_H

#include <stdint.h>

/* What `process_count` processes like this one may still take together, within the limits of
 * their control group and of `ulimit -v`. */
int64_t sw_host_available_bytes(int process_count);

/* The proportional set size, in which shared pages count in part. Takes milliseconds a gigabyte. */
int64_t sw_process_memory_bytes(void);

#endif
