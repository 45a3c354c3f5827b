/* Moving bytes between the windows of ranks that don't map each other.
 *
 * Note on transfers. Each starts at its sender, which then sends an envelope, on which the receiver
 * starts its end. Envelopes keep their order, so both ends start in the same order. A put is sent
 * unasked, and a reply answers a read. A few bytes of host memory ride in the envelope itself.
 *
 * Where a GPU reaches the other's memory there is no transfer, but a copy by the rank that wants
 * it. A put's envelope then follows the copy. */
#include <string.h>

#include "base/memory.h"
#include "base/numbers.h"
#include "comm/state.h"

#define INLINE_BYTES ((size_t)15 << 10)
/* More than a step has under way, whatever its timing, so that a steady one allocates nothing. */
#define TRANSFERS_A_BATCH 1024

typedef struct extent {
    size_t offset_bytes, size_bytes;
} extent;

/* The note follows, padded to a multiple of this struct, then the extents, then any bytes. */
typedef struct put_envelope {
    int32_t endpoint, is_inline;
    uint32_t note_bytes, extent_count;
} put_envelope;

static bool rides_inline(const sw_comm *comm, size_t size_bytes)
{
    return comm->device->is_host && size_bytes <= INLINE_BYTES;
}

static size_t next_size(size_t size_bytes, size_t done)
{
    return (size_t)sw_min((int64_t)(size_bytes - done), SW_MAX_TRANSFER_BYTES);
}

sw_status sw_transfers_add_spares(sw_comm *comm)
{
    size_t count = TRANSFERS_A_BATCH;
    sw_transfer_batch *batch = sw_calloc(1, sizeof *batch + count * sizeof(sw_transfer));
    if (!batch) return SW_ERR_MEMORY;
    batch->next = comm->transfer_batches;
    comm->transfer_batches = batch;
    for (size_t i = 0; i + 1 < count; i++) batch->transfers[i].next = &batch->transfers[i + 1];
    comm->spare_transfers = batch->transfers;
    return SW_OK;
}

static sw_status enqueue(sw_comm *comm, sw_transfer_queue *queue, sw_transfer wanted)
{
    if (!comm->spare_transfers) SW_TRY(sw_transfers_add_spares(comm));
    sw_transfer *transfer = comm->spare_transfers;
    comm->spare_transfers = transfer->next;
    *transfer = wanted;
    transfer->next = NULL;
    *(queue->first ? &queue->last->next : &queue->first) = transfer;
    queue->last = transfer;
    return SW_OK;
}

static sw_transfer dequeue(sw_comm *comm, sw_transfer_queue *queue)
{
    sw_transfer *transfer = queue->first;
    queue->first = transfer->next;
    transfer->next = comm->spare_transfers;
    comm->spare_transfers = transfer;
    return *transfer;
}

static void count_bytes(sw_comm *comm, bool is_send, size_t size_bytes)
{
    *(is_send ? &comm->stats.bytes_sent : &comm->stats.bytes_received) += (int64_t)size_bytes;
}

static void trace(sw_comm *comm, bool is_send, int peer, size_t size_bytes, double start_s)
{
    sw_comm_trace(comm, (sw_traced){is_send ? SW_TRACK_SEND : SW_TRACK_RECEIVE, "transfer", NULL,
                                    start_s, peer, (int64_t)size_bytes});
}

static void note_inline(sw_comm *comm, bool is_send, int peer, size_t size_bytes)
{
    count_bytes(comm, is_send, size_bytes);
    if (comm->trace && size_bytes > 0) trace(comm, is_send, peer, size_bytes, sw_now_s());
}

static sw_status start_transfer(sw_comm *comm, sw_transfer wanted)
{
    sw_transfer_queue *queue = &comm->peers[wanted.peer].transfers[wanted.is_send];
    if (!queue->first) queue->first_since_s = sw_now_s();
    SW_TRY(enqueue(comm, queue, wanted));
    comm->transfer_count++;
    count_bytes(comm, wanted.is_send, wanted.size_bytes);
    return comm->carrier->start(comm->carrier, queue->last);
}

static sw_status start_in_parts(sw_comm *comm, sw_transfer whole)
{
    for (size_t done = 0; done < whole.size_bytes; done += SW_MAX_TRANSFER_BYTES) {
        sw_transfer part = whole;
        part.data += done;
        part.size_bytes = next_size(whole.size_bytes, done);
        ++*whole.pending;
        SW_TRY(start_transfer(comm, part));
    }
    return SW_OK;
}

static sw_status locate(const sw_comm *comm, int from, int window, extent place, char **out)
{
    *out = sw_window_find(comm, window, place.offset_bytes, place.size_bytes);
    return *out ? SW_OK : SW_FAIL(SW_ERR_MISMATCH, "rank %d named memory that isn't there", from);
}

/* Copies between peers. */

/* The copy is on the transfer stream. A put's `size_bytes` is that of its envelope. */
static sw_status await_copy(sw_comm *comm, sw_transfer copy)
{
    copy.mark = comm->device->mark(comm->device, SW_TRANSFER);
    SW_TRY(enqueue(comm, &comm->copies, copy));
    comm->transfer_count++;
    return SW_OK;
}

static sw_status finish_copies(sw_comm *comm, bool *moved)
{
    while (comm->copies.first && sw_comm_has_passed(comm, comm->copies.first->mark)) {
        SW_TRY(comm->device->status(comm->device));
        sw_transfer copy = dequeue(comm, &comm->copies);
        comm->transfer_count--;
        --*copy.pending;
        *moved = true;
        if (!copy.is_send) continue;
        sw_byte_queue *envelopes = &comm->copied_envelopes;
        sw_message_send(comm, copy.peer, SW_MESSAGE_PUT, copy.window,
                        (sw_bytes){envelopes->bytes + envelopes->start, copy.size_bytes},
                        (sw_bytes){0});
        envelopes->start += copy.size_bytes;
    }
    return SW_OK;
}

/* Reads. */

static sw_status request_or_hold(sw_comm *comm, sw_transfer read, bool *moved)
{
    if (!sw_comm_has_passed(comm, read.mark)) return enqueue(comm, &comm->held_reads, read);
    *moved = true;
    const char *from =
        sw_peers_find(comm, read.window, read.peer, read.offset_bytes, read.size_bytes);
    if (from) {
        comm->device->copy(comm->device, SW_TRANSFER, read.data, from, read.size_bytes);
        count_bytes(comm, false, read.size_bytes);
        return await_copy(comm, read);
    }
    extent place = {read.offset_bytes, read.size_bytes};
    SW_TRY(enqueue(comm, &comm->peers[read.peer].requested, read));
    comm->transfer_count++;
    sw_message_send(comm, read.peer, SW_MESSAGE_READ, read.window, (sw_bytes){&place, sizeof place},
                    (sw_bytes){0});
    return SW_OK;
}

static sw_status start_held_reads(sw_comm *comm, bool *moved)
{
    sw_transfer_queue held = comm->held_reads;
    comm->held_reads.first = NULL;
    while (held.first && comm->failure == SW_OK)
        SW_TRY(request_or_hold(comm, dequeue(comm, &held), moved));
    return SW_OK;
}

void sw_window_read_after(sw_comm *comm, sw_mark mark, const sw_window *window, int rank,
                          size_t offset_bytes, size_t size_bytes, void *to, int *pending)
{
    const char *in_place = sw_window_at(comm, window, rank, offset_bytes);
    if (in_place) {
        comm->device->copy(comm->device, SW_COMPUTE, to, in_place, size_bytes);
        return;
    }
    for (size_t done = 0; done < size_bytes; done += SW_MAX_TRANSFER_BYTES) {
        sw_transfer read = {.peer = rank,
                            .data = (char *)to + done,
                            .size_bytes = next_size(size_bytes, done),
                            .pending = pending,
                            .mark = mark,
                            .window = window->id,
                            .offset_bytes = offset_bytes + done};
        ++*pending; /* stays up after a failure, so that no wait ends as if the bytes had come */
        if (comm->failure != SW_OK) return;
        bool moved;
        sw_status status = request_or_hold(comm, read, &moved);
        if (status != SW_OK) sw_comm_fail_locally(comm, status);
    }
    if (comm->transport->needs_polling || !comm->device->is_host) sw_comm_wake_service(comm);
}

void sw_window_read(sw_comm *comm, const sw_window *window, int rank, size_t offset_bytes,
                    size_t size_bytes, void *to, int *pending)
{
    sw_window_read_after(comm, sw_comm_mark(comm), window, rank, offset_bytes, size_bytes, to,
                         pending);
}

static sw_status reply(sw_comm *comm, int from, int window, extent place)
{
    char *data;
    SW_TRY(locate(comm, from, window, place, &data));
    bool is_inline = rides_inline(comm, place.size_bytes);
    if (is_inline)
        note_inline(comm, true, from, place.size_bytes);
    else
        SW_TRY(start_transfer(comm, (sw_transfer){.peer = from,
                                                  .is_send = true,
                                                  .data = data,
                                                  .size_bytes = place.size_bytes}));
    sw_message_send(comm, from, SW_MESSAGE_REPLY, 0,
                    (sw_bytes){data, is_inline ? place.size_bytes : 0}, (sw_bytes){0});
    return SW_OK;
}

static sw_status take_reply(sw_comm *comm, int from, sw_bytes message)
{
    sw_transfer read = dequeue(comm, &comm->peers[from].requested);
    comm->transfer_count--;
    if (message.size == 0) return start_transfer(comm, read);
    memcpy(read.data, message.data, message.size);
    note_inline(comm, false, from, message.size);
    --*read.pending;
    return SW_OK;
}

/* Puts. */

static size_t padded(size_t note_bytes)
{
    return (size_t)sw_round_up((int64_t)note_bytes, sizeof(put_envelope));
}

static sw_status begin_envelope(sw_buffer *out, const sw_put *put, size_t extent_count,
                                bool is_inline)
{
    put_envelope head = {put->endpoint->id, is_inline, (uint32_t)put->note.size,
                         (uint32_t)extent_count};
    size_t size_bytes = sizeof head + padded(put->note.size);
    SW_TRY(sw_buffer_resize(out, size_bytes));
    memset(out->data, 0, size_bytes);
    memcpy(out->data, &head, sizeof head);
    memcpy(out->data + sizeof head, put->note.data, put->note.size);
    for (const sw_put_piece *piece = put->pieces; piece < put->pieces + extent_count; piece++)
        SW_TRY(
            sw_buffer_append(out, &(extent){piece->to_bytes, piece->size_bytes}, sizeof(extent)));
    return SW_OK;
}

static char *peer_place(const sw_comm *comm, const sw_put *put, const sw_put_piece *piece)
{
    return sw_peers_find(comm, put->to->id, put->rank, piece->to_bytes, piece->size_bytes);
}

static bool is_in_reach(const sw_comm *comm, const sw_put *put)
{
    for (size_t i = 0; i < put->piece_count; i++)
        if (!peer_place(comm, put, &put->pieces[i])) return false;
    return put->piece_count > 0;
}

static sw_status copy_to_peer(sw_comm *comm, const sw_put *put, int *pending)
{
    SW_TRY(begin_envelope(&comm->envelope, put, 0, false));
    char *kept = sw_queue_extend(&comm->copied_envelopes, comm->envelope.size);
    if (!kept) return SW_ERR_MEMORY;
    memcpy(kept, comm->envelope.data, comm->envelope.size);
    for (const sw_put_piece *piece = put->pieces; piece < put->pieces + put->piece_count; piece++) {
        comm->device->copy(comm->device, SW_TRANSFER, peer_place(comm, put, piece),
                           sw_window_at(comm, put->from, comm->rank, piece->from_bytes),
                           piece->size_bytes);
        count_bytes(comm, true, piece->size_bytes);
    }
    ++*pending;
    return await_copy(comm, (sw_transfer){.peer = put->rank,
                                          .is_send = true,
                                          .size_bytes = comm->envelope.size,
                                          .pending = pending,
                                          .window = put->to->id});
}

static sw_status send_put(sw_comm *comm, const sw_put *put, int *pending)
{
    if (is_in_reach(comm, put)) return copy_to_peer(comm, put, pending);
    size_t total_bytes = 0;
    for (size_t i = 0; i < put->piece_count; i++) total_bytes += put->pieces[i].size_bytes;
    bool is_mapped = sw_window_at(comm, put->to, put->rank, 0) != NULL;
    bool is_inline = !is_mapped && rides_inline(comm, total_bytes);
    SW_TRY(begin_envelope(&comm->envelope, put, is_mapped ? 0 : put->piece_count, is_inline));
    for (const sw_put_piece *piece = put->pieces; piece < put->pieces + put->piece_count; piece++) {
        char *data = sw_window_at(comm, put->from, comm->rank, piece->from_bytes);
        if (is_mapped)
            memcpy(sw_window_at(comm, put->to, put->rank, piece->to_bytes), data,
                   piece->size_bytes);
        else if (is_inline)
            SW_TRY(sw_buffer_append(&comm->envelope, data, piece->size_bytes));
        else
            SW_TRY(start_in_parts(comm, (sw_transfer){.peer = put->rank,
                                                      .is_send = true,
                                                      .data = data,
                                                      .size_bytes = piece->size_bytes,
                                                      .pending = pending}));
    }
    if (is_inline) note_inline(comm, true, put->rank, total_bytes);
    sw_message_send(comm, put->rank, SW_MESSAGE_PUT, put->to->id,
                    (sw_bytes){comm->envelope.data, comm->envelope.size}, (sw_bytes){0});
    return SW_OK;
}

void sw_transfers_put(sw_comm *comm, const sw_put *put, int *pending)
{
    comm->puts.sent++;
    sw_status status = comm->failure == SW_OK ? send_put(comm, put, pending) : SW_OK;
    if (status != SW_OK) sw_comm_fail_locally(comm, status);
}

static sw_status take_put(sw_comm *comm, int from, int window, const put_envelope *head)
{
    const extent *places = (const void *)((const char *)(head + 1) + padded(head->note_bytes));
    const char *bytes = (const char *)(places + head->extent_count), *first_byte = bytes;
    comm->puts.taken++;
    sw_endpoint *endpoint = sw_endpoint_find(comm, head->endpoint);
    int *pending = endpoint ? sw_endpoint_expect(endpoint, from, head + 1) : NULL;
    if (!pending) return SW_FAIL(SW_ERR_MISMATCH, "rank %d sent data that nothing expects", from);
    ++*pending; /* stays up after a failure, so that no wait ends as if the bytes had come */
    for (const extent *place = places; place < places + head->extent_count; place++) {
        char *to;
        SW_TRY(locate(comm, from, window, *place, &to));
        if (head->is_inline) {
            memcpy(to, bytes, place->size_bytes);
            bytes += place->size_bytes;
        } else {
            SW_TRY(start_in_parts(comm, (sw_transfer){.peer = from,
                                                      .data = to,
                                                      .size_bytes = place->size_bytes,
                                                      .pending = pending}));
        }
    }
    --*pending;
    note_inline(comm, false, from, (size_t)(bytes - first_byte));
    return SW_OK;
}

sw_status sw_transfers_receive(sw_comm *comm, int from, sw_message_kind kind, int id,
                               sw_bytes message)
{
    if (kind == SW_MESSAGE_READ) return reply(comm, from, id, *(const extent *)message.data);
    if (kind == SW_MESSAGE_REPLY) return take_reply(comm, from, message);
    return take_put(comm, from, id, message.data);
}

static sw_status advance_queue(sw_comm *comm, sw_transfer_queue *queue, bool *moved)
{
    while (queue->first) {
        sw_transfer *transfer = queue->first;
        bool stepped, done;
        SW_TRY(comm->carrier->advance(comm->carrier, transfer, &stepped, &done));
        *moved |= stepped;
        if (!done) break;
        if (transfer->pending) --*transfer->pending;
        comm->transfer_count--;
        trace(comm, transfer->is_send, transfer->peer, transfer->size_bytes, queue->first_since_s);
        queue->first_since_s = sw_now_s();
        dequeue(comm, queue);
    }
    return SW_OK;
}

sw_status sw_transfers_advance(sw_comm *comm, bool *moved)
{
    SW_TRY(start_held_reads(comm, moved));
    if (comm->failure == SW_OK) SW_TRY(finish_copies(comm, moved));
    for (int rank = 0; rank < comm->size && comm->transfer_count > 0; rank++)
        for (int is_send = 0; is_send < 2 && comm->failure == SW_OK; is_send++)
            SW_TRY(advance_queue(comm, &comm->peers[rank].transfers[is_send], moved));
    return SW_OK;
}

static bool reads_nothing(void *context)
{
    const sw_comm *comm = context;
    for (int rank = 0; rank < comm->size; rank++)
        if (comm->peers[rank].transfers[false].first || comm->peers[rank].requested.first)
            return false;
    for (sw_endpoint *endpoint = comm->endpoints; endpoint; endpoint = endpoint->next)
        if (sw_votes_are_open(endpoint) || !endpoint->ops->is_idle(endpoint)) return false;
    return !comm->held_reads.first && !comm->copies.first;
}

sw_status sw_transfers_await(sw_comm *comm, const char *call, sw_put_counts *puts)
{
    sw_comm_lock(comm);
    for (sw_endpoint *endpoint = comm->endpoints; endpoint; endpoint = endpoint->next)
        sw_votes_abandon(endpoint);
    sw_status status = sw_comm_wait(comm, &(sw_wait){call, reads_nothing, NULL, comm});
    *puts = comm->puts;
    sw_comm_unlock(comm);
    return status;
}

void sw_transfers_free(sw_comm *comm)
{
    while (comm->transfer_batches) {
        sw_transfer_batch *batch = comm->transfer_batches;
        comm->transfer_batches = batch->next;
        sw_free(batch);
    }
}

static bool has_arrived(void *pending)
{
    return *(int *)pending == 0;
}

sw_status sw_window_await(sw_comm *comm, const char *call, int *pending)
{
    return sw_comm_wait(comm, &(sw_wait){call, has_arrived, NULL, pending});
}
