/* Communicators for a framework that starts the ranks itself and has its own way to reach them. */
#ifndef SHARDWRIGHT_EMBED_H
#define SHARDWRIGHT_EMBED_H

#include <shardwright/comm.h>

/** Makes the shared memory for `rank_count` ranks of one host, as a file with no name. The caller
 *  owns the descriptor, and gets it to the other ranks: by inheritance, over a socket, or as
 *  /proc/PID/fd/N. Not collective. */
SW_API sw_status sw_shared_memory_create(int rank_count, int *fd);

/** Like sw_comm_create(), as `rank` of the shared memory behind `fd`. Borrows `fd`; closing any
 *  descriptor of that file before sw_comm_destroy() shows this rank as dead. Collective. */
SW_API sw_status sw_comm_create_from_shared_memory(int fd, int rank, const sw_comm_config *config,
                                                   sw_comm **out);

/* Messages between ranks on any hosts. Each peer has a thread of the library's for `send` and one
 * for `receive`. Both may block, and return false if the peer is gone. Between two ranks, sends
 * meet receives of the same size in order. */
typedef struct sw_host_transport {
    size_t struct_size;
    int rank, size;
    int local_rank, local_size, host_count;
    bool (*send)(void *user, int peer, const void *data, size_t size_bytes);
    bool (*receive)(void *user, int peer, void *data, size_t size_bytes);
    void *user;
} sw_host_transport;
/* clang-format off */
#define SW_HOST_TRANSPORT_INIT {sizeof(sw_host_transport), 0, 1, 0, 1, 1, NULL, NULL, NULL}
/* clang-format on */

/** Like sw_comm_create(), over the caller's functions. Copies `transport`. A call to a peer that is
 *  out of reach may outlast sw_comm_destroy(), so after a failure keep `user` alive. Collective. */
SW_API sw_status sw_comm_create_from_host(const sw_host_transport *transport,
                                          const sw_comm_config *config, sw_comm **out);

/** For a process that is about to exit while other code may still touch its shards: serves the
 *  other ranks until they get here too, as sw_comm_destroy() does, but frees nothing. Afterwards
 *  only destructors work. Collective. */
SW_API sw_status sw_comm_leave(sw_comm *comm);

#endif
