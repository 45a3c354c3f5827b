/* The communicator: this process's place among the ranks, and small collectives on host memory. */
#ifndef SHARDWRIGHT_COMM_H
#define SHARDWRIGHT_COMM_H

#include <shardwright/device.h>

typedef struct sw_comm_config {
    size_t struct_size;
    double timeout_s;     /* how long a slow or unreachable rank is waited for */
    int thread_count;     /* for optimizer passes; 0 divides the usable cores among local ranks */
    bool disable_mapping; /* move all data as messages; so does SHARDWRIGHT_MAPPING=0 */
    /* Both optional. They run on the thread that waits, and must not call the library. */
    void (*warn)(void *user, const char *message); /* such as of a slow rank or a damaged file */
    bool (*interrupted)(void *user);               /* true ends a wait, and the communicator */
    void *user;
    sw_device_kind device;
    int device_index;        /* of the GPU; -1 takes the local rank, modulo the GPUs that it sees */
    sw_allocate_fn allocate; /* both optional, for GPU memory; they get `user` too */
    sw_release_fn release;
    bool survives_losses; /* see recovery.h; for all ranks or none, and the launcher too */
} sw_comm_config;
/* clang-format off */
#define SW_COMM_CONFIG_INIT \
    {sizeof(sw_comm_config), 1800.0, 0, false, NULL, NULL, NULL, SW_DEVICE_CPU, -1, NULL, NULL, \
     false}
/* clang-format on */

/** Joins the ranks that `shardwright run`, sw_launch(), mpirun or srun started, or makes a world
 *  of one where there is no launcher. A launcher that can't be joined is an error. `config` may be
 *  NULL. Release `*out` with sw_comm_destroy(); it is NULL on failure. Collective. */
SW_API sw_status sw_comm_create(const sw_comm_config *config, sw_comm **out);

/** Like sw_comm_create(), over a duplicate of the MPI_Comm that `mpi_comm` points at. MPI must be
 *  the one that the library was built with, started with MPI_THREAD_MULTIPLE, and the caller ends
 *  it after sw_comm_destroy(). Collective over that MPI_Comm. */
SW_API sw_status sw_comm_create_from_mpi(const void *mpi_comm, const sw_comm_config *config,
                                         sw_comm **out);

/** Serves the other ranks until they get here too, then frees `comm` whatever the status. Destroy
 *  its optimizers and models first. Accepts NULL. Collective. */
SW_API sw_status sw_comm_destroy(sw_comm *comm);

/** This process's rank, from 0. Not collective. */
SW_API int sw_comm_rank(const sw_comm *comm);

/** The number of ranks. Not collective. */
SW_API int sw_comm_size(const sw_comm *comm);

/** This process's index among the ranks of its host. Not collective. */
SW_API int sw_comm_local_rank(const sw_comm *comm);

/** The number of ranks on this host. Not collective. */
SW_API int sw_comm_local_size(const sw_comm *comm);

/** The number of hosts. Not collective. */
SW_API int sw_comm_host_count(const sw_comm *comm);

/** The threads that this rank uses, with the default resolved. Not collective. */
SW_API int sw_comm_thread_count(const sw_comm *comm);

/** "shm", "mpi" or "host", as a static string. Not collective. */
SW_API const char *sw_comm_transport(const sw_comm *comm);

/** What moves weights and gradients, as a static string: the transport's name, or between GPUs
 *  "peer" if all reach each other's memory, else "nccl", else "staged", which is the transport by
 *  way of host memory. Not collective. */
SW_API const char *sw_comm_carrier(const sw_comm *comm);

/** Whether all ranks read each other's memory in place. On several hosts only those of one do.
 *  Not collective. */
SW_API bool sw_comm_maps_memory(const sw_comm *comm);

/** Returns once every rank has called it. Collective. */
SW_API sw_status sw_comm_barrier(sw_comm *comm);

/** Fills the caller's `all` with every rank's `size_bytes` of `mine`, in rank order. `size_bytes`
 *  must match on all ranks. Collective. */
SW_API sw_status sw_comm_allgather(sw_comm *comm, const void *mine, size_t size_bytes, void *all);

/** Overwrites the caller's `data` with that of rank `root`. `size_bytes` and `root` must match on
 *  all ranks. Collective. */
SW_API sw_status sw_comm_broadcast(sw_comm *comm, void *data, size_t size_bytes, int root);

/** Replaces each of the caller's `values` with its sum over ranks, added in rank order. `count`
 *  must match on all ranks. Collective. */
SW_API sw_status sw_comm_sum(sw_comm *comm, double *values, int count);

/** Returns SW_OK if every rank passed it. Otherwise all ranks get the status and sw_last_error()
 *  of the lowest rank that failed, and the communicator stays usable. Collective. */
SW_API sw_status sw_comm_agree(sw_comm *comm, sw_status status);

/** Fails with SW_ERR_MISMATCH, naming `what`, the ranks and the values, unless the text `value` is
 *  the same on all ranks. Borrows both strings for the call. Collective. */
SW_API sw_status sw_comm_check_same(sw_comm *comm, const char *what, const char *value);

/** Gives up after a failure that the other ranks can't expect: their current or next call fails
 *  with this rank's sw_last_error(). Only destructors work afterwards. Changes nothing if the
 *  communicator has failed already. Returns `status`. Not collective. */
SW_API sw_status sw_comm_abort(sw_comm *comm, sw_status status);

/** Whether this rank is the one to show an error that all ranks got, so that it is shown once:
 *  rank 0, or after the communicator has failed, a rank that is still there. Not collective. */
SW_API bool sw_comm_should_report(sw_comm *comm);

/** Says that this rank is blocked in `call`, a collective of another library over the same ranks,
 *  or with NULL that it no longer is. A rank that waits for this one then gets an error that names
 *  both calls, where it would have waited for the timeout. Copies `call`. Any thread may call it.
 *  Not collective. */
SW_API void sw_comm_note_outside_wait(sw_comm *comm, const char *call);

typedef struct sw_comm_stats {
    size_t struct_size;
    int64_t bytes_sent;     /* weights and gradients served to other ranks as messages */
    int64_t bytes_received; /* the same, fetched from them */
    double wait_s;          /* time that the caller spent waiting for other ranks or transfers */
    int64_t messages_sent;  /* control messages: all that carry no weights or gradients */
    int64_t transfers_sent; /* those that do */
} sw_comm_stats;
/* clang-format off */
#define SW_COMM_STATS_INIT {sizeof(sw_comm_stats), 0, 0, 0.0, 0, 0}
/* clang-format on */

/** Fills the caller's `stats` with this rank's totals since the start. Not collective. */
SW_API void sw_comm_get_stats(sw_comm *comm, sw_comm_stats *stats);

#endif
