/* Transfers as NCCL's sends and receives on the transfer stream. See the note in turns.h.
 *
 * The NCCL communicator is a nonblocking one, so that a dead rank can't keep this one inside a
 * call. While it says that it is in progress, it may only be asked how it is doing. */
#include <pthread.h>
#include <string.h>

#include "base/memory.h"
#include "base/thread.h"
#include "comm/nccl_library.h"
#include "comm/state.h"
#include "comm/turns.h"

#define DEALER 0
#define ABORT_LIMIT_S 5.0
#define GREETING_BYTES 256

typedef enum word {
    READY,    /* to the dealer: a send to the peer of the one move has started */
    FINISHED, /* to the dealer */
    TURN      /* from it */
} word;

typedef struct turn {
    int32_t word, move_count;
    sw_move moves[SW_MOST_MOVES];
} turn;

/* Has a life of its own, since an abort may outlast the carrier. */
typedef struct connection {
    sw_nccl nccl;
    const sw_device *device;
    void *handle;
} connection;

typedef struct nccl_carrier {
    sw_carrier base;
    connection *link;
    bool is_in_progress, is_aborting;
    pthread_t aborter;
    sw_turns *turns; /* the dealer's */
    /* This rank's turns count from 1, and a transfer's `progress` is the number of its turn. */
    uint64_t dealt_count, issued_count, marked_count, finished_count;
    turn open[SW_OPEN_TURNS];
    sw_mark ends[SW_OPEN_TURNS];
} nccl_carrier;

static sw_status check(nccl_carrier *self, const char *call, int result)
{
    const sw_nccl *nccl = &self->link->nccl;
    self->is_in_progress |= result == SW_NCCL_IN_PROGRESS;
    if (result == SW_NCCL_SUCCESS || result == SW_NCCL_IN_PROGRESS) return SW_OK;
    return SW_FAIL(SW_ERR_SYSTEM, "NCCL failed in %s: %s (%s)", call,
                   nccl->get_error_string(result), nccl->get_last_error(NULL));
}

static sw_status ask_state(nccl_carrier *self)
{
    int state = SW_NCCL_SUCCESS;
    SW_TRY(check(self, "ncclCommGetAsyncError",
                 self->link->nccl.comm_get_async_error(self->link->handle, &state)));
    self->is_in_progress = false;
    return check(self, "the background", state);
}

static void *transfer_stream(const nccl_carrier *self)
{
    const sw_device *device = self->base.comm->device;
    return device->native_stream(device, SW_TRANSFER);
}

static sw_status issue(nccl_carrier *self, sw_move move, char *data, size_t size_bytes)
{
    const sw_nccl *nccl = &self->link->nccl;
    void *handle = self->link->handle, *stream = transfer_stream(self);
    if (move.is_send)
        return check(self, "ncclSend",
                     nccl->send(data, size_bytes, SW_NCCL_UINT8, move.peer, handle, stream));
    return check(self, "ncclRecv",
                 nccl->recv(data, size_bytes, SW_NCCL_UINT8, move.peer, handle, stream));
}

/* A group that has begun is ended after a failure too, or the thread would stay inside it. */
static sw_status in_a_group(nccl_carrier *self, sw_status (*issue_all)(nccl_carrier *, void *),
                            void *context)
{
    SW_TRY(check(self, "ncclGroupStart", self->link->nccl.group_start()));
    sw_status status = issue_all(self, context);
    int result = self->link->nccl.group_end();
    return status == SW_OK ? check(self, "ncclGroupEnd", result) : status;
}

static sw_status issue_moves(nccl_carrier *self, void *context)
{
    const turn *next = context;
    for (int i = 0; i < next->move_count; i++) {
        sw_move move = next->moves[i];
        sw_transfer *transfer = self->base.comm->peers[move.peer].transfers[move.is_send].first;
        while (transfer && transfer->progress > 0) transfer = transfer->next;
        if (!transfer) return SW_FAIL(SW_ERR_MISMATCH, "a turn names a transfer that isn't there");
        transfer->progress = self->issued_count;
        SW_TRY(issue(self, move, transfer->data, transfer->size_bytes));
    }
    return SW_OK;
}

static sw_status nccl_receive(sw_carrier *base, int from, sw_bytes message)
{
    nccl_carrier *self = (nccl_carrier *)base;
    const int32_t *head = message.data;
    const sw_move *moves = (const sw_move *)(head + 2);
    if (*head == READY) return sw_turns_add(self->turns, from, moves->peer);
    if (*head == FINISHED)
        sw_turns_finish(self->turns, from);
    else
        memcpy(&self->open[++self->dealt_count % SW_OPEN_TURNS], message.data, message.size);
    return SW_OK;
}

static sw_status say(nccl_carrier *self, int to, word what, const sw_move *moves, int count)
{
    sw_comm *comm = self->base.comm;
    turn message;
    message.word = what;
    message.move_count = count;
    for (int i = 0; i < count; i++) message.moves[i] = moves[i];
    sw_bytes bytes = {&message, offsetof(turn, moves) + (size_t)count * sizeof *moves};
    if (to == comm->rank) return nccl_receive(&self->base, to, bytes);
    sw_message_send(comm, to, SW_MESSAGE_CARRIER, 0, bytes, (sw_bytes){0});
    return sw_comm_status(comm, "a transfer");
}

static sw_status tell_moves(void *self, int rank, const sw_move *moves, int count)
{
    return say(self, rank, TURN, moves, count);
}

/* A reader starts its receive before it asks for the send. */
static sw_status nccl_start(sw_carrier *base, sw_transfer *transfer)
{
    if (!transfer->is_send) return SW_OK;
    return say((nccl_carrier *)base, DEALER, READY, &(sw_move){transfer->peer, true}, 1);
}

static sw_status finish_turns(nccl_carrier *self, bool *moved)
{
    const sw_device *device = self->base.comm->device;
    while (self->finished_count < self->marked_count &&
           device->has_passed(device, self->ends[(self->finished_count + 1) % SW_OPEN_TURNS])) {
        /* Work that fails may end without having moved its data. */
        SW_TRY(device->status(device));
        SW_TRY(ask_state(self));
        self->finished_count++;
        *moved = true;
        SW_TRY(say(self, DEALER, FINISHED, NULL, 0));
    }
    return SW_OK;
}

static sw_status nccl_poll(sw_carrier *base, bool *moved)
{
    nccl_carrier *self = (nccl_carrier *)base;
    const sw_device *device = base->comm->device;
    if (!self->link->handle) return SW_OK;
    SW_TRY(ask_state(self));
    SW_TRY(finish_turns(self, moved));
    if (self->turns) SW_TRY(sw_turns_deal(self->turns, tell_moves, self));
    while (!self->is_in_progress && self->marked_count < self->dealt_count) {
        /* A group is on the stream only once it is no longer in progress. */
        if (self->marked_count < self->issued_count)
            self->ends[++self->marked_count % SW_OPEN_TURNS] = device->mark(device, SW_TRANSFER);
        else
            SW_TRY(
                in_a_group(self, issue_moves, &self->open[++self->issued_count % SW_OPEN_TURNS]));
        *moved = true;
    }
    return SW_OK;
}

static sw_status nccl_advance(sw_carrier *base, sw_transfer *transfer, bool *moved, bool *done)
{
    *moved = *done =
        transfer->progress > 0 && transfer->progress <= ((nccl_carrier *)base)->finished_count;
    return SW_OK;
}

static void *abort_connection(void *context)
{
    connection *link = context;
    link->device->native_stream(link->device, SW_TRANSFER); /* or NCCL would go back to GPU 0 */
    link->nccl.comm_abort(link->handle);
    sw_free(link);
    return NULL;
}

/* An abort frees device memory, and so waits for the whole GPU, where another library's kernel may
 * be waiting for the rank that died. So it gets a thread. */
static void nccl_stop(sw_carrier *base)
{
    nccl_carrier *self = (nccl_carrier *)base;
    if (self->is_aborting || !self->link || !self->link->handle) return;
    self->is_aborting =
        sw_thread_start(&self->aborter, "sw-nccl-abort", abort_connection, self->link) == SW_OK;
    if (self->is_aborting) self->link = NULL;
}

/* When all went well no transfer is left, and an abort only frees what ncclCommDestroy would. */
static void nccl_destroy(sw_carrier *base)
{
    nccl_carrier *self = (nccl_carrier *)base;
    nccl_stop(base);
    struct timespec limit = sw_timespec(sw_unix_time_s() + ABORT_LIMIT_S);
    if (self->is_aborting && pthread_timedjoin_np(self->aborter, NULL, &limit) != 0)
        pthread_detach(self->aborter);
    sw_free(self->link);
    sw_turns_destroy(self->turns);
    sw_free(self);
}

/* Starting. */

static sw_status create(sw_comm *comm, sw_nccl_id *id)
{
    nccl_carrier *self = sw_calloc(1, sizeof *self);
    if (!self) return SW_ERR_MEMORY;
    self->base = (sw_carrier){"nccl",    comm,         nccl_start, nccl_advance,
                              nccl_poll, nccl_receive, nccl_stop,  nccl_destroy};
    self->link = sw_calloc(1, sizeof *self->link);
    if (!self->link) {
        sw_free(self);
        return SW_ERR_MEMORY;
    }
    self->link->device = comm->device;
    comm->carrier = &self->base;
    SW_TRY(sw_nccl_load(&self->link->nccl));
    if (comm->rank != DEALER) return SW_OK;
    SW_TRY(sw_turns_create(comm->size, &self->turns));
    return check(self, "ncclGetUniqueId", self->link->nccl.get_unique_id(id));
}

static bool is_ready(void *self)
{
    return !((nccl_carrier *)self)->is_in_progress;
}

static sw_status await_ready(nccl_carrier *self, const char *call)
{
    SW_TRY(sw_comm_wait(self->base.comm, &(sw_wait){call, is_ready, NULL, self}));
    return sw_comm_status(self->base.comm, call);
}

static sw_status issue_greetings(nccl_carrier *self, void *buffer)
{
    const sw_comm *comm = self->base.comm;
    for (int peer = 0; peer < comm->size; peer++)
        for (int is_send = 0; is_send < 2 && peer != comm->rank; is_send++)
            SW_TRY(issue(self, (sw_move){peer, is_send},
                         (char *)buffer + (size_t)(is_send ? comm->rank : peer) * GREETING_BYTES,
                         GREETING_BYTES));
    return SW_OK;
}

/* NCCL connects two ranks at their first transfer, with calls that may wait for the whole GPU.
 * Later that could be stuck in another library's barrier, so all pairs connect now. */
static sw_status connect_all(nccl_carrier *self, const char *call, sw_nccl_id id, char *greetings)
{
    sw_comm *comm = self->base.comm;
    const sw_device *device = comm->device;
    sw_nccl_config config = SW_NCCL_NONBLOCKING;
    SW_TRY(sw_comm_status(comm, call));
    device->wait(device, SW_TRANSFER, sw_comm_mark(comm));
    transfer_stream(self); /* NCCL takes the current GPU */
    SW_TRY(check(self, "ncclCommInitRankConfig",
                 self->link->nccl.comm_init_rank_config(&self->link->handle, comm->size, id,
                                                        comm->rank, &config)));
    SW_TRY(ask_state(self));
    SW_TRY(await_ready(self, call));
    SW_TRY(in_a_group(self, issue_greetings, greetings));
    SW_TRY(await_ready(self, call));
    device->wait(device, SW_COMPUTE, device->mark(device, SW_TRANSFER));
    return SW_OK;
}

sw_status sw_carrier_start_nccl(sw_comm *comm, sw_call call)
{
    sw_nccl_id id = {0};
    size_t greeting_bytes = (size_t)comm->size * GREETING_BYTES;
    char *greetings = comm->device->alloc(comm->device, greeting_bytes);
    sw_comm_lock(comm);
    sw_status status = greetings ? create(comm, &id) : SW_ERR_MEMORY;
    sw_comm_unlock(comm);
    status = sw_agree(comm, call, status);
    if (status == SW_OK) status = sw_exchange(comm, call, (sw_bytes){&id, sizeof id}, false);
    if (status == SW_OK) {
        memcpy(&id, sw_exchanged(comm, DEALER).data, sizeof id);
        sw_comm_lock(comm);
        comm->awaits_device = true;
        status = connect_all((nccl_carrier *)comm->carrier, call.name, id, greetings);
        comm->awaits_device = false;
        if (status != SW_OK) sw_comm_fail_locally(comm, status);
        sw_comm_unlock(comm);
    }
    if (status == SW_OK) status = sw_comm_catch_up(comm, call.name);
    if (greetings) comm->device->free(comm->device, greetings, greeting_bytes);
    return status == SW_OK ? sw_rendezvous(comm, call) : status;
}
