/* The first failure ends a communicator for good, and is passed on to every rank. */
#include <stdio.h>
#include <string.h>

#include "comm/state.h"

#define LAST_WORDS_LIMIT_S 1.0

static void record(sw_comm *comm, sw_status status, const char *message)
{
    comm->failure = status;
    snprintf(comm->failure_message, sizeof comm->failure_message, "%s", message);
    if (comm->nccl) sw_nccl_link_stop(comm->nccl); /* so that no stream is left waiting */
    sw_comm_wake_service(comm);
}

static void fail(sw_comm *comm, sw_status status, sw_status peer_status, const char *peer_message)
{
    if (comm->failure != SW_OK) return;
    record(comm, status, sw_last_error());
    comm->failed_here = true;
    sw_bytes text = {peer_message, strlen(peer_message) + 1};
    for (int rank = 0; rank < comm->size; rank++)
        if (rank != comm->rank)
            sw_message_send(comm, rank, SW_MESSAGE_FAILURE, (int)peer_status, text, (sw_bytes){0});
    sw_messages_drain(comm, LAST_WORDS_LIMIT_S);
}

void sw_comm_fail(sw_comm *comm, sw_status status)
{
    fail(comm, status, status, comm->failure_message);
}

void sw_comm_fail_locally(sw_comm *comm, sw_status status)
{
    char message[SW_ERROR_CAPACITY];
    snprintf(message, sizeof message, "rank %d failed: %s", comm->rank, sw_last_error());
    fail(comm, status, SW_ERR_PEER, message);
}

void sw_failure_receive(sw_comm *comm, int from, sw_status status, sw_bytes message)
{
    record(comm, status, message.data);
    if (from == comm->rank || !comm->transport->ops->has_died) return;
    /* Or a rank that has yet to hear of it could take this one's exit for the cause. */
    sw_group watchers = sw_group_around(
        comm->rank, comm->transport->misses_deaths ? comm->transport->host_size : comm->size);
    for (int rank = watchers.first; rank < watchers.first + watchers.count; rank++)
        if (rank != comm->rank && rank != from)
            sw_message_send(comm, rank, SW_MESSAGE_FAILURE, (int)status, message, (sw_bytes){0});
}

sw_status sw_comm_status(sw_comm *comm, const char *call)
{
    sw_status device_status = comm->failure == SW_OK ? comm->device->status(comm->device) : SW_OK;
    if (device_status != SW_OK) sw_comm_fail_locally(comm, device_status);
    if (comm->failure == SW_OK) return SW_OK;
    return SW_FAIL(comm->failure, "%s on rank %d: %s", call, comm->rank, comm->failure_message);
}

sw_status sw_comm_abort(sw_comm *comm, sw_status status)
{
    if (!comm || status == SW_OK) return status;
    sw_comm_lock(comm);
    sw_comm_fail_locally(comm, status);
    sw_comm_unlock(comm);
    return status;
}

bool sw_comm_should_report(sw_comm *comm)
{
    if (!comm) return true;
    sw_transport *transport = comm->transport;
    sw_comm_lock(comm);
    bool failed = comm->failure != SW_OK;
    bool should = failed ? comm->failed_here : comm->rank == 0;
    if (transport->ops->claim_report)
        should = (failed || should) && transport->ops->claim_report(transport);
    sw_comm_unlock(comm);
    return should;
}
