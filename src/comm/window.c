/* Reading another rank's memory. The reader starts a receive and asks; the owner's service thread
 * answers at once with a send, so both ends start their transfers in the same order. */
#include <sys/mman.h>

#include "base/memory.h"
#include "base/numbers.h"
#include "comm/state.h"

#define PAGE_BYTES 4096
/* More than a step has under way, whatever its timing, so that a steady one allocates nothing. */
#define TRANSFERS_A_PEER 64

typedef struct read_request {
    uint64_t offset_bytes, size_bytes;
} read_request;

static sw_status allocate(sw_comm *comm, sw_window *window, size_t start_bytes)
{
    /* What one process alone uses is better off in private memory, which gets huge pages. */
    if (comm->mapped_size <= 1 || window->sharer_count == 0) {
        SW_TRY(sw_reservation_init(&window->reservation, comm->device, window->size_bytes,
                                   start_bytes));
        window->memory = window->reservation.start.memory;
        return SW_OK;
    }
    void *mapping;
    window->mapping_bytes = window->size_bytes * (size_t)(comm->mapped_size / window->sharer_count);
    SW_TRY(comm->transport->ops->map(comm->transport, window->mapping_bytes, &mapping));
    window->mapping = mapping;
    window->memory = sw_window_at(comm, window, comm->rank, 0);
    return SW_OK;
}

static sw_status open_window(sw_comm *comm, sw_call call, size_t size_bytes, size_t start_bytes,
                             int sharer_count, sw_window *window)
{
    sw_comm_lock(comm);
    *window = (sw_window){
        .id = ++comm->window_count,
        .size_bytes = (size_t)sw_round_up(sw_max((int64_t)size_bytes, 1), PAGE_BYTES),
        .sharer_count = sharer_count,
        .next = comm->windows,
    };
    comm->windows = window;
    sw_status status = allocate(comm, window, start_bytes);
    sw_comm_unlock(comm);
    return sw_agree(comm, call, status);
}

sw_status sw_window_open(sw_comm *comm, sw_call call, size_t size_bytes, int sharer_count,
                         sw_window *window)
{
    return open_window(comm, call, size_bytes, size_bytes, sharer_count, window);
}

sw_status sw_window_reserve(sw_comm *comm, sw_call call, size_t size_bytes, size_t start_bytes,
                            bool is_seldom_read, sw_window *window)
{
    return open_window(comm, call, size_bytes, start_bytes, is_seldom_read ? 0 : 1, window);
}

void sw_window_discard(const sw_comm *comm, sw_window *window)
{
    if (comm->device->is_host && window->memory)
        madvise(window->memory, window->size_bytes, window->mapping ? MADV_REMOVE : MADV_DONTNEED);
}

sw_status sw_window_claim(sw_window *window, size_t offset_bytes, size_t size_bytes)
{
    if (window->mapping) return SW_OK;
    return sw_reservation_claim(&window->reservation, offset_bytes, size_bytes);
}

static bool may_free_buffers(const sw_comm *comm)
{
    return comm->failure == SW_OK || comm->transfer_count == 0 || !comm->carrier->keeps_buffers;
}

void sw_comm_free_buffer(sw_comm *comm, void *memory, size_t size_bytes)
{
    if (may_free_buffers(comm)) comm->device->free(comm->device, memory, size_bytes);
}

void sw_comm_free_reservation(sw_comm *comm, sw_reservation *reservation)
{
    sw_reservation_free(reservation, may_free_buffers(comm));
}

void sw_window_close(sw_comm *comm, sw_window *window)
{
    if (window->id == 0) return;
    sw_window **link = &comm->windows;
    while (*link != window) link = &(*link)->next;
    *link = window->next;
    /* After a failure the others may still be computing with it. */
    if (window->mapping)
        comm->transport->ops->unmap(comm->transport, window->mapping, window->mapping_bytes,
                                    comm->failure == SW_OK);
    else
        sw_comm_free_reservation(comm, &window->reservation);
    *window = (sw_window){0};
}

char *sw_window_at(const sw_comm *comm, const sw_window *window, int rank, size_t offset_bytes)
{
    if (window->mapping) {
        int run = comm->mapped_size;
        if (rank / run != comm->rank / run) return NULL;
        return window->mapping + window->size_bytes * (size_t)(rank % run / window->sharer_count) +
               offset_bytes;
    }
    return rank == comm->rank ? sw_reservation_at(&window->reservation, offset_bytes, 1) : NULL;
}

static sw_status add_spare_transfers(sw_comm *comm)
{
    size_t count = TRANSFERS_A_PEER * (size_t)comm->size;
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
    if (!comm->spare_transfers) SW_TRY(add_spare_transfers(comm));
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

static sw_status start_transfer(sw_comm *comm, sw_transfer wanted)
{
    sw_transfer_queue *queue = &comm->peers[wanted.peer].transfers[wanted.is_send];
    if (!queue->first) queue->first_since_s = sw_now_s();
    SW_TRY(enqueue(comm, queue, wanted));
    comm->transfer_count++;
    *(wanted.is_send ? &comm->stats.bytes_sent : &comm->stats.bytes_received) +=
        (int64_t)wanted.size_bytes;
    return comm->carrier->start(comm->carrier, queue->last);
}

static sw_status start_or_hold(sw_comm *comm, sw_transfer read, bool *moved)
{
    if (!comm->device->has_passed(comm->device, read.mark))
        return enqueue(comm, &comm->held_reads, read);
    read_request request = {read.offset_bytes, read.size_bytes};
    SW_TRY(start_transfer(comm, read));
    sw_message_send(comm, read.peer, SW_MESSAGE_READ, read.window,
                    (sw_bytes){&request, sizeof request}, (sw_bytes){0});
    *moved = true;
    return SW_OK;
}

static sw_status start_held_reads(sw_comm *comm, bool *moved)
{
    sw_transfer_queue held = comm->held_reads;
    comm->held_reads.first = NULL;
    while (held.first && comm->failure == SW_OK)
        SW_TRY(start_or_hold(comm, dequeue(comm, &held), moved));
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
        size_t rest = size_bytes - done;
        sw_transfer read = {.peer = rank,
                            .data = (char *)to + done,
                            .size_bytes =
                                rest < SW_MAX_TRANSFER_BYTES ? rest : SW_MAX_TRANSFER_BYTES,
                            .pending = pending,
                            .mark = mark,
                            .window = window->id,
                            .offset_bytes = offset_bytes + done};
        ++*pending; /* stays up after a failure, so that no wait ends as if the bytes had come */
        if (comm->failure != SW_OK) return;
        bool moved;
        sw_status status = start_or_hold(comm, read, &moved);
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

sw_status sw_window_serve(sw_comm *comm, int from, int id, sw_bytes message)
{
    const read_request *request = message.data;
    const sw_window *window = comm->windows;
    while (window && window->id != id) window = window->next;
    char *data = !window           ? NULL
                 : window->mapping ? window->memory + request->offset_bytes
                                   : sw_reservation_at(&window->reservation, request->offset_bytes,
                                                       request->size_bytes);
    if (!data) return SW_FAIL(SW_ERR_MISMATCH, "rank %d asked for memory that isn't there", from);
    return start_transfer(
        comm, (sw_transfer){
                  .peer = from, .is_send = true, .data = data, .size_bytes = request->size_bytes});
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
        sw_comm_trace(comm, (sw_traced){transfer->is_send ? SW_TRACK_SEND : SW_TRACK_RECEIVE,
                                        "transfer", NULL, queue->first_since_s, transfer->peer,
                                        (int64_t)transfer->size_bytes});
        queue->first_since_s = sw_now_s();
        dequeue(comm, queue);
    }
    return SW_OK;
}

sw_status sw_transfers_advance(sw_comm *comm, bool *moved)
{
    SW_TRY(start_held_reads(comm, moved));
    if (comm->carrier->poll && comm->failure == SW_OK)
        SW_TRY(comm->carrier->poll(comm->carrier, moved));
    for (int rank = 0; rank < comm->size && comm->transfer_count > 0; rank++)
        for (int is_send = 0; is_send < 2 && comm->failure == SW_OK; is_send++)
            SW_TRY(advance_queue(comm, &comm->peers[rank].transfers[is_send], moved));
    return SW_OK;
}

static bool reads_nothing(void *context)
{
    const sw_comm *comm = context;
    for (int rank = 0; rank < comm->size; rank++)
        if (comm->peers[rank].transfers[false].first) return false;
    return !comm->held_reads.first;
}

sw_status sw_transfers_await(sw_comm *comm, const char *call)
{
    sw_comm_lock(comm);
    sw_status status = sw_comm_wait(comm, &(sw_wait){call, reads_nothing, NULL, comm});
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
