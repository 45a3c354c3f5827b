/* Objects that live on every rank. Releasing one waits for nobody: it keeps serving its memory
 * until all ranks are done with it.
 *
 * Note on release. A rank falls silent once it has released the endpoint and that is idle. It then
 * reports up the tree, after its children, and the root sends down the verdict. A put may take
 * longer than those messages, so reports add up the puts sent less the puts taken. Silent ranks
 * send none, so a total of 0 means that none is on its way. After any other they report again. */
#include <string.h>

#include "base/numbers.h"
#include "comm/state.h"

/* The message follows, padded to a multiple of this struct. */
typedef struct held_message {
    sw_mark mark;
    int id, first, count;
    size_t size_bytes;
} held_message;
_Static_assert(sizeof(held_message) % _Alignof(max_align_t) == 0, "messages stay aligned");

sw_endpoint *sw_comm_endpoints(const sw_comm *comm)
{
    return comm->endpoints;
}

void sw_endpoint_open(sw_comm *comm, sw_endpoint *endpoint, const sw_endpoint_ops *ops)
{
    sw_comm_lock(comm);
    *endpoint = (sw_endpoint){.ops = ops, .id = ++comm->endpoint_count, .next = comm->endpoints};
    comm->endpoints = endpoint;
    sw_comm_unlock(comm);
}

void sw_endpoint_start(sw_comm *comm, sw_endpoint *endpoint)
{
    sw_comm_lock(comm);
    endpoint->is_started = true;
    sw_comm_unlock(comm);
}

void sw_endpoint_send(sw_comm *comm, const sw_endpoint *endpoint, int to, sw_bytes head,
                      sw_bytes tail)
{
    sw_message_send(comm, to, SW_MESSAGE_ENDPOINT, endpoint->id, head, tail);
}

sw_endpoint *sw_endpoint_find(const sw_comm *comm, int id)
{
    sw_endpoint *endpoint = comm->endpoints;
    while (endpoint && endpoint->id != id) endpoint = endpoint->next;
    return endpoint;
}

void sw_window_put(sw_comm *comm, const sw_put *put, int *pending)
{
    sw_endpoint_find(comm, put->endpoint->id)->put_balance++;
    sw_transfers_put(comm, put, pending);
}

int *sw_endpoint_expect(sw_endpoint *endpoint, int from, const void *note)
{
    endpoint->put_balance--;
    return endpoint->ops->expect(endpoint, from, note);
}

static void tell_of_release(sw_comm *comm, const sw_endpoint *endpoint, int to, int64_t put_balance)
{
    sw_message_send(comm, to, SW_MESSAGE_RELEASE, endpoint->id,
                    (sw_bytes){&put_balance, sizeof put_balance}, (sw_bytes){0});
}

static void pass_verdict_down(sw_comm *comm, sw_endpoint *endpoint, int64_t put_balance)
{
    sw_tree tree = comm->sweeps.tree;
    for (int child = 0; child < tree.child_count; child++)
        tell_of_release(comm, endpoint, tree.children[child], put_balance);
    endpoint->release = (sw_release_wave){.is_over = put_balance == 0};
}

static void hear_of_release(sw_comm *comm, sw_endpoint *endpoint, int from, int64_t put_balance)
{
    if (from == comm->sweeps.tree.parent) {
        pass_verdict_down(comm, endpoint, put_balance);
        return;
    }
    endpoint->release.report_count++;
    endpoint->release.put_balance += put_balance;
}

static void report_release(sw_comm *comm, sw_endpoint *endpoint)
{
    sw_release_wave *wave = &endpoint->release;
    sw_tree tree = comm->sweeps.tree;
    if (wave->is_over || wave->has_reported || wave->report_count < tree.child_count) return;
    wave->has_reported = true;
    int64_t put_balance = wave->put_balance + endpoint->put_balance;
    if (tree.parent == SW_NO_RANK)
        pass_verdict_down(comm, endpoint, put_balance);
    else
        tell_of_release(comm, endpoint, tree.parent, put_balance);
}

sw_status sw_endpoints_receive(sw_comm *comm, int from, sw_message_kind kind, int id,
                               sw_bytes message)
{
    sw_endpoint *endpoint = sw_endpoint_find(comm, id);
    if (!endpoint) return SW_OK;
    if (kind == SW_MESSAGE_VOTE) return sw_votes_receive(endpoint, from, message);
    if (kind == SW_MESSAGE_RELEASE)
        hear_of_release(comm, endpoint, from, *(const int64_t *)message.data);
    if (kind == SW_MESSAGE_RELEASE || endpoint->is_silent) return SW_OK;
    return endpoint->ops->receive(endpoint, from, message.data, message.size);
}

static size_t held_bytes(const held_message *message)
{
    return sizeof *message + (size_t)sw_round_up((int64_t)message->size_bytes, sizeof *message);
}

static sw_status send_held(sw_comm *comm, bool *moved)
{
    sw_byte_queue *queue = &comm->held_messages;
    while (sw_comm_holds_messages(comm)) {
        const held_message *message = (held_message *)(void *)(queue->bytes + queue->start);
        if (!comm->device->has_passed(comm->device, message->mark)) break;
        SW_TRY(comm->device->status(comm->device));
        queue->start += held_bytes(message);
        *moved = true;
        sw_bytes bytes = {message + 1, message->size_bytes};
        for (int rank = message->first; rank < message->first + message->count; rank++)
            if (rank != comm->rank)
                sw_message_send(comm, rank, SW_MESSAGE_ENDPOINT, message->id, bytes, (sw_bytes){0});
        if (comm->rank >= message->first && comm->rank < message->first + message->count)
            SW_TRY(sw_endpoints_receive(comm, comm->rank, SW_MESSAGE_ENDPOINT, message->id, bytes));
    }
    return SW_OK;
}

void sw_endpoint_send_after(sw_comm *comm, const sw_endpoint *endpoint, sw_mark mark, int first,
                            int count, sw_bytes head, sw_bytes tail)
{
    held_message message = {mark, endpoint->id, first, count, head.size + tail.size};
    char *room = sw_queue_extend(&comm->held_messages, held_bytes(&message));
    if (room) {
        memcpy(room, &message, sizeof message);
        memcpy(room + sizeof message, head.data, head.size);
        if (tail.size) memcpy(room + sizeof message + head.size, tail.data, tail.size);
    }
    bool moved;
    sw_status status = room ? send_held(comm, &moved) : SW_ERR_MEMORY;
    if (status != SW_OK) sw_comm_fail_locally(comm, status);
    if (sw_comm_holds_messages(comm)) sw_comm_wake_service(comm);
}

static void retire_released(sw_comm *comm)
{
    /* The other ranks may need an endpoint's last words. */
    if (sw_comm_holds_messages(comm) && comm->failure == SW_OK) return;
    for (sw_endpoint **link = &comm->endpoints; *link;) {
        sw_endpoint *endpoint = *link;
        if (endpoint->released && !sw_votes_are_open(endpoint) && endpoint->ops->is_idle(endpoint))
            endpoint->is_silent = true;
        if (endpoint->is_silent) report_release(comm, endpoint);
        if (endpoint->release.is_over && endpoint->ops->is_idle(endpoint)) {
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
    sw_votes_abandon(endpoint);
    retire_released(comm);
    sw_comm_unlock(comm);
}

sw_status sw_endpoints_advance(sw_comm *comm, bool *moved)
{
    SW_TRY(send_held(comm, moved));
    /* An endpoint isn't idle while it has dropped the lock, so it stays in the list meanwhile. */
    for (sw_endpoint *endpoint = comm->endpoints; endpoint; endpoint = endpoint->next) {
        sw_votes_advance(endpoint, moved);
        if (!endpoint->is_silent && comm->failure == SW_OK)
            SW_TRY(endpoint->ops->advance(endpoint, moved));
    }
    retire_released(comm);
    return SW_OK;
}
