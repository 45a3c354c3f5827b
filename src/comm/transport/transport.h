/* The transport table. A transport only moves bytes. None of its functions blocks, and the
 * communicator calls them one at a time, though not always from one thread. */
#ifndef SW_COMM_TRANSPORT_H
#define SW_COMM_TRANSPORT_H

#include <shardwright/embed.h>

#include "base/error.h"
#include "comm/transport/doorbell.h"
#include "device/device.h"

#define SW_CONTROL_CHUNK_BYTES 16384
/* Longer reads are split, so that a transport may count in `int`. */
#define SW_MAX_TRANSFER_BYTES ((size_t)1 << 28)

typedef struct sw_transport sw_transport;

/* Between two ranks, sends meet receives of the same size in the order they were started. Either
 * end may start first, and the other then follows without waiting for anything but messages. */
typedef struct sw_transfer {
    int peer;
    bool is_send;
    char *data;
    size_t size_bytes;
    uint64_t progress; /* the transport's own; 0 at the start */

    /* The communicator's. */
    int *pending;
    struct sw_transfer *next;
    sw_mark mark; /* that a read is held for, and what it will then ask for */
    int window;
    size_t offset_bytes;
} sw_transfer;

typedef struct sw_transport_ops {
    const char *name;

    /* The control channel is a stream of bytes in each direction between two ranks. Writing copies
     * as much as there is room for. Reading gives up to a chunk from any peer, or nothing. */
    sw_status (*write_control)(sw_transport *self, int peer, const void *data, size_t size_bytes,
                               size_t *taken_bytes);
    sw_status (*read_control)(sw_transport *self, int *peer, void *chunk, size_t *size_bytes);

    /* `start` is optional. `advance` gets only the oldest transfer of a peer and direction. */
    sw_status (*start)(sw_transport *self, sw_transfer *transfer);
    sw_status (*advance)(sw_transport *self, sw_transfer *transfer, bool *moved, bool *done);

    /* `clean` says that every rank is leaving, and has read all that it needs. */
    void (*destroy)(sw_transport *self, bool clean);

    /* Optional: the part of `destroy` that tells the peers, for a process that exits without. */
    void (*leave)(sw_transport *self, bool clean);
    /* Optional: whether a peer's process has ended without leaving, and how. */
    bool (*has_died)(sw_transport *self, int peer, char *how, size_t capacity);
    /* Optional: has the transport's own threads ring this one, until `destroy` returns. */
    void (*use_doorbell)(sw_transport *self, sw_doorbell *doorbell);
    /* Optional: true for one rank alone, the first that asks. */
    bool (*claim_report)(sw_transport *self);

    /* Optional: zeroed memory that this rank's run of `mapped_size` ranks see, asked for by all in
     * the same order.
     * `discard` says that no rank uses it any more. */
    sw_status (*map)(sw_transport *self, size_t size_bytes, void **memory);
    void (*unmap)(sw_transport *self, void *memory, size_t size_bytes, bool discard);
} sw_transport_ops;

struct sw_transport {
    const sw_transport_ops *ops;
    int rank, size;
    int local_rank, local_size, host_count;
    /* Both are the same on all ranks. `host_size` is local_size where every host has a run of that
     * many consecutive ranks, and otherwise 1. `mapped_size` is host_size with `map`, else 0. */
    int host_size, mapped_size;
    sw_doorbell *doorbell;
    bool needs_polling; /* peers can't ring the doorbell */
    bool keeps_buffers; /* an unfinished transfer may touch its buffer even after `destroy` */
    bool misses_deaths; /* `has_died` is missing, or knows only of this host */
};

/* Joins the segment behind `segment_fd`, which is borrowed; -1 makes a world of one. */
sw_status sw_transport_shm_create(int segment_fd, int rank, sw_transport **out);
/* The same, but takes over `segment_fd`, also on failure. */
sw_status sw_transport_shm_adopt(int segment_fd, int rank, sw_transport **out);

/* `mpi_comm` points at the caller's MPI_Comm. NULL starts MPI if need be and takes its world. */
sw_status sw_transport_mpi_create(const void *mpi_comm, const sw_comm_config *config,
                                  sw_transport **out);

sw_status sw_transport_host_create(const sw_host_transport *theirs, const sw_comm_config *config,
                                   sw_transport **out);

/* The last step of those two, which waits for all ranks. Fills in `host_size`, and gives either
 * `far` or a transport that also has this host's segment, which may be -1. Takes over `far`, also
 * on failure. `config` is the caller's, and may be NULL. */
sw_status sw_transport_add_shared_memory(sw_transport *far, int segment_fd, bool owns_fd,
                                         const sw_comm_config *config, sw_transport **out);

#endif
