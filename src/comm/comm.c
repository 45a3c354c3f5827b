/* A communicator's life, and what it tells about itself. */
#include <stdlib.h>
#include <string.h>

#include "base/config.h"
#include "base/memory.h"
#include "comm/state.h"

#define LAST_FLUSH_LIMIT_S 10.0

static void drop_carrier(sw_comm *comm)
{
    if (comm->nccl) sw_nccl_link_close(comm->nccl);
    comm->nccl = NULL;
    if (comm->carrier->destroy) comm->carrier->destroy(comm->carrier);
    comm->carrier = &comm->direct;
}

void sw_comm_free(sw_comm *comm, bool clean)
{
    sw_service_stop(comm);
    if (clean) sw_messages_drain(comm, LAST_FLUSH_LIMIT_S);
    while (comm->endpoints) {
        sw_endpoint *endpoint = comm->endpoints;
        comm->endpoints = endpoint->next;
        endpoint->ops->destroy(endpoint);
    }
    drop_carrier(comm);
    sw_peers_free(comm, clean);
    sw_transfers_free(comm);
    sw_buffer_free(&comm->envelope);
    sw_free(comm->held_messages.bytes);
    sw_free(comm->copied_envelopes.bytes);
    for (int rank = 0; comm->peers && rank < comm->size; rank++) {
        sw_peer *peer = &comm->peers[rank];
        sw_free(peer->outbox.bytes);
        sw_free(peer->inbox.bytes);
    }
    sw_sweeps_free(&comm->sweeps);
    sw_free(comm->peers);
    sw_free(comm->trace);
    comm->transport->ops->destroy(comm->transport, clean);
    pthread_cond_destroy(&comm->caller_left);
    pthread_mutex_destroy(&comm->lock);
}

static bool may_map(const sw_comm *comm)
{
    const char *mapping = getenv("SHARDWRIGHT_MAPPING");
    return !comm->config.disable_mapping && !(mapping && strcmp(mapping, "0") == 0);
}

static void apply_config(sw_comm *comm, const sw_comm_config *config)
{
    const char *delays = getenv("SHARDWRIGHT_TEST_DELAYS");
    comm->config = *config;
    comm->mapped_size = comm->device->is_host && may_map(comm) ? comm->transport->mapped_size : 0;
    comm->delay_seed = delays ? strtoull(delays, NULL, 10) : 0;
}

static sw_status set_up(sw_comm *comm, sw_status status)
{
    sw_call call = {"sw_comm_create", 0};
    comm->peers = sw_calloc((size_t)comm->size, sizeof *comm->peers);
    if (!comm->peers) return SW_ERR_MEMORY;
    SW_TRY(sw_sweeps_init(&comm->sweeps, comm->rank, comm->size));
    /* Room from the start, so that a steady step allocates nothing. */
    SW_TRY(sw_buffer_resize(&comm->envelope, SW_CONTROL_CHUNK_BYTES));
    if (comm->size > 1) SW_TRY(sw_transfers_add_spares(comm));
    if (!sw_queue_extend(&comm->held_messages, 0) || !sw_queue_extend(&comm->copied_envelopes, 0))
        return SW_ERR_MEMORY;
    if (status == SW_OK) status = sw_service_start(comm);
    SW_TRY(sw_agree(comm, call, status));
    SW_TRY(sw_check_same(comm, call, "the release", sw_version()));
    SW_TRY(sw_check_same(comm, call, "the device", comm->device->is_host ? "cpu" : "cuda"));
    bool maps = comm->device->is_host ? comm->mapped_size > 0 : may_map(comm);
    SW_TRY(sw_check_same(comm, call, "mapping", maps ? "on" : "off"));
    return comm->device->is_host || comm->size == 1 ? SW_OK : sw_carrier_choose(comm, call, maps);
}

sw_status sw_comm_open(sw_comm *comm, sw_transport *transport, sw_membership *membership,
                       const sw_device *device, const sw_comm_config *config, sw_status status)
{
    comm->config = (sw_comm_config)SW_COMM_CONFIG_INIT;
    comm->stats = (sw_comm_stats)SW_COMM_STATS_INIT;
    comm->transport = transport;
    comm->membership = membership;
    comm->generation = membership ? membership->generation : 0;
    comm->direct = sw_carrier_direct(comm);
    comm->carrier = &comm->direct;
    comm->rank = transport->rank;
    comm->size = transport->size;
    comm->device = device;
    comm->reached_size = 1;
    pthread_mutex_init(&comm->lock, NULL);
    pthread_cond_init(&comm->caller_left, NULL);

    if (status == SW_OK) apply_config(comm, config);
    return set_up(comm, status);
}

static void add_counts(void *mine, const void *theirs, size_t size_bytes)
{
    (void)size_bytes;
    ((sw_put_counts *)mine)->sent += ((const sw_put_counts *)theirs)->sent;
    ((sw_put_counts *)mine)->taken += ((const sw_put_counts *)theirs)->taken;
}

/* Afterwards no transfer is under way between any two ranks. Puts come unasked, so the ranks meet
 * until all that were sent have been taken. One meeting can't tell: a put that starts after its
 * sender has counted may be counted as taken, and make up for one that is still on its way. So what
 * one meeting finds taken must be all that the next finds sent. (Four counters: Mattern, 1987.) */
static sw_status meet_for_the_last_time(sw_comm *comm, const char *call)
{
    /* An abort would end a collective that is still on a stream. */
    if (comm->nccl) {
        comm->device->wait(comm->device, SW_COMPUTE, comm->device->mark(comm->device, SW_REDUCE));
        SW_TRY(sw_comm_catch_up(comm, call));
    }
    sw_put_counts puts = {0};
    int64_t taken_before;
    do {
        taken_before = puts.taken;
        SW_TRY(sw_transfers_await(comm, call, &puts));
        SW_TRY(sw_combine(comm, (sw_call){call, 0}, &puts, sizeof puts, add_counts));
    } while (puts.sent != taken_before);
    return SW_OK;
}

static sw_status meet_and_unmap(sw_comm *comm, const char *call)
{
    SW_TRY(meet_for_the_last_time(comm, call));
    if (comm->reached_size == 1) return SW_OK;
    sw_peers_tidy(comm, true);
    return sw_rendezvous(comm, (sw_call){call, 0});
}

sw_status sw_comm_close(sw_comm *comm, const char *call)
{
    /* A cleanup path has yet to show the message of what went wrong. */
    char earlier[SW_ERROR_CAPACITY];
    memcpy(earlier, sw_last_error(), strlen(sw_last_error()) + 1);
    sw_comm_lock(comm);
    bool had_failed = comm->failure != SW_OK;
    sw_comm_unlock(comm);

    sw_status status = comm->is_retired ? sw_comm_status(comm, call) : meet_and_unmap(comm, call);
    sw_comm_free(comm, status == SW_OK);
    if (comm->is_finished && (comm->is_loss || comm->is_retired)) return SW_OK;
    return had_failed && earlier[0] ? sw_set_error(status, earlier) : status;
}

/* `status` is that of the last meeting. */
static sw_status fall_idle(sw_comm *comm, sw_status status)
{
    sw_service_stop(comm);
    sw_comm_lock(comm);
    comm->has_left = status == SW_OK;
    if (comm->has_left && !comm->is_loss) {
        sw_messages_drain(comm, LAST_FLUSH_LIMIT_S);
        sw_failure_receive(comm, comm->rank, SW_ERR_STATE,
                           (sw_bytes){.data = "the ranks have left"});
    }
    drop_carrier(comm);
    if (comm->transport->ops->leave) comm->transport->ops->leave(comm->transport, comm->has_left);
    sw_comm_unlock(comm);
    return status;
}

sw_status sw_comm_leave(sw_comm *comm)
{
    if (!comm) return SW_FAIL(SW_ERR_ARGUMENT, "%s: comm is NULL", __func__);
    return fall_idle(comm, meet_for_the_last_time(comm, __func__));
}

sw_status sw_comm_retire(sw_comm *comm, const char *call)
{
    sw_comm_lock(comm);
    sw_status status = sw_comm_status(comm, call);
    sw_comm_unlock(comm);
    comm->is_retired = true;
    return fall_idle(comm, status == SW_OK ? meet_and_unmap(comm, call) : status);
}

void sw_comm_defer(sw_comm *comm, void (*finish)(void *context), void *context)
{
    comm->deferred = finish;
    comm->deferred_context = context;
}

void sw_comm_settle(sw_comm *comm)
{
    void (*finish)(void *) = comm->deferred;
    comm->deferred = NULL;
    if (finish) finish(comm->deferred_context);
}

void sw_comm_get_stats(sw_comm *comm, sw_comm_stats *stats)
{
    sw_comm_lock(comm);
    sw_config_write(stats, &comm->stats);
    sw_comm_unlock(comm);
}

int sw_comm_rank(const sw_comm *comm)
{
    return comm->rank;
}

int sw_comm_size(const sw_comm *comm)
{
    return comm->size;
}

int sw_comm_local_rank(const sw_comm *comm)
{
    return comm->transport->local_rank;
}

int sw_comm_local_size(const sw_comm *comm)
{
    return comm->transport->local_size;
}

int sw_comm_host_count(const sw_comm *comm)
{
    return comm->transport->host_count;
}

const char *sw_comm_transport(const sw_comm *comm)
{
    return comm->transport->ops->name;
}

bool sw_comm_maps_memory(const sw_comm *comm)
{
    return comm->mapped_size == comm->size;
}

int sw_comm_reached_size(const sw_comm *comm)
{
    return comm->reached_size;
}

int sw_comm_mapped_size(const sw_comm *comm)
{
    return comm->mapped_size;
}

int sw_comm_host_size(const sw_comm *comm)
{
    return comm->transport->host_size;
}
