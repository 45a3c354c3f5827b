/* Messages of any length over the transport's control streams. Sending never blocks. */
#include <string.h>

#include "base/memory.h"
#include "base/numbers.h"
#include "comm/state.h"

/* Messages are padded to its size, so that each one in a queue is aligned for any type. */
typedef struct frame {
    uint32_t kind;
    int32_t id;
    uint64_t size_bytes;
} frame;

static size_t framed_size(size_t size_bytes)
{
    return sizeof(frame) + (size_t)sw_round_up((int64_t)size_bytes, sizeof(frame));
}

void *sw_comm_push(sw_comm *comm, sw_fifo *fifo)
{
    void *item = sw_fifo_push(fifo);
    if (!item) sw_comm_fail_locally(comm, SW_ERR_MEMORY);
    return item;
}

char *sw_queue_extend(sw_byte_queue *queue, size_t size_bytes)
{
    size_t used = queue->end - queue->start;
    if (queue->start > 0 && queue->start >= used) {
        memmove(queue->bytes, queue->bytes + queue->start, used);
        queue->start = 0;
        queue->end = used;
    }
    size_t needed = (size_t)sw_max((int64_t)(queue->end + size_bytes), SW_CONTROL_CHUNK_BYTES);
    if (sw_reserve(&queue->bytes, &queue->capacity, needed, 1) != SW_OK) return NULL;
    queue->end += size_bytes;
    return queue->bytes + queue->end - size_bytes;
}

static sw_status flush_to(sw_comm *comm, int rank, bool *moved)
{
    sw_byte_queue *outbox = &comm->peers[rank].outbox;
    for (size_t taken = 1; taken > 0 && outbox->start < outbox->end;) {
        SW_TRY(comm->transport->ops->write_control(comm->transport, rank,
                                                   outbox->bytes + outbox->start,
                                                   outbox->end - outbox->start, &taken));
        outbox->start += taken;
        comm->unsent_bytes -= taken;
        *moved |= taken > 0;
    }
    return SW_OK;
}

void sw_message_send(sw_comm *comm, int to, sw_message_kind kind, int id, sw_bytes head,
                     sw_bytes tail)
{
    if (comm->failure != SW_OK && kind != SW_MESSAGE_FAILURE) return;
    frame header = {kind, id, head.size + tail.size};
    size_t total_bytes = framed_size(header.size_bytes);
    char *room = sw_queue_extend(&comm->peers[to].outbox, total_bytes);
    if (!room) {
        sw_comm_fail_locally(comm, SW_ERR_MEMORY);
        return;
    }
    memset(room + total_bytes - sizeof header, 0, sizeof header);
    memcpy(room, &header, sizeof header);
    if (head.size) memcpy(room + sizeof header, head.data, head.size);
    if (tail.size) memcpy(room + sizeof header + head.size, tail.data, tail.size);
    comm->unsent_bytes += total_bytes;
    bool heads_data = kind == SW_MESSAGE_REPLY || kind == SW_MESSAGE_PUT;
    ++*(heads_data ? &comm->stats.transfers_sent : &comm->stats.messages_sent);

    bool moved = false;
    sw_status status = flush_to(comm, to, &moved);
    if (status != SW_OK) sw_comm_fail_locally(comm, status);
    if (comm->transport->needs_polling) comm->moved_at_s = sw_now_s();
}

sw_status sw_messages_flush(sw_comm *comm, bool *moved)
{
    for (int rank = 0; rank < comm->size && comm->unsent_bytes > 0; rank++)
        SW_TRY(flush_to(comm, rank, moved));
    return SW_OK;
}

void sw_messages_drain(sw_comm *comm, double limit_s)
{
    for (double end = sw_now_s() + limit_s; comm->unsent_bytes > 0 && sw_now_s() < end;) {
        bool moved = false;
        if (sw_messages_flush(comm, &moved) != SW_OK) return;
        if (!moved) sw_sleep_s(1e-3);
    }
}

static sw_status dispatch(sw_comm *comm, int from, frame header, sw_bytes message)
{
    sw_message_kind kind = header.kind;
    switch (kind) {
    case SW_MESSAGE_SWEEP: return sw_sweeps_receive(&comm->sweeps, from, header.id, message);
    case SW_MESSAGE_ENDPOINT:
    case SW_MESSAGE_VOTE:
    case SW_MESSAGE_RELEASE: return sw_endpoints_receive(comm, from, kind, header.id, message);
    case SW_MESSAGE_READ:
    case SW_MESSAGE_REPLY:
    case SW_MESSAGE_PUT: return sw_transfers_receive(comm, from, kind, header.id, message);
    case SW_MESSAGE_CARRIER: return comm->carrier->receive(comm->carrier, from, message);
    case SW_MESSAGE_UNMAPPED: sw_peers_hear_unmapped(comm, header.id); return SW_OK;
    case SW_MESSAGE_PING:
    case SW_MESSAGE_PROBE:
    case SW_MESSAGE_YIELD:
    case SW_MESSAGE_ALIVE: sw_watch_receive(comm, from, kind, message); return SW_OK;
    case SW_MESSAGE_FAILURE: sw_failure_receive(comm, from, header.id, message); return SW_OK;
    }
    return SW_FAIL(SW_ERR_MISMATCH, "rank %d runs another release of shardwright", from);
}

static sw_status dispatch_complete(sw_comm *comm, int from)
{
    sw_byte_queue *inbox = &comm->peers[from].inbox;
    while (comm->failure == SW_OK && inbox->end - inbox->start >= sizeof(frame)) {
        frame header;
        const char *first = inbox->bytes + inbox->start;
        memcpy(&header, first, sizeof header);
        if (inbox->end - inbox->start < framed_size(header.size_bytes)) break;
        inbox->start += framed_size(header.size_bytes);
        SW_TRY(dispatch(comm, from, header, (sw_bytes){first + sizeof header, header.size_bytes}));
    }
    return SW_OK;
}

sw_status sw_messages_receive(sw_comm *comm, bool *moved)
{
    while (comm->failure == SW_OK) {
        char chunk[SW_CONTROL_CHUNK_BYTES];
        size_t size_bytes;
        int from;
        SW_TRY(comm->transport->ops->read_control(comm->transport, &from, chunk, &size_bytes));
        if (size_bytes == 0) break;
        *moved = true;
        char *room = sw_queue_extend(&comm->peers[from].inbox, size_bytes);
        if (!room) return SW_ERR_MEMORY;
        memcpy(room, chunk, size_bytes);
        SW_TRY(dispatch_complete(comm, from));
    }
    return SW_OK;
}
