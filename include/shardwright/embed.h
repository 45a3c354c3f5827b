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

#define SW_ANY_PEER (-1)
#define SW_CHANNEL_COUNT 5
#define SW_FIRST_BULK_CHANNEL 3

/* Messages between ranks on any hosts. Threads of the library call the functions, which may block,
 * and return false if the peer is gone. Between two ranks, sends meet receives of the same size in
 * order. With `send` and `receive`, each peer costs two threads. */
typedef struct sw_host_transport {
    size_t struct_size;
    int rank, size;
    int local_rank, local_size, host_count;
    bool (*send)(void *user, int peer, const void *data, size_t size_bytes);
    bool (*receive)(void *user, int peer, void *data, size_t size_bytes);
    void *user;

    /* Optional, in place of those two: a small pool of threads then serves all peers. Order holds
     * within a channel, and a call that blocks must hold up no other channel or peer. Those from
     * SW_FIRST_BULK_CHANNEL on carry weights and gradients, and are best given a connection of
     * their own. On channel 0, whose messages all have 512 bytes, several receives wait at once
     * with `*peer` set to SW_ANY_PEER, and replace that with the sender. */
    bool (*send_on)(void *user, int channel, int peer, const void *data, size_t size_bytes);
    bool (*receive_on)(void *user, int channel, int *peer, void *data, size_t size_bytes);

    /* Optional: this host's sw_shared_memory_create(local_size), borrowed as by
     * sw_comm_create_from_shared_memory(). If every host has one, and equally many consecutive
     * ranks, the ranks of a host read each other's memory in place. */
    int shared_memory_fd;
} sw_host_transport;
/* clang-format off */
#define SW_HOST_TRANSPORT_INIT \
    {sizeof(sw_host_transport), 0, 1, 0, 1, 1, NULL, NULL, NULL, NULL, NULL, -1}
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
