#include <string.h>

#include "base/memory.h"
#include "comm/state.h"

#define TRIAL_WINDOW 0

/* Only the caller's thread adds and removes them. */
struct sw_share {
    int window;
    size_t size_bytes;
    bool is_pinned;
    sw_memory_handle handle;
    char *own;
    bool is_closed, is_unmapped;
    int mapper_count; /* the peers that have yet to unmap `own` */
    int place_count;
    sw_share *next;
    char *mapped[]; /* by a rank's place on the host */
};

static sw_share *find(const sw_comm *comm, int window)
{
    sw_share *share = comm->shares;
    while (share && share->window != window) share = share->next;
    return share;
}

static sw_status offer(sw_comm *comm, int window, size_t size_bytes, bool is_pinned)
{
    const sw_device *device = comm->device;
    sw_share *share = sw_calloc(1, sizeof *share + (size_t)comm->reached_size * sizeof(char *));
    if (!share) return SW_ERR_MEMORY;
    *share = (sw_share){window,
                        size_bytes,
                        is_pinned,
                        .mapper_count = comm->reached_size - 1,
                        .place_count = comm->reached_size,
                        .next = comm->shares};
    share->own = (is_pinned ? device->alloc_shared_pinned
                            : device->alloc_shared)(device, size_bytes, &share->handle);
    sw_comm_lock(comm);
    comm->shares = share;
    sw_comm_unlock(comm);
    return share->own ? SW_OK : SW_ERR_MEMORY;
}

static void release_own(const sw_device *device, const sw_share *share)
{
    if (share->own && share->is_pinned)
        device->close_shared_pinned(device, share->own, share->size_bytes, &share->handle);
    else if (share->own)
        device->free_shared(device, share->own);
}

static void release_mapped(const sw_device *device, const sw_share *share, char *mapped)
{
    if (mapped && share->is_pinned)
        device->close_shared_pinned(device, mapped, share->size_bytes, NULL);
    else if (mapped)
        device->close_shared(device, mapped);
}

static sw_status map_peers(sw_comm *comm, sw_share *share)
{
    const sw_device *device = comm->device;
    sw_group host = sw_group_around(comm->rank, comm->reached_size);
    for (int place = 0; place < host.count; place++) {
        if (host.first + place == comm->rank) continue;
        share->mapped[place] =
            (share->is_pinned ? device->open_shared_pinned : device->open_shared)(
                device, sw_exchanged(comm, host.first + place).data);
        if (!share->mapped[place]) return SW_ERR_UNSUPPORTED;
    }
    return SW_OK;
}

sw_status sw_share_open(sw_comm *comm, sw_call call, int window, size_t size_bytes, bool is_pinned,
                        char **memory)
{
    SW_TRY(sw_agree(comm, call, offer(comm, window, size_bytes, is_pinned)));
    sw_share *share = find(comm, window);
    SW_TRY(sw_exchange(comm, call, (sw_bytes){&share->handle, sizeof share->handle}, false));
    *memory = share->own;
    return sw_agree(comm, call, map_peers(comm, share));
}

void sw_share_close(sw_comm *comm, int window)
{
    sw_share *share = find(comm, window);
    if (share) share->is_closed = true;
}

void sw_peers_hear_unmapped(sw_comm *comm, int window)
{
    sw_share *share = find(comm, window);
    if (share) share->mapper_count--;
}

char *sw_peers_find(const sw_comm *comm, int window, int rank, size_t offset_bytes,
                    size_t size_bytes)
{
    int run = comm->reached_size;
    const sw_share *share = rank / run == comm->rank / run ? find(comm, window) : NULL;
    if (!share || offset_bytes + size_bytes > share->size_bytes) return NULL;
    return share->mapped[rank % run] + offset_bytes;
}

static void release_all_mapped(const sw_comm *comm, sw_share *share)
{
    for (int place = 0; place < share->place_count; place++)
        release_mapped(comm->device, share, share->mapped[place]);
}

/* Locked, but drops the lock meanwhile, as does the next. */
static void unmap_peers(sw_comm *comm, sw_share *share)
{
    sw_group host = sw_group_around(comm->rank, comm->reached_size);
    sw_comm_unlock(comm);
    release_all_mapped(comm, share);
    sw_comm_lock(comm);
    share->is_unmapped = true;
    for (int rank = host.first; rank < host.first + host.count; rank++)
        if (rank != comm->rank)
            sw_message_send(comm, rank, SW_MESSAGE_UNMAPPED, share->window, (sw_bytes){0},
                            (sw_bytes){0});
}

static void free_own(sw_comm *comm, sw_share **link)
{
    sw_share *share = *link;
    *link = share->next;
    sw_comm_unlock(comm);
    release_own(comm->device, share);
    sw_free(share);
    sw_comm_lock(comm);
}

void sw_peers_tidy(sw_comm *comm, bool is_last)
{
    if (!comm->shares) return;
    sw_comm_lock(comm);
    for (sw_share **link = &comm->shares, *share; (share = *link) && comm->failure == SW_OK;) {
        if ((share->is_closed || is_last) && !share->is_unmapped) unmap_peers(comm, share);
        if (share->is_closed && share->is_unmapped && share->mapper_count == 0)
            free_own(comm, link);
        else
            link = &share->next;
    }
    sw_comm_unlock(comm);
}

void sw_peers_unmap_all(sw_comm *comm)
{
    for (sw_share *share = comm->shares; share; share = share->next)
        if (!share->is_unmapped) release_all_mapped(comm, share);
}

void sw_peers_free(sw_comm *comm, bool clean)
{
    for (sw_share *share; (share = comm->shares); sw_free(share)) {
        comm->shares = share->next;
        if (clean) release_own(comm->device, share);
    }
}

sw_status sw_peers_start(sw_comm *comm, sw_call call, bool *has_failed)
{
    char *memory;
    comm->reached_size = comm->transport->host_size;
    *has_failed = false;
    if (comm->reached_size == 1) return SW_OK;
    *has_failed = sw_share_open(comm, call, TRIAL_WINDOW, 1, false, &memory) != SW_OK;
    char why[SW_ERROR_CAPACITY];
    memcpy(why, sw_last_error(), strlen(sw_last_error()) + 1);
    sw_peers_tidy(comm, true);
    SW_TRY(sw_rendezvous(comm, call));
    sw_comm_lock(comm);
    if (comm->shares) free_own(comm, &comm->shares);
    if (*has_failed) comm->reached_size = 1;
    sw_comm_unlock(comm);
    if (*has_failed) (void)sw_set_error(SW_ERR_UNSUPPORTED, why);
    return SW_OK;
}
