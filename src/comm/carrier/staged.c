/* Device memory by way of the host: a piece at a time passes through pinned memory at both ends,
 * and the transport carries it in between. The receiver asks for each piece, since a transport
 * wants a receive to start before its send. */
#include "base/memory.h"
#include "comm/state.h"

#define PIECE_BYTES ((size_t)2 << 20)

typedef enum phase {
    IDLE,
    ON_DEVICE, /* being copied from or to it */
    ON_TRANSPORT
} phase;

/* One direction with one peer. */
typedef struct lane {
    phase phase;
    sw_mark copied;
    bool is_wanted; /* a send's: the peer has started to receive the piece */
    sw_transfer piece;
} lane;

typedef struct staged_carrier {
    sw_carrier base;
    char *pinned;
    lane lanes[]; /* [peer][is_send] */
} staged_carrier;

static size_t pinned_bytes(const sw_comm *comm)
{
    return 2 * (size_t)comm->size * PIECE_BYTES;
}

static void start_copy(const sw_device *device, lane *via, const sw_transfer *transfer)
{
    char *on_device = transfer->data + transfer->progress, *on_host = via->piece.data;
    device->copy(device, SW_TRANSFER, transfer->is_send ? on_host : on_device,
                 transfer->is_send ? on_device : on_host, via->piece.size_bytes);
    via->copied = device->mark(device, SW_TRANSFER);
}

static sw_status start_phase(sw_comm *comm, lane *via, const sw_transfer *transfer, phase next)
{
    via->phase = next;
    if (next == ON_DEVICE) {
        start_copy(comm->device, via, transfer);
        return SW_OK;
    }
    via->is_wanted = false;
    SW_TRY(comm->direct.start(&comm->direct, &via->piece));
    if (!transfer->is_send)
        sw_message_send(comm, transfer->peer, SW_MESSAGE_CARRIER, 0, (sw_bytes){0}, (sw_bytes){0});
    return SW_OK;
}

static sw_status staged_receive(sw_carrier *base, int from, sw_bytes message)
{
    (void)message;
    ((staged_carrier *)base)->lanes[2 * from + true].is_wanted = true;
    return SW_OK;
}

static sw_status staged_start(sw_carrier *base, sw_transfer *transfer)
{
    (void)base, (void)transfer;
    return SW_OK;
}

static sw_status staged_advance(sw_carrier *base, sw_transfer *transfer, bool *moved, bool *done)
{
    staged_carrier *self = (staged_carrier *)base;
    sw_comm *comm = base->comm;
    size_t index = 2 * (size_t)transfer->peer + transfer->is_send;
    lane *via = &self->lanes[index];
    phase first = transfer->is_send ? ON_DEVICE : ON_TRANSPORT;
    bool phase_is_over = false;
    *moved = *done = false;

    if (via->phase == IDLE) {
        size_t rest = transfer->size_bytes - transfer->progress;
        via->piece = (sw_transfer){.peer = transfer->peer,
                                   .is_send = transfer->is_send,
                                   .data = self->pinned + index * PIECE_BYTES,
                                   .size_bytes = rest < PIECE_BYTES ? rest : PIECE_BYTES};
        *moved = true;
        return start_phase(comm, via, transfer, first);
    }
    if (via->phase == ON_TRANSPORT)
        SW_TRY(comm->direct.advance(&comm->direct, &via->piece, moved, &phase_is_over));
    else
        phase_is_over = (via->is_wanted || !transfer->is_send) &&
                        comm->device->has_passed(comm->device, via->copied);
    if (!phase_is_over) return SW_OK;
    SW_TRY(comm->device->status(comm->device));
    *moved = true;
    if (via->phase == first)
        return start_phase(comm, via, transfer, first == ON_DEVICE ? ON_TRANSPORT : ON_DEVICE);
    via->phase = IDLE;
    transfer->progress += via->piece.size_bytes;
    *done = transfer->progress == transfer->size_bytes;
    return SW_OK;
}

static void staged_destroy(sw_carrier *base)
{
    staged_carrier *self = (staged_carrier *)base;
    const sw_comm *comm = base->comm;
    bool is_in_use = false;
    for (int i = 0; i < 2 * comm->size; i++) is_in_use |= self->lanes[i].phase == ON_TRANSPORT;
    if (is_in_use && comm->transport->keeps_buffers) return;
    if (self->pinned) comm->device->free_pinned(comm->device, self->pinned, pinned_bytes(comm));
    sw_free(self);
}

static sw_status create(sw_comm *comm)
{
    staged_carrier *self = sw_calloc(1, sizeof *self + 2 * (size_t)comm->size * sizeof(lane));
    if (!self) return SW_ERR_MEMORY;
    self->base = (sw_carrier){"staged",
                              comm,
                              staged_start,
                              staged_advance,
                              .receive = staged_receive,
                              .destroy = staged_destroy};
    self->pinned = comm->device->alloc_pinned(comm->device, pinned_bytes(comm));
    sw_comm_lock(comm);
    comm->carrier = &self->base;
    sw_comm_unlock(comm);
    return self->pinned ? SW_OK : SW_ERR_MEMORY;
}

sw_status sw_carrier_start_staged(sw_comm *comm, sw_call call)
{
    return sw_agree(comm, call, create(comm));
}
