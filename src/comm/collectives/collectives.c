/* Collectives on small host data. All are one exchange, in which every rank sends to every other,
 * so each rank sees for itself whether all are in the same call. */
#include <stdio.h>
#include <string.h>

#include "base/memory.h"
#include "comm/rank_list.h"
#include "comm/state.h"

#define BROADCAST_PIECE_BYTES ((size_t)1 << 20)

typedef struct exchange {
    sw_comm *comm;
    sw_call call;
} exchange;

static const sw_exchange_part *current_part(const sw_comm *comm, int rank)
{
    return &comm->peers[rank].parts[(comm->exchange_count - 1) % 2];
}

static bool is_missing(void *context, int rank)
{
    const sw_comm *comm = ((exchange *)context)->comm;
    return comm->peers[rank].part_count < comm->exchange_count;
}

static bool is_in_another_call(void *context, int rank)
{
    const exchange *self = context;
    const sw_exchange_part *part = current_part(self->comm, rank);
    return !is_missing(context, rank) &&
           (part->subject != self->call.subject || strcmp(part->call, self->call.name) != 0);
}

static bool is_complete_or_mismatched(void *context)
{
    bool complete = true;
    for (int rank = 0; rank < ((exchange *)context)->comm->size; rank++) {
        if (is_in_another_call(context, rank)) return true;
        complete &= !is_missing(context, rank);
    }
    return complete;
}

static sw_status store_part(sw_peer *peer, const char *call, int subject, sw_bytes bytes)
{
    sw_exchange_part *part = &peer->parts[peer->part_count % 2];
    /* The slack spares small collectives any further allocation. */
    SW_TRY(sw_reserve(&part->bytes, &part->capacity, bytes.size + SW_ERROR_CAPACITY, 1));
    snprintf(part->call, sizeof part->call, "%s", call);
    part->subject = subject;
    part->size = bytes.size;
    if (bytes.size) memcpy(part->bytes, bytes.data, bytes.size);
    peer->part_count++;
    return SW_OK;
}

sw_status sw_exchange_receive(sw_comm *comm, int from, int subject, sw_bytes message)
{
    const char *call = message.data;
    sw_bytes bytes = {call + SW_CALL_CAPACITY, message.size - SW_CALL_CAPACITY};
    return store_part(&comm->peers[from], call, subject, bytes);
}

static sw_status check_calls(exchange *self)
{
    sw_comm *comm = self->comm;
    for (int rank = 0; rank < comm->size; rank++) {
        if (!is_in_another_call(self, rank)) continue;
        const char *theirs = current_part(comm, rank)->call;
        sw_comm_fail(comm, SW_FAIL(SW_ERR_MISMATCH,
                                   "ranks are in different calls: rank %d in %s, rank %d in %s%s",
                                   comm->rank, self->call.name, rank, theirs,
                                   strcmp(theirs, self->call.name) ? "" : " for another model"));
        return sw_comm_status(comm, self->call.name);
    }
    return SW_OK;
}

static sw_status exchange_locked(sw_comm *comm, sw_call call,
                                 sw_bytes (*part_for)(void *context, int rank), void *context)
{
    SW_TRY(sw_comm_status(comm, call.name));
    char name[SW_CALL_CAPACITY] = "";
    snprintf(name, sizeof name, "%s", call.name);
    comm->exchange_count++;
    for (int step = 1; step < comm->size; step++) {
        int rank = (comm->rank + step) % comm->size;
        sw_message_send(comm, rank, SW_MESSAGE_EXCHANGE, call.subject,
                        (sw_bytes){name, sizeof name}, part_for(context, rank));
    }
    sw_status status =
        store_part(&comm->peers[comm->rank], name, call.subject, part_for(context, comm->rank));
    if (status != SW_OK) sw_comm_fail_locally(comm, status);

    exchange self = {comm, {name, call.subject}};
    SW_TRY(sw_comm_wait(comm, &(sw_wait){name, is_complete_or_mismatched, is_missing, &self}));
    return check_calls(&self);
}

sw_status sw_exchange_each(sw_comm *comm, sw_call call,
                           sw_bytes (*part_for)(void *context, int rank), void *context)
{
    if (!comm) return SW_FAIL(SW_ERR_ARGUMENT, "%s: comm is NULL", call.name);
    sw_comm_settle(comm);
    sw_comm_lock(comm);
    sw_status status = exchange_locked(comm, call, part_for, context);
    sw_comm_unlock(comm);
    return status;
}

sw_bytes sw_exchanged(const sw_comm *comm, int rank)
{
    return (sw_bytes){current_part(comm, rank)->bytes, current_part(comm, rank)->size};
}

static sw_bytes same_for_all(void *context, int rank)
{
    (void)rank;
    return *(const sw_bytes *)context;
}

sw_status sw_exchange(sw_comm *comm, sw_call call, sw_bytes mine, bool any_size)
{
    SW_TRY(sw_exchange_each(comm, call, same_for_all, &mine));
    size_t first_size = sw_exchanged(comm, 0).size;
    for (int rank = 1; !any_size && rank < comm->size; rank++)
        if (sw_exchanged(comm, rank).size != first_size)
            return SW_FAIL(SW_ERR_MISMATCH, "%s: rank 0 passed %zu bytes but rank %d passed %zu",
                           call.name, first_size, rank, sw_exchanged(comm, rank).size);
    return SW_OK;
}

sw_status sw_rendezvous(sw_comm *comm, sw_call call)
{
    return sw_exchange(comm, call, (sw_bytes){0}, false);
}

typedef struct outcome {
    sw_status status;
    char message[SW_ERROR_CAPACITY];
} outcome;

sw_status sw_agree(sw_comm *comm, sw_call call, sw_status status)
{
    outcome mine = {status, ""};
    if (status != SW_OK) snprintf(mine.message, sizeof mine.message, "%s", sw_last_error());
    sw_bytes bytes = {&mine, offsetof(outcome, message) + strlen(mine.message) + 1};
    sw_status exchanged = sw_exchange(comm, call, bytes, true);
    /* This rank's own failure says more than what came of it. */
    if (exchanged != SW_OK) return status != SW_OK ? sw_set_error(status, mine.message) : exchanged;

    const outcome *first = NULL;
    int first_rank = 0, failed_count = 0;
    for (int rank = comm->size - 1; rank >= 0; rank--) {
        const outcome *theirs = sw_exchanged(comm, rank).data;
        if (theirs->status == SW_OK) continue;
        first = theirs;
        first_rank = rank;
        failed_count++;
    }
    if (!first) return SW_OK;
    if (first_rank == 0 || failed_count == comm->size)
        return sw_set_error(first->status, first->message);
    return SW_FAIL(first->status, "%s (on rank %d)", first->message, first_rank);
}

typedef struct holders {
    const sw_comm *comm;
    const char *value;
} holders;

static bool holds_value(void *context, int rank)
{
    const holders *self = context;
    return strcmp(sw_exchanged(self->comm, rank).data, self->value) == 0;
}

sw_status sw_check_same(sw_comm *comm, sw_call call, const char *what, const char *value)
{
    SW_TRY(sw_exchange(comm, call, (sw_bytes){value, strlen(value) + 1}, true));
    holders first = {comm, sw_exchanged(comm, 0).data};
    for (int rank = 1; rank < comm->size; rank++) {
        if (holds_value(&first, rank)) continue;
        holders other = {comm, sw_exchanged(comm, rank).data};
        return SW_FAIL(SW_ERR_MISMATCH, "%s: %s is %s on %s but %s on %s", call.name, what,
                       first.value, sw_rank_list_of(comm->size, holds_value, &first).text,
                       other.value, sw_rank_list_of(comm->size, holds_value, &other).text);
    }
    return SW_OK;
}

sw_status sw_comm_barrier(sw_comm *comm)
{
    return sw_rendezvous(comm, (sw_call){__func__, 0});
}

sw_status sw_comm_agree(sw_comm *comm, sw_status status)
{
    return sw_agree(comm, (sw_call){__func__, 0}, status);
}

sw_status sw_comm_check_same(sw_comm *comm, const char *what, const char *value)
{
    return sw_check_same(comm, (sw_call){__func__, 0}, what ? what : "the value",
                         value ? value : "");
}

sw_status sw_comm_allgather(sw_comm *comm, const void *mine, size_t size_bytes, void *all)
{
    SW_TRY(sw_exchange(comm, (sw_call){__func__, 0}, (sw_bytes){mine, size_bytes}, false));
    for (int rank = 0; size_bytes > 0 && rank < comm->size; rank++)
        memcpy((char *)all + (size_t)rank * size_bytes, sw_exchanged(comm, rank).data, size_bytes);
    return SW_OK;
}

sw_status sw_comm_sum(sw_comm *comm, double *values, int count)
{
    sw_bytes mine = {values, (size_t)(count > 0 ? count : 0) * sizeof *values};
    SW_TRY(sw_exchange(comm, (sw_call){__func__, 0}, mine, false));
    for (int i = 0; i < count; i++) {
        values[i] = 0;
        for (int rank = 0; rank < comm->size; rank++)
            values[i] += ((const double *)sw_exchanged(comm, rank).data)[i];
    }
    return SW_OK;
}

sw_status sw_comm_broadcast(sw_comm *comm, void *data, size_t size_bytes, int root)
{
    sw_call call = {__func__, 0};
    char arguments[64];
    snprintf(arguments, sizeof arguments, "%zu bytes from rank %d", size_bytes, root);
    SW_TRY(sw_check_same(comm, call, "the request", arguments));
    if (root < 0 || root >= comm->size)
        return SW_FAIL(SW_ERR_ARGUMENT, "%s: there is no rank %d", call.name, root);
    for (size_t at = 0; at < size_bytes; at += BROADCAST_PIECE_BYTES) {
        char *piece = (char *)data + at;
        size_t rest = size_bytes - at;
        size_t length = rest < BROADCAST_PIECE_BYTES ? rest : BROADCAST_PIECE_BYTES;
        SW_TRY(sw_exchange(comm, call, (sw_bytes){piece, comm->rank == root ? length : 0}, true));
        memcpy(piece, sw_exchanged(comm, root).data, length);
    }
    return SW_OK;
}
