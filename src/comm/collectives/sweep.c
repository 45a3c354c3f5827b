#include <stdio.h>
#include <string.h>

#include "base/memory.h"
#include "comm/state.h"

/* Spares small collectives any allocation. */
#define FIRST_CAPACITY (2 * SW_ERROR_CAPACITY)

sw_status sw_sweeps_init(sw_sweeps *self, int rank, int size)
{
    self->tree = sw_tree_of((sw_group){0, 1, size}, rank);
    self->offsets = sw_calloc((size_t)size, sizeof *self->offsets);
    if (!self->offsets) return SW_ERR_MEMORY;
    for (int child = 0; child < self->tree.child_count; child++)
        SW_TRY(sw_buffer_resize(&self->parts[child].bytes, FIRST_CAPACITY));
    return sw_buffer_resize(&self->result, FIRST_CAPACITY);
}

void sw_sweeps_free(sw_sweeps *self)
{
    for (int child = 0; child < SW_MOST_CHILDREN; child++)
        sw_buffer_free(&self->parts[child].bytes);
    sw_buffer_free(&self->result);
    sw_free(self->offsets);
}

static sw_status replace(sw_buffer *buffer, const void *bytes, size_t size)
{
    buffer->size = 0;
    return sw_buffer_append(buffer, bytes, size);
}

sw_status sw_sweeps_receive(sw_sweeps *self, int from, int subject, sw_bytes message)
{
    if (from == self->tree.parent) {
        SW_TRY(replace(&self->result, message.data, message.size));
        self->has_result = true;
        return SW_OK;
    }
    sw_sweep_part *part = &self->parts[sw_tree_child(&self->tree, from)];
    const char *call = message.data;
    SW_TRY(replace(&part->bytes, call + SW_CALL_CAPACITY, message.size - SW_CALL_CAPACITY));
    memcpy(part->call, call, SW_CALL_CAPACITY);
    part->subject = subject;
    part->has_come = true;
    return SW_OK;
}

typedef struct meeting {
    sw_sweeps *sweeps;
    char name[SW_CALL_CAPACITY];
    int subject;
} meeting;

static bool is_in_another_call(const meeting *self, int child)
{
    const sw_sweep_part *part = &self->sweeps->parts[child];
    return part->has_come &&
           (part->subject != self->subject || strcmp(part->call, self->name) != 0);
}

static bool is_complete_or_mismatched(void *context)
{
    const meeting *self = context;
    bool is_complete = true;
    for (int child = 0; child < self->sweeps->tree.child_count; child++) {
        if (is_in_another_call(self, child)) return true;
        is_complete &= self->sweeps->parts[child].has_come;
    }
    return is_complete;
}

static bool is_missing_child(void *context, int rank)
{
    const sw_sweeps *sweeps = ((meeting *)context)->sweeps;
    int child = sw_tree_child(&sweeps->tree, rank);
    return child >= 0 && !sweeps->parts[child].has_come;
}

static bool has_result(void *sweeps)
{
    return ((sw_sweeps *)sweeps)->has_result;
}

static bool is_parent(void *sweeps, int rank)
{
    return rank == ((sw_sweeps *)sweeps)->tree.parent;
}

static sw_status await_children(sw_comm *comm, meeting *self)
{
    SW_TRY(sw_comm_wait(comm,
                        &(sw_wait){self->name, is_complete_or_mismatched, is_missing_child, self}));
    for (int child = 0; child < self->sweeps->tree.child_count; child++) {
        if (!is_in_another_call(self, child)) continue;
        const char *theirs = self->sweeps->parts[child].call;
        sw_comm_fail(comm, SW_FAIL(SW_ERR_MISMATCH,
                                   "ranks are in different calls: rank %d in %s, rank %d in %s%s",
                                   comm->rank, self->name, self->sweeps->tree.children[child],
                                   theirs, strcmp(theirs, self->name) ? "" : " for another model"));
        return sw_comm_status(comm, self->name);
    }
    return SW_OK;
}

static sw_status fold_parts(sw_sweeps *self, const sw_sweep *sweep)
{
    SW_TRY(replace(&self->result, sweep->head.data, sweep->head.size));
    SW_TRY(sw_buffer_append(&self->result, sweep->tail.data, sweep->tail.size));
    for (int child = 0; child < self->tree.child_count; child++) {
        const sw_buffer *theirs = &self->parts[child].bytes;
        self->parts[child].has_come = false;
        SW_TRY(sweep->fold
                   ? sweep->fold(sweep, &self->result, (sw_bytes){theirs->data, theirs->size})
                   : sw_buffer_append(&self->result, theirs->data, theirs->size));
    }
    return SW_OK;
}

static sw_status run_locked(sw_comm *comm, const sw_sweep *sweep)
{
    sw_sweeps *self = &comm->sweeps;
    meeting here = {self, "", sweep->call.subject};
    snprintf(here.name, sizeof here.name, "%s", sweep->call.name);
    SW_TRY(sw_comm_status(comm, here.name));
    sw_votes_pause(comm);
    SW_TRY(await_children(comm, &here));
    sw_status status = fold_parts(self, sweep);
    if (status != SW_OK) {
        sw_comm_fail_locally(comm, status);
        return sw_comm_status(comm, here.name);
    }

    bool is_root = self->tree.parent == SW_NO_RANK;
    if (!is_root) {
        self->has_result = false;
        sw_message_send(comm, self->tree.parent, SW_MESSAGE_SWEEP, here.subject,
                        (sw_bytes){here.name, sizeof here.name},
                        (sw_bytes){self->result.data, self->result.size});
        SW_TRY(sw_comm_wait(comm, &(sw_wait){here.name, has_result, is_parent, self}));
    }
    sw_bytes down = is_root && sweep->conclude ? sweep->conclude(sweep, &self->result)
                                               : (sw_bytes){self->result.data, self->result.size};
    for (int child = 0; child < self->tree.child_count; child++)
        sw_message_send(comm, self->tree.children[child], SW_MESSAGE_SWEEP, 0, down, (sw_bytes){0});
    return SW_OK;
}

sw_status sw_sweep_run(sw_comm *comm, const sw_sweep *sweep)
{
    if (!comm) return SW_FAIL(SW_ERR_ARGUMENT, "%s: comm is NULL", sweep->call.name);
    sw_comm_settle(comm);
    sw_peers_tidy(comm, false);
    sw_comm_lock(comm);
    sw_status status = run_locked(comm, sweep);
    sw_comm_unlock(comm);
    return status;
}
