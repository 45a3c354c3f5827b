/* How a test reaches a communicator's memory, on any device. On a GPU, all but probe_read() only
 * join the compute stream, as a caller's kernels would, so that they hide no missing event. */
#ifndef SW_TESTS_SUPPORT_PROBE_H
#define SW_TESTS_SUPPORT_PROBE_H

#include <shardwright/comm.h>

/* A copy, to be freed with free(). */
void *probe_read(sw_comm *comm, const void *memory, size_t size_bytes);
void probe_write(sw_comm *comm, void *memory, const void *bytes, size_t size_bytes);
void probe_add(sw_comm *comm, float *sum, const float *term, int64_t count);
/* On a GPU the test may fail only at probe_settle(). `param` is for the message. */
void probe_expect(sw_comm *comm, const void *memory, const void *wanted, size_t size_bytes,
                  int param);

void probe_settle(void);
/* Frees what the probe holds. */
void probe_close(void);

#endif
