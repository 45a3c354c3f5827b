/* The first failure ends a communicator for good, and is passed on to every rank. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "comm/state.h"

#define LAST_WORDS_LIMIT_S 1.0
/* What is sent to the lost rank may never leave, and the others have the membership's word. */
#define LAST_WORDS_OF_A_LOSS_LIMIT_S 0.02
/* A broken connection may be seen before the death that broke it. */
#define NEWS_OF_A_LOSS_LIMIT_S 2.0

static void record(sw_comm *comm, sw_status status, bool is_loss, const char *message)
{
    comm->failure = status;
    comm->is_loss = is_loss;
    snprintf(comm->failure_message, sizeof comm->failure_message, "%s", message);
    if (comm->nccl) sw_nccl_link_stop(comm->nccl); /* so that no stream is left waiting */
    sw_comm_wake_service(comm);
}

static void abandon(sw_comm *comm)
{
    sw_membership *membership = comm->membership;
    if (comm->is_loss && membership && membership->ops->abandon)
        membership->ops->abandon(membership);
}

static void fail(sw_comm *comm, sw_status status, int id, const char *peer_message)
{
    if (comm->failure != SW_OK) return;
    record(comm, status, id < 0, sw_last_error());
    comm->failed_here = true;
    sw_bytes text = {peer_message, strlen(peer_message) + 1};
    for (int rank = 0; rank < comm->size; rank++)
        if (rank != comm->rank)
            sw_message_send(comm, rank, SW_MESSAGE_FAILURE, id, text, (sw_bytes){0});
    sw_messages_drain(comm, comm->is_loss ? LAST_WORDS_OF_A_LOSS_LIMIT_S : LAST_WORDS_LIMIT_S);
    abandon(comm);
}

void sw_comm_fail(sw_comm *comm, sw_status status)
{
    fail(comm, status, (int)status, comm->failure_message);
}

void sw_comm_lose(sw_comm *comm, sw_status status)
{
    fail(comm, status, comm->membership ? -(int)status : (int)status, comm->failure_message);
}

bool sw_comm_find_loss(sw_comm *comm)
{
    char loss[256];
    sw_membership *membership = comm->membership;
    if (!membership || comm->failure != SW_OK ||
        !membership->ops->find_loss(membership, loss, sizeof loss))
        return false;
    sw_comm_lose(comm, sw_set_error(SW_ERR_PEER, loss));
    return true;
}

static void fail_alone(sw_comm *comm, sw_status status, double patience_s)
{
    char message[SW_ERROR_CAPACITY];
    snprintf(message, sizeof message, "rank %d failed: %s", comm->rank, sw_last_error());
    if (comm->membership && status == SW_ERR_PEER && comm->failure == SW_OK)
        for (double end_s = sw_now_s() + patience_s;
             !sw_comm_find_loss(comm) && sw_now_s() < end_s;)
            sw_sleep_s(0.01);
    fail(comm, status, SW_ERR_PEER, message);
}

void sw_comm_fail_locally(sw_comm *comm, sw_status status)
{
    fail_alone(comm, status, NEWS_OF_A_LOSS_LIMIT_S);
}

static void relay(sw_comm *comm, int from, int id, sw_bytes message)
{
    if (from == comm->rank || !comm->transport->ops->has_died) return;
    /* Or a rank that has yet to hear of it could take this one's exit for the cause. */
    sw_group watchers = sw_group_around(
        comm->rank, comm->transport->misses_deaths ? comm->transport->host_size : comm->size);
    for (int rank = watchers.first; rank < watchers.first + watchers.count; rank++)
        if (rank != comm->rank && rank != from)
            sw_message_send(comm, rank, SW_MESSAGE_FAILURE, id, message, (sw_bytes){0});
}

void sw_failure_receive(sw_comm *comm, int from, int id, sw_bytes message)
{
    record(comm, (sw_status)abs(id), id < 0, message.data);
    relay(comm, from, id, message);
    abandon(comm);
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
    fail_alone(comm, status, 0);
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
