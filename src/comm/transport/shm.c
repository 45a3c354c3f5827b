/* Ranks of one host: a ring of bytes for each direction, pair and channel, in shared memory. */
#include <stdio.h>
#include <string.h>
#include <sys/wait.h>

#include "base/memory.h"
#include "base/numbers.h"
#include "comm/transport/segment.h"
#include "comm/transport/transport.h"

/* A rank's rings of a kind share an allowance, so its memory hardly grows with the ranks. */
#define CONTROL_ALLOWANCE_BYTES ((int64_t)256 << 10)
#define DATA_ALLOWANCE_BYTES ((int64_t)4 << 20)
#define FEWEST_SHARES 8
#define SMALLEST_RING_BYTES ((int64_t)8 << 10)
/* How long the launcher gets to find out how a rank ended, before we go without knowing. */
#define REAP_GRACE_S 1.0

typedef struct ring_state {
    _Alignas(64) _Atomic uint64_t written_bytes;
    _Atomic bool wants_room;
    _Alignas(64) _Atomic uint64_t read_bytes;
} ring_state;

typedef struct link_memory {
    ring_state control_state, data_state;
    char bytes[]; /* the control ring's, then the data ring's */
} link_memory;

typedef struct world_memory {
    sw_doorbell doorbells[SW_MAX_LOCAL_RANKS];
    _Atomic bool left[SW_MAX_LOCAL_RANKS];
    _Atomic int left_count;
    _Alignas(link_memory) char links[]; /* [from][to] */
} world_memory;

typedef struct ring {
    ring_state *state;
    char *bytes;
    size_t capacity;
    sw_doorbell *other_end;
} ring;

typedef struct shm_transport {
    sw_transport base;
    int fd;
    bool owns_fd;
    sw_segment *segment;
    world_memory *world;
    size_t world_bytes, link_bytes, control_bytes, data_bytes;
    int next_reader;
    double detached_at_s[SW_MAX_LOCAL_RANKS];
} shm_transport;

static ring ring_with(shm_transport *self, int peer, bool outgoing, bool control)
{
    int from = outgoing ? self->base.rank : peer, to = outgoing ? peer : self->base.rank;
    link_memory *link = (link_memory *)(self->world->links +
                                        (size_t)(from * self->base.size + to) * self->link_bytes);
    sw_doorbell *bell = &self->world->doorbells[peer];
    return control ? (ring){&link->control_state, link->bytes, self->control_bytes, bell}
                   : (ring){&link->data_state, link->bytes + self->control_bytes, self->data_bytes,
                            bell};
}

static size_t ring_write(ring to, const char *data, size_t size_bytes)
{
    uint64_t written = to.state->written_bytes;
    if (to.capacity - (written - to.state->read_bytes) < size_bytes) to.state->wants_room = true;
    /* Read again, or the reader could have made room just before it was asked to ring. */
    size_t room = to.capacity - (written - to.state->read_bytes);
    size_t at = written % to.capacity;
    size_t count = size_bytes < room ? size_bytes : room;
    size_t before_end = count < to.capacity - at ? count : to.capacity - at;
    if (count == 0) return 0;
    memcpy(to.bytes + at, data, before_end);
    memcpy(to.bytes, data + before_end, count - before_end);
    to.state->written_bytes = written + count;
    sw_doorbell_ring(to.other_end);
    return count;
}

static size_t ring_read(ring from, char *data, size_t size_bytes)
{
    uint64_t read = from.state->read_bytes;
    size_t filled = from.state->written_bytes - read;
    size_t at = read % from.capacity;
    size_t count = size_bytes < filled ? size_bytes : filled;
    size_t before_end = count < from.capacity - at ? count : from.capacity - at;
    if (count == 0) return 0;
    memcpy(data, from.bytes + at, before_end);
    memcpy(data + before_end, from.bytes, count - before_end);
    from.state->read_bytes = read + count;
    if (atomic_exchange(&from.state->wants_room, false)) sw_doorbell_ring(from.other_end);
    return count;
}

static sw_status shm_write_control(sw_transport *base, int peer, const void *data,
                                   size_t size_bytes, size_t *taken_bytes)
{
    *taken_bytes = ring_write(ring_with((shm_transport *)base, peer, true, true), data, size_bytes);
    return SW_OK;
}

static sw_status shm_read_control(sw_transport *base, int *peer, void *chunk, size_t *size_bytes)
{
    shm_transport *self = (shm_transport *)base;
    *size_bytes = 0;
    for (int tried = 0; tried < base->size && *size_bytes == 0; tried++) {
        *peer = self->next_reader;
        self->next_reader = (self->next_reader + 1) % base->size;
        *size_bytes = ring_read(ring_with(self, *peer, false, true), chunk, SW_CONTROL_CHUNK_BYTES);
    }
    return SW_OK;
}

static sw_status shm_advance(sw_transport *base, sw_transfer *transfer, bool *moved, bool *done)
{
    ring channel = ring_with((shm_transport *)base, transfer->peer, transfer->is_send, false);
    char *rest = transfer->data + transfer->progress;
    size_t rest_bytes = transfer->size_bytes - transfer->progress;
    size_t count = transfer->is_send ? ring_write(channel, rest, rest_bytes)
                                     : ring_read(channel, rest, rest_bytes);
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

    if (reaped && WIFSIGNALED(record->wait_status)) {
        int number = WTERMSIG(record->wait_status);
        snprintf(how, capacity, "was killed by signal %d (%s)", number, strsignal(number));
    } else if (reaped) {
        snprintf(how, capacity, "exited with status %d before the others were done",
                 WEXITSTATUS(record->wait_status));
    } else {
        if (self->detached_at_s[peer] == 0) self->detached_at_s[peer] = sw_now_s();
        if (self->segment->has_launcher && sw_now_s() < self->detached_at_s[peer] + REAP_GRACE_S)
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

static size_t ring_bytes(int64_t allowance_bytes, int rank_count)
{
    int64_t share = allowance_bytes / sw_max(rank_count, FEWEST_SHARES);
    return (size_t)sw_round_up(share, SMALLEST_RING_BYTES);
}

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
    self->control_bytes = ring_bytes(CONTROL_ALLOWANCE_BYTES, size);
    self->data_bytes = ring_bytes(DATA_ALLOWANCE_BYTES, size);
    self->link_bytes = sizeof(link_memory) + self->control_bytes + self->data_bytes;
    self->world_bytes = sizeof(world_memory) + (size_t)size * (size_t)size * self->link_bytes;
    void *world;
    SW_TRY(shm_map(&self->base, self->world_bytes, &world));
    self->world = world;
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
