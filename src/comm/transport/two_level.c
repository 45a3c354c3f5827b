/* Two transports as one: shared memory to the ranks of this host, and a far one to the rest.
 *
 * Note on choosing. Both ends of a pair must take the same way, and the engine wants all hosts
 * alike, so the ranks meet twice over the far transport. Before the first meeting each signs its
 * host's segment with its rank; before the second it checks that the others' signatures are those
 * of its run. Unless all goes well everywhere, all keep to the far transport. */
#include <limits.h>
#include <stdio.h>

#include "base/config.h"
#include "base/memory.h"
#include "comm/transport/meeting.h"
#include "comm/transport/segment.h"

typedef struct two_level {
    sw_transport base;
    sw_transport_ops ops;
    sw_transport *near, *far;
    int first_rank; /* of this host */
    int owned_fd;   /* or -1 */
    bool far_is_next;
} two_level;

static bool is_near(const two_level *self, int peer)
{
    return peer >= self->first_rank && peer < self->first_rank + self->near->size;
}

/* Turns `peer` into that transport's number for it. */
static sw_transport *way_to(sw_transport *base, int *peer)
{
    two_level *self = (two_level *)base;
    if (!is_near(self, *peer)) return self->far;
    *peer -= self->first_rank;
    return self->near;
}

static sw_status write_control(sw_transport *base, int peer, const void *data, size_t size_bytes,
                               size_t *taken_bytes)
{
    sw_transport *way = way_to(base, &peer);
    return way->ops->write_control(way, peer, data, size_bytes, taken_bytes);
}

/* The two take turns, so that neither starves the other. */
static sw_status read_control(sw_transport *base, int *peer, void *chunk, size_t *size_bytes)
{
    two_level *self = (two_level *)base;
    int way_count = base->host_count > 1 ? 2 : 1;
    *size_bytes = 0;
    for (int tried = 0; tried < way_count && *size_bytes == 0; tried++) {
        sw_transport *way = self->far_is_next ? self->far : self->near;
        self->far_is_next = !self->far_is_next && way_count > 1;
        SW_TRY(way->ops->read_control(way, peer, chunk, size_bytes));
        if (*size_bytes > 0 && way == self->near) *peer += self->first_rank;
    }
    return SW_OK;
}

static sw_status start(sw_transport *base, sw_transfer *transfer)
{
    two_level *self = (two_level *)base;
    return is_near(self, transfer->peer) ? SW_OK : self->far->ops->start(self->far, transfer);
}

static sw_status advance(sw_transport *base, sw_transfer *transfer, bool *moved, bool *done)
{
    sw_transfer renumbered = *transfer;
    sw_transport *way = way_to(base, &renumbered.peer);
    sw_status status = way->ops->advance(way, &renumbered, moved, done);
    transfer->progress = renumbered.progress;
    return status;
}

static bool has_died(sw_transport *base, int peer, char *how, size_t capacity)
{
    sw_transport *way = way_to(base, &peer);
    return way->ops->has_died && way->ops->has_died(way, peer, how, capacity);
}

static bool claim_report(sw_transport *base)
{
    sw_transport *near = ((two_level *)base)->near;
    return near->ops->claim_report(near);
}

static sw_status map(sw_transport *base, size_t size_bytes, void **memory)
{
    sw_transport *near = ((two_level *)base)->near;
    return near->ops->map(near, size_bytes, memory);
}

static void unmap(sw_transport *base, void *memory, size_t size_bytes, bool discard)
{
    sw_transport *near = ((two_level *)base)->near;
    near->ops->unmap(near, memory, size_bytes, discard);
}

static void leave(sw_transport *base, bool clean)
{
    two_level *self = (two_level *)base;
    self->near->ops->leave(self->near, clean);
    if (self->far->ops->leave) self->far->ops->leave(self->far, clean);
}

static void destroy(sw_transport *base, bool clean)
{
    two_level *self = (two_level *)base;
    self->near->ops->leave(self->near, clean);
    self->far->ops->destroy(self->far, clean); /* first, as it rings the other's doorbell */
    self->near->ops->destroy(self->near, clean);
    if (self->owned_fd >= 0) close(self->owned_fd);
    sw_free(self);
}

static void combine(two_level *self)
{
    sw_transport *far = self->far;
    bool has_far_peers = far->host_count > 1;
    self->ops = (sw_transport_ops){.name = far->ops->name,
                                   .write_control = write_control,
                                   .read_control = read_control,
                                   .start = start,
                                   .advance = advance,
                                   .destroy = destroy,
                                   .leave = leave,
                                   .has_died = has_died,
                                   .claim_report = has_far_peers ? NULL : claim_report,
                                   .map = map,
                                   .unmap = unmap};
    self->base = *far;
    self->base.ops = &self->ops;
    self->base.mapped_size = far->host_size;
    self->base.doorbell = self->near->doorbell;
    self->base.needs_polling &= has_far_peers;
    self->base.keeps_buffers &= has_far_peers;
    self->base.misses_deaths &= has_far_peers;
    if (far->ops->use_doorbell) far->ops->use_doorbell(far, self->near->doorbell);
}

static bool is_signed_by_this_run(const sw_segment *segment, const sw_transport *far)
{
    bool is_signed = segment->rank_count == far->local_size;
    for (int i = 0; is_signed && i < far->local_size; i++)
        is_signed = segment->ranks[i].signature == 1 + far->rank - far->local_rank + i;
    return is_signed;
}

static sw_status find_host_size(sw_transport *far, const sw_comm_config *config, bool has_offered,
                                bool *any_has_offered)
{
    int size = far->local_size;
    bool is_in_a_run = far->local_rank == far->rank % size && far->size / size == far->host_count &&
                       far->size % size == 0;
    int least[SW_MEETING_VALUES] = {is_in_a_run, size, -size, -has_offered};
    SW_TRY(sw_transport_meet(far, config, least));
    far->host_size = least[0] && least[1] == -least[2] ? size : 1;
    *any_has_offered = least[3] < 0;
    return SW_OK;
}

/* Leaves `near` NULL on all ranks or on none. */
static sw_status choose(two_level *self, const sw_comm_config *config, int fd, sw_segment *segment)
{
    sw_transport *far = self->far;
    bool any_has_offered;
    if (segment && far->local_rank < SW_MAX_LOCAL_RANKS)
        segment->ranks[far->local_rank].signature = 1 + far->rank;
    SW_TRY(find_host_size(far, config, fd >= 0, &any_has_offered));
    if (!any_has_offered || (far->host_size == 1 && far->size > 1)) return SW_OK;

    bool works = segment && is_signed_by_this_run(segment, far) &&
                 sw_transport_shm_create(fd, far->local_rank, &self->near) == SW_OK;
    int first_failed[SW_MEETING_VALUES] = {works ? INT_MAX : far->rank};
    sw_status status = sw_transport_meet(far, config, first_failed);
    if (status == SW_OK && first_failed[0] == INT_MAX) return SW_OK;
    if (works) self->near->ops->destroy(self->near, false);
    self->near = NULL;
    if (status == SW_OK && far->rank == 0 && config->warn) {
        char message[200];
        snprintf(message, sizeof message,
                 "the ranks on the host of rank %d can't open each other's shared memory, so all "
                 "ranks move their data as messages, which is slower",
                 first_failed[0]);
        config->warn(config->user, message);
    }
    return status;
}

sw_status sw_transport_add_shared_memory(sw_transport *far, int segment_fd, bool owns_fd,
                                         const sw_comm_config *config, sw_transport **out)
{
    /* A bad config is the communicator's to refuse, on all ranks. */
    sw_comm_config patience = SW_COMM_CONFIG_INIT;
    if (sw_config_read(&patience, config, "sw_comm_config") != SW_OK || !(patience.timeout_s > 0))
        patience = (sw_comm_config)SW_COMM_CONFIG_INIT;
    sw_segment *segment = NULL;
    if (segment_fd >= 0 && sw_segment_open(segment_fd, &segment) != SW_OK) segment = NULL;

    two_level *self = sw_calloc(1, sizeof *self);
    if (self)
        *self = (two_level){.far = far,
                            .first_rank = far->rank - far->local_rank,
                            .owned_fd = owns_fd ? segment_fd : -1};
    sw_status status = self ? choose(self, &patience, segment_fd, segment) : SW_ERR_MEMORY;
    sw_segment_close(segment);
    if (self && self->near) {
        combine(self);
        *out = &self->base;
        return SW_OK;
    }
    sw_free(self);
    if (owns_fd && segment_fd >= 0) close(segment_fd);
    if (status == SW_OK)
        *out = far;
    else
        far->ops->destroy(far, false);
    return status;
}
