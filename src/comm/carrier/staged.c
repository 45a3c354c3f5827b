/* Device memory by way of the host: a piece at a time passes through pinned memory at both ends,
 * and the transport carries it in between.
 *
 * Note on pieces. A rank has a few for sending and a few for receiving. A sender takes one and
 * offers it. Only then does the receiver take one, start to receive, and ask for the bytes. So a
 * receiving piece waits only for a send that already has its piece, and always comes free; and a
 * sending piece waits only for a receiving one. Hence no ranks wait for each other's pieces. */
#include "base/memory.h"
#include "base/numbers.h"
#include "comm/state.h"

#define PIECE_BYTES ((size_t)2 << 20)
#define MOST_PIECES 8 /* for each direction */

typedef enum phase {
    UNUSED,
    ON_DEVICE, /* being copied from or to it */
    ON_TRANSPORT
} phase;

typedef struct piece {
    phase phase;
    sw_mark copied;
    sw_transfer on_host;
} piece;

/* One direction with one peer. */
typedef struct lane {
    piece *piece;       /* or NULL */
    bool peer_is_ready; /* it has offered a piece, or asked for the one that we offered */
} lane;

typedef struct staged_carrier {
    sw_carrier base;
    char *pinned;
    int piece_count;
    piece pieces[2][MOST_PIECES]; /* [is_send] */
    lane lanes[];                 /* [peer][is_send] */
} staged_carrier;

static size_t pinned_bytes(const staged_carrier *self)
{
    return 2 * (size_t)self->piece_count * PIECE_BYTES;
}

/* NULL while all are in use. */
static piece *take_piece(staged_carrier *self, const sw_transfer *transfer)
{
    size_t rest = transfer->size_bytes - transfer->progress;
    for (int i = 0; i < self->piece_count; i++) {
        piece *found = &self->pieces[transfer->is_send][i];
        if (found->phase != UNUSED) continue;
        found->on_host =
            (sw_transfer){.peer = transfer->peer,
                          .is_send = transfer->is_send,
                          .data = self->pinned + (size_t)(2 * i + transfer->is_send) * PIECE_BYTES,
                          .size_bytes = rest < PIECE_BYTES ? rest : PIECE_BYTES};
        return found;
    }
    return NULL;
}

static sw_status start_phase(sw_comm *comm, lane *via, const sw_transfer *transfer, phase next)
{
    const sw_device *device = comm->device;
    piece *current = via->piece;
    current->phase = next;
    if (next == ON_TRANSPORT) {
        via->peer_is_ready = false;
        return comm->direct.start(&comm->direct, &current->on_host);
    }
    char *on_device = transfer->data + transfer->progress, *on_host = current->on_host.data;
    device->copy(device, SW_TRANSFER, transfer->is_send ? on_host : on_device,
                 transfer->is_send ? on_device : on_host, current->on_host.size_bytes);
    current->copied = device->mark(device, SW_TRANSFER);
    return SW_OK;
}

/* The message says whether its sender is the sending end. */
static sw_status staged_receive(sw_carrier *base, int from, sw_bytes message)
{
    ((staged_carrier *)base)->lanes[2 * from + !*(const bool *)message.data].peer_is_ready = true;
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
    lane *via = &self->lanes[2 * transfer->peer + transfer->is_send];
    phase first = transfer->is_send ? ON_DEVICE : ON_TRANSPORT;
    bool phase_is_over = false;
    *moved = *done = false;

    if (!via->piece) {
        if (transfer->is_send || via->peer_is_ready) via->piece = take_piece(self, transfer);
        if (!via->piece) return SW_OK;
        *moved = true;
        SW_TRY(start_phase(comm, via, transfer, first));
        sw_message_send(comm, transfer->peer, SW_MESSAGE_CARRIER, 0,
                        (sw_bytes){&transfer->is_send, sizeof transfer->is_send}, (sw_bytes){0});
        return SW_OK;
    }
    piece *current = via->piece;
    if (current->phase == ON_TRANSPORT)
        SW_TRY(comm->direct.advance(&comm->direct, &current->on_host, moved, &phase_is_over));
    else
        phase_is_over = (via->peer_is_ready || !transfer->is_send) &&
                        comm->device->has_passed(comm->device, current->copied);
    if (!phase_is_over) return SW_OK;
    SW_TRY(comm->device->status(comm->device));
    *moved = true;
    if (current->phase == first)
        return start_phase(comm, via, transfer, first == ON_DEVICE ? ON_TRANSPORT : ON_DEVICE);
    current->phase = UNUSED;
    via->piece = NULL;
    transfer->progress += current->on_host.size_bytes;
    *done = transfer->progress == transfer->size_bytes;
    return SW_OK;
}

static void staged_destroy(sw_carrier *base)
{
    staged_carrier *self = (staged_carrier *)base;
    const sw_comm *comm = base->comm;
    bool is_in_use = false;
    for (int i = 0; i < 2 * MOST_PIECES; i++)
        is_in_use |= self->pieces[i % 2][i / 2].phase == ON_TRANSPORT;
    if (is_in_use && comm->transport->keeps_buffers) return;
    if (self->pinned) comm->device->free_pinned(comm->device, self->pinned, pinned_bytes(self));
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
    /* Tests' small jobs are to run short of pieces as large ones do. */
    self->piece_count = (int)sw_min(sw_comm_injects_delays(comm) ? 1 : comm->size - 1, MOST_PIECES);
    self->pinned = comm->device->alloc_pinned(comm->device, pinned_bytes(self));
    sw_comm_lock(comm);
    comm->carrier = &self->base;
    sw_comm_unlock(comm);
    return self->pinned ? SW_OK : SW_ERR_MEMORY;
}

sw_status sw_carrier_start_staged(sw_comm *comm, sw_call call)
{
    return sw_agree(comm, call, create(comm));
}
