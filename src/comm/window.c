/* Memory that other ranks reach: in place if they map it, and otherwise by transfers. */
#include <sys/mman.h>
#include <unistd.h>

#include "base/numbers.h"
#include "comm/state.h"

#define PAGE_BYTES 4096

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

static sw_status share(sw_comm *comm, sw_call call, sw_window *window, size_t start_bytes,
                       bool is_pinned)
{
    sw_status status =
        sw_share_open(comm, call, window->id, start_bytes, is_pinned, &window->memory);
    window->reservation =
        (sw_reservation){comm->device, {.size_bytes = start_bytes, .memory = window->memory}};
    return status;
}

static sw_status open_window(sw_comm *comm, sw_call call, size_t size_bytes, size_t start_bytes,
                             int sharer_count, bool is_pinned, sw_window *window)
{
    sw_comm_lock(comm);
    *window = (sw_window){
        .id = ++comm->window_count,
        .size_bytes = (size_t)sw_round_up(sw_max((int64_t)size_bytes, 1), PAGE_BYTES),
        .is_shared = (comm->reached_size > 1 || is_pinned) && start_bytes > 0,
        .sharer_count = sharer_count,
        .next = comm->windows,
    };
    comm->windows = window;
    sw_status status = window->is_shared ? SW_OK : allocate(comm, window, start_bytes);
    sw_comm_unlock(comm);
    return window->is_shared ? share(comm, call, window, start_bytes, is_pinned)
                             : sw_agree(comm, call, status);
}

sw_status sw_window_open(sw_comm *comm, sw_call call, size_t size_bytes, int sharer_count,
                         sw_window *window)
{
    return open_window(comm, call, size_bytes, size_bytes, sharer_count, false, window);
}

/* As a share even where there are no peers, since freeing it waits for the GPU too. */
sw_status sw_window_open_pinned(sw_comm *comm, sw_call call, size_t size_bytes, sw_window *window)
{
    return open_window(comm, call, size_bytes, size_bytes, 1, true, window);
}

sw_status sw_window_reserve(sw_comm *comm, sw_call call, size_t size_bytes, size_t start_bytes,
                            bool is_seldom_read, sw_window *window)
{
    return open_window(comm, call, size_bytes, start_bytes, is_seldom_read ? 0 : 1, false, window);
}

void sw_window_discard(const sw_comm *comm, sw_window *window)
{
    if (comm->device->is_host && window->memory)
        madvise(window->memory, window->size_bytes, window->mapping ? MADV_REMOVE : MADV_DONTNEED);
}

void sw_window_discard_part(const sw_comm *comm, sw_window *window, size_t offset_bytes,
                            size_t size_bytes)
{
    if (!comm->device->is_host || !window->memory) return;
    size_t page_bytes = (size_t)getpagesize();
    char *start = window->memory + offset_bytes;
    size_t lead_bytes = -(uintptr_t)start % page_bytes;
    if (size_bytes > lead_bytes)
        madvise(start + lead_bytes, (size_bytes - lead_bytes) / page_bytes * page_bytes,
                window->mapping ? MADV_REMOVE : MADV_DONTNEED);
}

sw_status sw_window_claim(sw_window *window, size_t offset_bytes, size_t size_bytes)
{
    if (window->mapping) return SW_OK;
    return sw_reservation_claim(&window->reservation, offset_bytes, size_bytes);
}

static bool may_free_buffers(const sw_comm *comm)
{
    if (comm->failure == SW_OK) return true;
    /* After a loss the process goes on, and needs the memory again. */
    bool has_aborted = comm->is_loss && comm->nccl && sw_nccl_link_await_abort(comm->nccl);
    return (has_aborted || sw_cliques_are_free(comm)) &&
           (comm->transfer_count == 0 || !comm->carrier->keeps_buffers);
}

void sw_comm_free_buffer(sw_comm *comm, void *memory, size_t size_bytes)
{
    if (may_free_buffers(comm)) comm->device->free(comm->device, memory, size_bytes);
}

void sw_window_close(sw_comm *comm, sw_window *window)
{
    if (window->id == 0) return;
    sw_window **link = &comm->windows;
    while (*link != window) link = &(*link)->next;
    *link = window->next;
    if (window->is_shared) {
        sw_share_close(comm, window->id);
        window->reservation.start.memory = NULL;
    }
    /* After a failure the others may still be computing with it. */
    if (window->mapping)
        comm->transport->ops->unmap(comm->transport, window->mapping, window->mapping_bytes,
                                    comm->failure == SW_OK);
    else
        sw_reservation_free(&window->reservation, may_free_buffers(comm));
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

char *sw_window_find(const sw_comm *comm, int id, size_t offset_bytes, size_t size_bytes)
{
    const sw_window *window = comm->windows;
    while (window && window->id != id) window = window->next;
    if (!window) return NULL;
    if (window->mapping) return window->memory + offset_bytes;
    return sw_reservation_at(&window->reservation, offset_bytes, size_bytes);
}
