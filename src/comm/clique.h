/* A clique is a group of GPUs with an NCCL communicator, which works on SW_REDUCE. Groups
 * have one if they can't all reach each other's memory.
 *
 * Note on order. A collective blocks its stream until all members run it, and those of different
 * communicators, a script's own included, must reach each GPU in one order. So one is started only
 * at a rendezvous: the callers of all members are inside the library, for this very collective, and
 * none returns before it is on the stream. Rendezvous happen one after another, which gives that
 * order with no rank to schedule it. And no rank is left owing a launch when its script blocks in
 * the driver. The engine's rendezvous are its votes, and the end of a round. */
#ifndef SW_COMM_CLIQUE_H
#define SW_COMM_CLIQUE_H

#include "comm/comm.h"

typedef enum sw_collective {
    SW_ALL_GATHER,    /* each member's own `sent` arrives in its place in everyone's `received` */
    SW_ALL_TO_ALL,    /* a member's own entries are passed over */
    SW_REDUCE_SCATTER /* of floats, in any order. `sent` must be equal and lie side by side. */
} sw_collective;

typedef struct sw_member_buffer {
    char *data;
    size_t size_bytes;
} sw_member_buffer;

typedef struct sw_clique {
    sw_group group;
    int member; /* this rank */
    sw_member_buffer *sent,
        *received; /* for each member; fill them in while the cliques are free */
    void *handle;
    struct sw_clique *next;
} sw_clique;

/* The same for all groups of this shape. */
bool sw_group_has_clique(const sw_comm *comm, sw_group group);

/* Collective over all ranks, whose groups have one shape. `*out` belongs to the communicator, and
 * is NULL if the group has no clique. */
sw_status sw_clique_open(sw_comm *comm, sw_call call, sw_group group, sw_clique **out);

/* Locked. Whether the last collective to be started, on any clique, is on the stream. */
bool sw_cliques_are_free(const sw_comm *comm);
/* Locked, and only while they are free. A failure ends the communicator. */
void sw_clique_start(sw_comm *comm, sw_clique *clique, sw_collective collective);

#endif
