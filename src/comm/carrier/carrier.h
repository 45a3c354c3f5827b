/* A carrier moves the bytes of transfers between the devices of two ranks. Host memory goes by the
 * transport itself. Its functions are all locked, and none blocks but `destroy`. */
#ifndef SW_COMM_CARRIER_H
#define SW_COMM_CARRIER_H

#include "comm/carrier/nccl_library.h"
#include "comm/comm.h"
#include "comm/transport/transport.h"

typedef struct sw_carrier sw_carrier;

struct sw_carrier {
    const char *name;
    sw_comm *comm;
    /* As a transport's. A transfer's buffer is ready when it starts, and its ends are done with the
     * device when they say so. */
    sw_status (*start)(sw_carrier *self, sw_transfer *transfer);
    sw_status (*advance)(sw_carrier *self, sw_transfer *transfer, bool *moved, bool *done);

    /* All optional. `receive` gets the messages of kind SW_MESSAGE_CARRIER. `stop` ends what is
     * under way for good, so that no stream is left waiting for another rank. */
    sw_status (*poll)(sw_carrier *self, bool *moved);
    sw_status (*receive)(sw_carrier *self, int from, sw_bytes message);
    void (*stop)(sw_carrier *self);
    void (*destroy)(sw_carrier *self);
    bool keeps_buffers; /* as a transport's */
};

/* The transport alone. */
sw_carrier sw_carrier_direct(sw_comm *comm);

/* Collective and not locked, as are the next two. Gives a communicator on GPUs the best carrier
 * that all its ranks can use. */
sw_status sw_carrier_choose(sw_comm *comm, sw_call call);
/* Each becomes the communicator's carrier, which is destroyed after a failure too. */
sw_status sw_carrier_start_staged(sw_comm *comm, sw_call call);
sw_status sw_carrier_start_nccl(sw_comm *comm, sw_call call, const sw_nccl *nccl);

#endif
