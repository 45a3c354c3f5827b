/* The direct carrier, and the choice of ways between GPUs. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "comm/state.h"

static sw_status direct_start(sw_carrier *self, sw_transfer *transfer)
{
    sw_transport *transport = self->comm->transport;
    return transport->ops->start ? transport->ops->start(transport, transfer) : SW_OK;
}

static sw_status direct_advance(sw_carrier *self, sw_transfer *transfer, bool *moved, bool *done)
{
    sw_transport *transport = self->comm->transport;
    return transport->ops->advance(transport, transfer, moved, done);
}

sw_carrier sw_carrier_direct(sw_comm *comm)
{
    return (sw_carrier){comm->transport->ops->name, comm, direct_start, .advance = direct_advance,
                        .keeps_buffers = comm->transport->keeps_buffers};
}

typedef struct place {
    unsigned char uuid[16];
    bool wants_nccl;
} place;

static bool can_use_nccl(const sw_comm *comm)
{
    for (int rank = 0; rank < comm->size; rank++) {
        const place *theirs = sw_exchanged(comm, rank).data;
        if (!theirs->wants_nccl) return false;
        for (int other = 0; other < rank; other++)
            if (memcmp(theirs->uuid, sw_exchanged(comm, other).data, sizeof theirs->uuid) == 0)
                return false; /* NCCL refuses ranks that share a GPU */
    }
    return true;
}

static void warn(const sw_comm *comm, const char *consequence)
{
    char message[SW_ERROR_CAPACITY];
    snprintf(message, sizeof message, "%s; %s", sw_last_error(), consequence);
    if (comm->rank == 0) sw_comm_warn(comm, message);
}

static sw_status start_nccl(sw_comm *comm, sw_call call)
{
    const char *setting = getenv("SHARDWRIGHT_NCCL");
    place mine = {.wants_nccl = !(setting && strcmp(setting, "0") == 0)};
    memcpy(mine.uuid, comm->device->uuid, sizeof mine.uuid);
    SW_TRY(sw_exchange(comm, call, (sw_bytes){&mine, sizeof mine}, false));
    if (!can_use_nccl(comm)) return SW_OK;

    sw_nccl nccl;
    sw_status status = sw_agree(comm, call, sw_nccl_load(&nccl));
    if (status == SW_ERR_UNSUPPORTED) {
        warn(comm, "data goes between GPUs by way of the host, which is slow");
        return SW_OK;
    }
    SW_TRY(status);
    sw_comm_lock(comm);
    status = sw_nccl_link_open(&nccl, comm->device, comm->transport->doorbell, &comm->nccl);
    sw_comm_unlock(comm);
    return sw_agree(comm, call, status);
}

sw_status sw_carrier_choose(sw_comm *comm, sw_call call, bool may_map)
{
    bool has_failed = false;
    SW_TRY(sw_carrier_start_staged(comm, call));
    if (may_map) SW_TRY(sw_peers_start(comm, call, &has_failed));
    if (has_failed)
        warn(comm, "the GPUs of a host can't reach each other's memory. Let every rank see all of "
                   "them, under Slurm with --gpus-per-node in place of --gpus-per-task");
    if (comm->reached_size < comm->size) SW_TRY(start_nccl(comm, call));
    return sw_try_reads(comm, call);
}

const char *sw_comm_carrier(const sw_comm *comm)
{
    if (comm->nccl) return "nccl";
    return comm->reached_size > 1 && comm->reached_size == comm->size ? "peer"
                                                                      : comm->carrier->name;
}

int sw_comm_nccl_version(const sw_comm *comm)
{
    return comm->nccl ? sw_nccl_link_version(comm->nccl) : 0;
}
