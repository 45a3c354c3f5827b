/* A carrier moves the bytes of transfers between the devices of two ranks. Host memory goes by the
 * transport itself, and a GPU's is staged through it where peers.h and clique.h don't apply. Its
 * functions are all locked, and none blocks but `destroy`. */
#ifndef SW_COMM_CARRIER_H
#define SW_COMM_CARRIER_H

#include "comm/clique.h"
#include "comm/transport/transport.h"

typedef struct sw_carrier sw_carrier;

struct sw_carrier {
    const char *name;
    sw_comm *comm;
    /* As a transport's. A transfer's buffer is ready when it starts, and its ends are done with the
     * device when they say so. */
    sw_status (*start)(sw_carrier *self, sw_transfer *transfer);
    sw_status (*advance)(sw_carrier *self, sw_transfer *transfer, bool *moved, bool *done);

    /* Both optional. `receive` gets the messages of kind SW_MESSAGE_CARRIER. */
    sw_status (*receive)(sw_carrier *self, int from, sw_bytes message);
    void (*destroy)(sw_carrier *self);
    bool keeps_buffers; /* as a transport's */
};

/* The transport alone. */
sw_carrier sw_carrier_direct(sw_comm *comm);

/* The rest is collective and not locked. This gives a communicator on GPUs the best ways that all
 * its ranks can use. */
sw_status sw_carrier_choose(sw_comm *comm, sw_call call, bool may_map);
/* It becomes the communicator's carrier, which is destroyed after a failure too. */
sw_status sw_carrier_start_staged(sw_comm *comm, sw_call call);

/* trial.c: these fail on all ranks if a known pattern arrives damaged on any. */
sw_status sw_try_reads(sw_comm *comm, sw_call call);
sw_status sw_try_clique(sw_comm *comm, sw_call call, sw_clique *clique);

#endif
