/* Transfers as NCCL's sends and receives. See the note in turns.h. */
#include <string.h>

#include "base/memory.h"
#include "comm/carrier/nccl_link.h"
#include "comm/state.h"

#define DEALER 0
#define GREETING_BYTES 256

typedef enum word {
    READY,    /* to the dealer: the receive of the one move that follows has started */
    FINISHED, /* to the dealer */
    TURN      /* from it, followed by the moves */
} word;

typedef struct nccl_carrier {
    sw_carrier base;
    sw_nccl_link *link;
    sw_turns *turns; /* the dealer's */
    /* This rank's groups count from 1, and a transfer's `progress` is the number of its group. */
    uint64_t submitted_count, finished_count;
    uint64_t greeting_count; /* the first groups, which are no turns */
} nccl_carrier;

static sw_status take_turn(nccl_carrier *self, const sw_move *moves, int count)
{
    sw_nccl_group group = {.count = count};
    self->submitted_count++;
    for (int i = 0; i < count; i++) {
        sw_transfer *transfer =
            self->base.comm->peers[moves[i].peer].transfers[moves[i].is_send].first;
        while (transfer && transfer->progress > 0) transfer = transfer->next;
        if (!transfer) return SW_FAIL(SW_ERR_MISMATCH, "a turn names a transfer that isn't there");
        transfer->progress = self->submitted_count;
        group.transfers[i] = (sw_nccl_transfer){moves[i], transfer->data, transfer->size_bytes};
    }
    sw_nccl_link_submit(self->link, &group);
    return SW_OK;
}

static sw_status hear(nccl_carrier *self, int from, word what, const sw_move *moves, int count)
{
    if (what == READY) return sw_turns_add(self->turns, moves->peer, from);
    if (what == TURN) return take_turn(self, moves, count);
    sw_turns_finish(self->turns, from);
    return SW_OK;
}

static sw_status nccl_receive(sw_carrier *base, int from, sw_bytes message)
{
    const word *what = message.data;
    return hear((nccl_carrier *)base, from, *what, (const sw_move *)(what + 1),
                (int)((message.size - sizeof *what) / sizeof(sw_move)));
}

static sw_status say(nccl_carrier *self, int to, word what, const sw_move *moves, int count)
{
    sw_comm *comm = self->base.comm;
    if (to == comm->rank) return hear(self, to, what, moves, count);
    sw_message_send(comm, to, SW_MESSAGE_CARRIER, 0, (sw_bytes){&what, sizeof what},
                    (sw_bytes){moves, (size_t)count * sizeof *moves});
    return SW_OK;
}

static sw_status tell_moves(void *self, int rank, const sw_move *moves, int count)
{
    return say(self, rank, TURN, moves, count);
}

/* A send starts before its receive. */
static sw_status nccl_start(sw_carrier *base, sw_transfer *transfer)
{
    if (transfer->is_send) return SW_OK;
    return say((nccl_carrier *)base, DEALER, READY, &(sw_move){transfer->peer, false}, 1);
}

static sw_status nccl_poll(sw_carrier *base, bool *moved)
{
    nccl_carrier *self = (nccl_carrier *)base;
    uint64_t finished_count = 0;
    if (self->link) SW_TRY(sw_nccl_link_poll(self->link, &finished_count));
    while (self->finished_count < finished_count) {
        *moved = true;
        if (++self->finished_count > self->greeting_count)
            SW_TRY(say(self, DEALER, FINISHED, NULL, 0));
    }
    return self->turns ? sw_turns_deal(self->turns, tell_moves, self) : SW_OK;
}

static sw_status nccl_advance(sw_carrier *base, sw_transfer *transfer, bool *moved, bool *done)
{
    *moved = *done =
        transfer->progress > 0 && transfer->progress <= ((nccl_carrier *)base)->finished_count;
    return SW_OK;
}

static void nccl_stop(sw_carrier *base)
{
    nccl_carrier *self = (nccl_carrier *)base;
    if (self->link) sw_nccl_link_stop(self->link);
}

static void nccl_destroy(sw_carrier *base)
{
    nccl_carrier *self = (nccl_carrier *)base;
    if (self->link) sw_nccl_link_close(self->link);
    sw_turns_destroy(self->turns);
    sw_free(self);
}

/* Starting. */

static sw_status create(sw_comm *comm, sw_nccl_link_config *config)
{
    nccl_carrier *self = sw_calloc(1, sizeof *self);
    if (!self) return SW_ERR_MEMORY;
    self->base =
        (sw_carrier){"nccl",       comm,      nccl_start,   nccl_advance,         nccl_poll,
                     nccl_receive, nccl_stop, nccl_destroy, .keeps_buffers = true};
    sw_status status = comm->rank == DEALER ? sw_turns_create(comm->size, &self->turns) : SW_OK;
    sw_comm_lock(comm);
    comm->carrier = &self->base;
    sw_comm_unlock(comm);
    SW_TRY(status);
    int result = comm->rank == DEALER ? config->nccl.get_unique_id(&config->id) : SW_NCCL_SUCCESS;
    if (result == SW_NCCL_SUCCESS) return SW_OK;
    return SW_FAIL(SW_ERR_SYSTEM, "NCCL failed in ncclGetUniqueId: %s (%s)",
                   config->nccl.get_error_string(result), config->nccl.get_last_error(NULL));
}

static bool is_idle(void *context)
{
    const nccl_carrier *self = context;
    return self->finished_count == self->submitted_count;
}

/* Locked. NCCL connects two ranks at their first transfer, with calls that may wait for the whole
 * GPU. Later that could be stuck in another library's barrier, so all pairs connect now. */
static sw_status greet_all(nccl_carrier *self, const char *call, char *greetings)
{
    sw_comm *comm = self->base.comm;
    sw_nccl_group group = {0};
    for (int distance = 1; distance < comm->size; distance++) {
        int ahead = (comm->rank + distance) % comm->size,
            behind = (comm->rank + comm->size - distance) % comm->size;
        group.transfers[group.count++] =
            (sw_nccl_transfer){{ahead, true}, greetings, GREETING_BYTES};
        group.transfers[group.count++] = (sw_nccl_transfer){
            {behind, false}, greetings + distance * GREETING_BYTES, GREETING_BYTES};
        if (group.count < SW_MOST_MOVES && distance + 1 < comm->size) continue;
        self->greeting_count = ++self->submitted_count;
        sw_nccl_link_submit(self->link, &group);
        group.count = 0;
        SW_TRY(sw_comm_wait(comm, &(sw_wait){call, is_idle, NULL, self}));
    }
    return SW_OK;
}

sw_status sw_carrier_start_nccl(sw_comm *comm, sw_call call, const sw_nccl *nccl)
{
    const sw_device *device = comm->device;
    sw_nccl_link_config config = {*nccl,      {""},   comm->rank,
                                  comm->size, device, comm->transport->doorbell};
    SW_TRY(sw_agree(comm, call, create(comm, &config)));
    SW_TRY(sw_exchange(comm, call, (sw_bytes){&config.id, sizeof config.id}, false));
    memcpy(&config.id, sw_exchanged(comm, DEALER).data, sizeof config.id);

    nccl_carrier *self = (nccl_carrier *)comm->carrier;
    size_t greeting_bytes = (size_t)comm->size * GREETING_BYTES;
    char *greetings = device->alloc(device, greeting_bytes);
    sw_status status =
        sw_agree(comm, call, greetings ? sw_comm_catch_up(comm, call.name) : SW_ERR_MEMORY);
    if (status != SW_OK) {
        device->free(device, greetings, greeting_bytes);
        return status;
    }
    sw_comm_lock(comm);
    status = sw_nccl_link_open(&config, &self->link);
    if (status == SW_OK) status = greet_all(self, call.name, greetings);
    if (status != SW_OK) sw_comm_fail_locally(comm, status);
    sw_comm_unlock(comm);
    SW_TRY(status); /* and NCCL may yet write to the greetings */
    device->free(device, greetings, greeting_bytes);
    return sw_rendezvous(comm, call);
}
