/* Reading another rank's memory. The reader starts a receive and asks; the owner's service thread
 * answers at once with a send, so both ends start their transfers in the same order. */
#include "base/memory.h"
#include "base/numbers.h"
#include "comm/state.h"

#define PAGE_BYTES 4096
/* More than a step has under way, whatever its timing, so that a steady one allocates nothing. */
#define TRANSFERS_A_PEER 64

typedef struct read_request {
    uint64_t offset_bytes, size_bytes;
} read_request;

static sw_status allocate(sw_comm *comm, sw_window *window)
{
    /* What one process alone uses is better off in private memory, which gets huge pages. */
    if (!comm->maps_memory || comm->size == 1) {
        window->memory = comm->device->alloc(window->size_bytes);
        return window->memory ? SW_OK : SW_ERR_MEMORY;
    }
    void *mapping;
    window->mapping_bytes = window->size_bytes * (size_t)(comm->size / window->sharer_count);
    SW_TRY(comm->transport->ops->map(comm->transport, window->mapping_bytes, &mapping));
    window->mapping = mapping;
    window->memory = sw_window_memory(comm, window, comm->rank);
    return SW_OK;
}

sw_status sw_window_open(sw_comm *comm, sw_call call, size_t size_bytes, int sharer_count,
                         sw_window *window)
{
    sw_comm_lock(comm);
    *window = (sw_window){
        .id = ++comm->window_count,
        .size_bytes = (size_t)sw_round_up(sw_max((int64_t)size_bytes, 1), PAGE_BYTES),
        .sharer_count = sharer_count,
        .next = comm->windows,
    };
    comm->windows = window;
    sw_status status = allocate(comm, window);
    sw_comm_unlock(comm);
    return sw_agree(comm, call, status);
}

void sw_comm_free_buffer(sw_comm *comm, void *memory, size_t size_bytes)
{
    if (comm->failure != SW_OK && comm->transfer_count > 0 && comm->transport->keeps_buffers)
        return;
    comm->device->free(memory, size_bytes);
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
        sw_comm_free_buffer(comm, window->memory, window->size_bytes);
    *window = (sw_window){0};
}

char *sw_window_memory(const sw_comm *comm, const sw_window *window, int rank)
{
    if (window->mapping)
        return window->mapping + window->size_bytes * (size_t)(rank / window->sharer_count);
    return rank == comm->rank ? window->memory : NULL;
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

static sw_status start_transfer(sw_comm *comm, sw_transfer wanted)
{
    if (!comm->spare_transfers) SW_TRY(add_spare_transfers(comm));
    sw_transfer *transfer = comm->spare_transfers;
    comm->spare_transfers = transfer->next;
    *transfer = wanted;

    sw_transfer_queue *queue = &comm->peers[wanted.peer].transfers[wanted.is_send];
    *(queue->first ? &queue->last->next : &queue->first) = transfer;
    queue->last = transfer;
    comm->transfer_count++;
    *(wanted.is_send ? &comm->stats.bytes_sent : &comm->stats.bytes_received) +=
        (int64_t)wanted.size_bytes;
    const sw_transport_ops *ops = comm->transport->ops;
    return ops->start ? ops->start(comm->transport, transfer) : SW_OK;
}

void sw_window_read(sw_comm *comm, const sw_window *window, int rank, size_t offset_bytes,
                    size_t size_bytes, void *to, int *pending)
{
    const char *in_place = sw_window_memory(comm, window, rank);
    if (in_place) {
        comm->device->copy(to, in_place + offset_bytes, size_bytes);
        return;
    }
    for (size_t done = 0; done < size_bytes; done += SW_MAX_TRANSFER_BYTES) {
        size_t rest = size_bytes - done;
        read_request request = {offset_bytes + done,
                                rest < SW_MAX_TRANSFER_BYTES ? rest : SW_MAX_TRANSFER_BYTES};
        ++*pending; /* stays up after a failure, so that no wait ends as if the bytes had come */
        if (comm->failure != SW_OK) return;
        sw_status status = start_transfer(comm, (sw_transfer){.peer = rank,
                                                              .data = (char *)to + done,
                                                              .size_bytes = request.size_bytes,
                                                              .pending = pending});
        if (status != SW_OK) sw_comm_fail_locally(comm, status);
        sw_message_send(comm, rank, SW_MESSAGE_READ, window->id,
                        (sw_bytes){&request, sizeof request}, (sw_bytes){0});
    }
    if (comm->transport->needs_polling) sw_comm_wake_service(comm);
}

sw_status sw_window_serve(sw_comm *comm, int from, int id, sw_bytes message)
{
    const read_request *request = message.data;
    const sw_window *window = comm->windows;
    while (window && window->id != id) window = window->next;
    if (!window || request->offset_bytes + request->size_bytes > window->size_bytes)
        return SW_FAIL(SW_ERR_MISMATCH, "rank %d asked for memory that isn't there", from);
    return start_transfer(comm, (sw_transfer){.peer = from,
                                              .is_send = true,
                                              .data = window->memory + request->offset_bytes,
                                              .size_bytes = request->size_bytes});
}

static sw_status advance_queue(sw_comm *comm, sw_transfer_queue *queue, bool *moved)
{
    while (queue->first) {
        sw_transfer *transfer = queue->first;
        bool stepped, done;
        SW_TRY(comm->transport->ops->advance(comm->transport, transfer, &stepped, &done));
        *moved |= stepped;
        if (!done) break;
        if (transfer->pending) --*transfer->pending;
        comm->transfer_count--;
        queue->first = transfer->next;
        transfer->next = comm->spare_transfers;
        comm->spare_transfers = transfer;
    }
    return SW_OK;
}

sw_status sw_transfers_advance(sw_comm *comm, bool *moved)
{
    for (int rank = 0; rank < comm->size && comm->transfer_count > 0; rank++)
        for (int is_send = 0; is_send < 2 && comm->failure == SW_OK; is_send++)
            SW_TRY(advance_queue(comm, &comm->peers[rank].transfers[is_send], moved));
    return SW_OK;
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
