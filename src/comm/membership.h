/* Who is in the job. A communicator that survives losses has one membership for its whole life,
 * and gets each world's transport from it, the first one too.
 *
 * Note on losses. A failure is a loss, and not one that would only recur, in these cases alone:
 *  - `find_loss` holds. It is asked every tenth of a second, and whenever a transport or a carrier
 *    returns SW_ERR_PEER, which is how they report what a peer's death may have caused. It then
 *    gets a moment to learn of that death. Any other status of theirs is never a loss.
 *  - The transport's `has_died` holds, unless the membership `sees_exits`.
 *  - A wait runs past the timeout while ranks answer no ping. They are passed to `suspect`.
 *  - A peer says that it has found one of these.
 *
 * Note on regrouping. The old world first falls idle: after a loss at once, and otherwise after a
 * last meeting. Its service thread is stopped, its carrier dropped, and its transport's `leave`
 * called. Then comes `form`. The old transport is destroyed only after a `form` that gave a new
 * one, or else just before the membership. If a rank is lost while the new communicator is set up,
 * all of this happens again. */
#ifndef SW_COMM_MEMBERSHIP_H
#define SW_COMM_MEMBERSHIP_H

#include "comm/transport/transport.h"

typedef struct sw_membership sw_membership;

/* They are called one at a time, though not always from one thread. */
typedef struct sw_membership_ops {
    /* Blocks until all ranks that are left have called it, and gives the transport of their world,
     * or NULL if any rank has called `finish`. Takes in losses on the way. Newcomers join only if
     * all ranks pass `admits`. Sets `generation`. Of `config` it heeds the timeout, `warn` and
     * `interrupted`. After NULL or a failure only `destroy` is called. */
    sw_status (*form)(sw_membership *self, const sw_comm_config *config, bool admits,
                      sw_transport **out);
    /* Whether the present world has lost a rank. If so it says which and how, such as "rank 2 was
     * killed by signal 9". Doesn't block. */
    bool (*find_loss)(sw_membership *self, char *text, size_t capacity);
    /* Says that all ranks have reached sw_comm_finish(), which succeeds on this rank if this does.
     * Others may be in `form` instead. It may block; the world isn't served meanwhile. SW_ERR_PEER
     * is taken as in the note on losses. */
    sw_status (*finish)(sw_membership *self);
    /* `failure` is why this rank gives the job up, for ranks that wait for it in `form`. It is NULL
     * if the job has finished, or all ranks leave together. */
    void (*destroy)(sw_membership *self, const char *failure);

    /* Optional: whether a newcomer waits in its first `form`. Doesn't block. */
    bool (*has_newcomer)(sw_membership *self);
    /* Optional: this rank of the present world has been silent past the timeout. */
    void (*suspect)(sw_membership *self, int rank);
    /* Optional: this rank's communicator has just failed by a loss. Doesn't block. The caller may
     * come to `form` much later, and the transport moves nothing more until then. */
    void (*abandon)(sw_membership *self);
} sw_membership_ops;

struct sw_membership {
    const sw_membership_ops *ops;
    int generation;   /* of the last world that `form` gave; 0 if that has all the first ranks */
    int seat;         /* the local rank at the job's start, or the replaced one's; picks the GPU */
    bool is_newcomer; /* this process replaces a lost one */
    bool is_outvoted; /* `form` has failed, and other ranks may be going on without this one */
    bool sees_exits;  /* it tells a rank that exits from one that is lost, so it alone is asked */
};

/* Under our launcher, which `socket` leads to. */
sw_status sw_membership_seat_create(int socket, int place, sw_membership **out);
/* For a world of one. */
sw_status sw_membership_alone_create(sw_membership **out);
/* `mpi_comm` is as for sw_transport_mpi_create(), and `size` gets the number of its ranks. Refuses
 * an MPI that can't survive a loss. */
sw_status sw_membership_mpi_create(const void *mpi_comm, int *size, sw_membership **out);

#endif
