/* Ranks of one host, over cells in shared memory: one kind for control, and one for transfers. */
#include <stdio.h>
#include <sys/mman.h>

#include "base/memory.h"
#include "comm/transport/cells.h"
#include "comm/transport/segment.h"
#include "comm/transport/transport.h"

/* How long the launcher gets to find out how a rank ended, before we go without knowing. */
#define REAP_GRACE_S 1.0
/* Here not knowing ends a job that could have gone on. */
#define REAP_GRACE_FOR_LOSSES_S 20.0

/* However many peers are stopped, each of the others can have a control cell. */
static const sw_cell_sizes control_sizes = {.cell_bytes = 2 << 10,
                                            .cell_count = SW_MOST_CELLS,
                                            .most_a_peer = 16,
                                            .allowance = SW_MOST_CELLS - SW_MAX_LOCAL_RANKS};
static const sw_cell_sizes data_sizes = {.cell_bytes = 64 << 10,
                                         .cell_count = 56,
                                         .most_a_peer = 8,
                                         .allowance = 24,
                                         .is_read_by_peer = true};

typedef struct world_memory {
    sw_doorbell doorbells[SW_MAX_LOCAL_RANKS];
    _Atomic bool left[SW_MAX_LOCAL_RANKS];
    _Atomic int left_count;
    _Alignas(4096) char cells[];
} world_memory;

typedef struct shm_transport {
    sw_transport base;
    int fd;
    bool owns_fd;
    sw_segment *segment;
    world_memory *world;
    size_t world_bytes;
    sw_cells control, data;
    double detached_at_s[SW_MAX_LOCAL_RANKS];
} shm_transport;

static sw_status shm_write_control(sw_transport *base, int peer, const void *data,
                                   size_t size_bytes, size_t *taken_bytes)
{
    *taken_bytes = sw_cells_write(&((shm_transport *)base)->control, peer, data, size_bytes);
    return SW_OK;
}

static sw_status shm_read_control(sw_transport *base, int *peer, void *chunk, size_t *size_bytes)
{
    *size_bytes =
        sw_cells_read(&((shm_transport *)base)->control, peer, chunk, SW_CONTROL_CHUNK_BYTES);
    return SW_OK;
}

static sw_status shm_advance(sw_transport *base, sw_transfer *transfer, bool *moved, bool *done)
{
    sw_cells *cells = &((shm_transport *)base)->data;
    char *rest = transfer->data + transfer->progress;
    size_t rest_bytes = transfer->size_bytes - transfer->progress;
    size_t count = transfer->is_send ? sw_cells_write(cells, transfer->peer, rest, rest_bytes)
                                     : sw_cells_read(cells, &transfer->peer, rest, rest_bytes);
    transfer->progress += count;
    *moved = count > 0;
    *done = count == rest_bytes;
    return SW_OK;
}

static bool shm_has_died(sw_transport *base, int peer, char *how, size_t capacity)
{
    shm_transport *self = (shm_transport *)base;
    sw_segment_rank *record = &self->segment->ranks[peer];
    bool reaped = record->reaped;
    if (!reaped && !sw_segment_has_detached(self->segment, self->fd, peer)) return false;
    if (self->world->left[peer]) return false;

    if (reaped) {
        sw_describe_end(record->wait_status, how, capacity);
    } else {
        if (self->detached_at_s[peer] == 0) self->detached_at_s[peer] = sw_now_s();
        double grace_s = self->segment->survives_losses ? REAP_GRACE_FOR_LOSSES_S : REAP_GRACE_S;
        if (self->segment->has_launcher && sw_now_s() < self->detached_at_s[peer] + grace_s)
            return false;
        snprintf(how, capacity, "died, or exited before the others were done");
    }
    return true;
}

static bool shm_claim_report(sw_transport *base)
{
    int holder = 0;
    return atomic_compare_exchange_strong(&((shm_transport *)base)->segment->reporter, &holder,
                                          base->rank + 1) ||
           holder == base->rank + 1;
}

static sw_status shm_map(sw_transport *base, size_t size_bytes, void **memory)
{
    shm_transport *self = (shm_transport *)base;
    return sw_segment_map_next(self->segment, self->fd, base->rank, size_bytes, memory);
}

static void shm_unmap(sw_transport *base, void *memory, size_t size_bytes, bool discard)
{
    (void)base;
    sw_segment_unmap(memory, size_bytes, discard);
}

static void shm_leave(sw_transport *base, bool clean)
{
    if (clean) ((shm_transport *)base)->world->left[base->rank] = true;
}

static void shm_destroy(sw_transport *base, bool clean)
{
    shm_transport *self = (shm_transport *)base;
    shm_leave(base, clean);
    bool last = clean && ++self->world->left_count == base->size;
    sw_segment_unmap(self->world, self->world_bytes, last);
    sw_segment_close(self->segment);
    if (self->owns_fd) close(self->fd);
    sw_free(self);
}

static const sw_transport_ops shm_ops = {
    .name = "shm",
    .write_control = shm_write_control,
    .read_control = shm_read_control,
    .advance = shm_advance,
    .destroy = shm_destroy,
    .leave = shm_leave,
    .has_died = shm_has_died,
    .claim_report = shm_claim_report,
    .map = shm_map,
    .unmap = shm_unmap,
};

static sw_status join(shm_transport *self, int rank)
{
    if (self->fd < 0) {
        SW_TRY(sw_segment_create(1, false, &self->fd));
        self->owns_fd = true;
    }
    SW_TRY(sw_segment_open(self->fd, &self->segment));
    SW_TRY(sw_segment_attach(self->segment, self->fd, rank));
    int size = self->segment->rank_count;
    self->base = (sw_transport){.ops = &shm_ops,
                                .rank = rank,
                                .size = size,
                                .local_rank = rank,
                                .local_size = size,
                                .host_count = 1,
                                .host_size = size,
                                .mapped_size = size};
    size_t control_bytes = sw_cells_shared_bytes(control_sizes, size);
    self->world_bytes =
        sizeof(world_memory) + control_bytes + sw_cells_shared_bytes(data_sizes, size);
    void *world;
    SW_TRY(shm_map(&self->base, self->world_bytes, &world));
    self->world = world;
    madvise(world, self->world_bytes, MADV_NOHUGEPAGE); /* most cells are never touched */
    sw_cells_init(&self->control, control_sizes, rank, size, self->world->cells,
                  self->world->doorbells);
    sw_cells_init(&self->data, data_sizes, rank, size, self->world->cells + control_bytes,
                  self->world->doorbells);
    self->base.doorbell = &self->world->doorbells[rank];
    return SW_OK;
}

sw_status sw_transport_shm_create(int segment_fd, int rank, sw_transport **out)
{
    shm_transport *self = sw_calloc(1, sizeof *self);
    if (!self) return SW_ERR_MEMORY;
    self->fd = segment_fd;
    sw_status status = join(self, rank);
    if (status == SW_OK)
        *out = &self->base;
    else
        shm_destroy(&self->base, false);
    return status;
}

sw_status sw_transport_shm_adopt(int segment_fd, int rank, sw_transport **out)
{
    sw_status status = sw_transport_shm_create(segment_fd, rank, out);
    if (status == SW_OK)
        ((shm_transport *)*out)->owns_fd = true;
    else
        close(segment_fd);
    return status;
}
