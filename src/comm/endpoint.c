/* Objects that live on every rank. Releasing one waits for nobody: it keeps serving its memory
 * until every other rank has said that it is done with it. */
#include "comm/state.h"

void sw_endpoint_open(sw_comm *comm, sw_endpoint *endpoint, const sw_endpoint_ops *ops)
{
    sw_comm_lock(comm);
    *endpoint = (sw_endpoint){.ops = ops, .id = ++comm->endpoint_count, .next = comm->endpoints};
    comm->endpoints = endpoint;
    sw_comm_unlock(comm);
}

void sw_endpoint_send(sw_comm *comm, const sw_endpoint *endpoint, int to, sw_bytes head,
                      sw_bytes tail)
{
    sw_message_send(comm, to, SW_MESSAGE_ENDPOINT, endpoint->id, head, tail);
}

sw_status sw_endpoints_receive(sw_comm *comm, int from, sw_message_kind kind, int id,
                               sw_bytes message)
{
    sw_endpoint *endpoint = comm->endpoints;
    while (endpoint && endpoint->id != id) endpoint = endpoint->next;
    if (!endpoint) return SW_OK;
    if (kind == SW_MESSAGE_RELEASE) endpoint->peers_released++;
    if (kind == SW_MESSAGE_RELEASE || endpoint->released) return SW_OK;
    return endpoint->ops->receive(endpoint, from, message.data, message.size);
}

static void retire_released(sw_comm *comm)
{
    for (sw_endpoint **link = &comm->endpoints; *link;) {
        sw_endpoint *endpoint = *link;
        if (endpoint->released && !endpoint->release_sent && endpoint->ops->is_idle(endpoint)) {
            endpoint->release_sent = true;
            for (int rank = 0; rank < comm->size; rank++)
                if (rank != comm->rank)
                    sw_message_send(comm, rank, SW_MESSAGE_RELEASE, endpoint->id, (sw_bytes){0},
                                    (sw_bytes){0});
        }
        if (endpoint->release_sent && endpoint->peers_released == comm->size - 1) {
            *link = endpoint->next;
            endpoint->ops->destroy(endpoint);
        } else {
            link = &endpoint->next;
        }
    }
}

void sw_endpoint_release(sw_comm *comm, sw_endpoint *endpoint)
{
    sw_comm_lock(comm);
    endpoint->released = true;
    retire_released(comm);
    sw_comm_unlock(comm);
}

sw_status sw_endpoints_advance(sw_comm *comm, bool *moved)
{
    /* An endpoint isn't idle while it has dropped the lock, so it stays in the list meanwhile. */
    for (sw_endpoint *endpoint = comm->endpoints; endpoint; endpoint = endpoint->next)
        if (!endpoint->released && comm->failure == SW_OK)
            SW_TRY(endpoint->ops->advance(endpoint, moved));
    retire_released(comm);
    return SW_OK;
}
