/* The GPUs of a host reach each other's windows (CUDA IPC), so that a reader copies what it needs
 * and the owner does nothing.
 *
 * Note on freeing. Memory may be freed only after all peers have unmapped it, and both calls wait
 * for the whole GPU, which a service thread must never do. So closing a window only notes that. At
 * its caller's next collective a rank unmaps the peers' buffers and tells them, and at one after it
 * has heard from them all, it frees its own. After a failure the memory is left to the process's
 * end, since another library's kernel may be waiting for the rank that died. Ranks that regroup
 * unmap before the new world forms, and free after. */
#ifndef SW_COMM_PEERS_H
#define SW_COMM_PEERS_H

#include "comm/comm.h"

typedef struct sw_share sw_share;

/* Collective and not locked, as is the next. Sets the communicator's `reached_size`, and says in
 * `*has_failed` whether there are peers that can't be reached; this thread's message has why. */
sw_status sw_peers_start(sw_comm *comm, sw_call call, bool *has_failed);
/* Gives a window's first `size_bytes` memory that peers reach, if there are any: the GPU's, or
 * pinned memory of the host. Close it after a failure too. */
sw_status sw_share_open(sw_comm *comm, sw_call call, int window, size_t size_bytes, bool is_pinned,
                        char **memory);

/* These three are locked. */
void sw_share_close(sw_comm *comm, int window);
void sw_peers_hear_unmapped(sw_comm *comm, int window);
/* A place in another rank's buffer, or NULL if it isn't in reach. */
char *sw_peers_find(const sw_comm *comm, int window, int rank, size_t offset_bytes,
                    size_t size_bytes);

/* For the caller's thread, and not locked. With `is_last`, all windows count as closed. */
void sw_peers_tidy(sw_comm *comm, bool is_last);
/* Both once the service thread has stopped. */
void sw_peers_unmap_all(sw_comm *comm);
void sw_peers_free(sw_comm *comm, bool clean);

#endif
