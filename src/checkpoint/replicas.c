/* An all-gather in rounds. A replica's parts, one after the other, are its run of bytes. In a round
 * each puts the next stretch of its run in its slot of a window, and reads the others' slots. */
#include "checkpoint/replicas.h"

#include "checkpoint/transfer.h"
#include "comm/comm.h"

#define WINDOW_BYTES ((int64_t)16 << 20)
#define MIN_SLOT_BYTES ((int64_t)64 << 10)

typedef struct sharing {
    sw_comm *comm;
    sw_call call;
    const sw_entries *entries;
    sw_model *model; /* that the entries are cut like */
    const sw_mesh *mesh;
    sw_window window;
    int64_t slot_bytes;
    sw_range stretch; /* of each run, in this round */
} sharing;

static int rank_of(const sharing *self, int replica)
{
    return replica * self->mesh->shard_count + self->mesh->shard_index;
}

static sw_range part_of(const sharing *self, const sw_entry *entry, int replica)
{
    if (!entry->is_loaded || entry->item->model != self->model) return (sw_range){0, 0};
    return sw_entry_saved_range(entry, rank_of(self, replica));
}

static int64_t run_bytes(const sharing *self, int replica)
{
    int64_t total = 0;
    for (size_t i = 0; i < self->entries->count; i++)
        total += sw_range_size(part_of(self, &self->entries->list[i], replica));
    return total;
}

static char *slot_of(const sharing *self, int replica)
{
    return self->window.memory + replica * self->slot_bytes;
}

/* From the tensors to this replica's slot, or from another one's slot to the tensors. */
static void copy_stretch(const sharing *self, int replica)
{
    const sw_device *device = sw_comm_device(self->comm);
    bool is_own = replica == self->mesh->replica_index;
    sw_range in_run = {0, 0};
    for (size_t i = 0; i < self->entries->count && in_run.end < self->stretch.end; i++) {
        const sw_entry *entry = &self->entries->list[i];
        sw_range part = part_of(self, entry, replica);
        in_run = (sw_range){in_run.end, in_run.end + sw_range_size(part)};
        sw_range due = sw_range_meet(in_run, self->stretch);
        if (sw_range_size(due) == 0) continue;
        char *tensor = sw_entry_at(entry, part.start + (due.start - in_run.start));
        char *slot = slot_of(self, replica) + (due.start - self->stretch.start);
        device->copy(device, SW_COMPUTE, is_own ? slot : tensor, is_own ? tensor : slot,
                     (size_t)sw_tensor_bytes(entry->dtype, sw_range_size(due)));
    }
}

static sw_status read_slots(const sharing *self)
{
    int pending = 0;
    sw_comm_lock(self->comm);
    /* Each starts with its neighbour, so that no replica is asked by all at once. */
    for (int step = 1; step < self->mesh->replicate_count; step++) {
        int replica = (self->mesh->replica_index + step) % self->mesh->replicate_count;
        sw_range due = sw_range_meet((sw_range){0, run_bytes(self, replica)}, self->stretch);
        if (sw_range_size(due) == 0) continue;
        sw_window_read(self->comm, &self->window, rank_of(self, replica),
                       (size_t)(replica * self->slot_bytes), (size_t)sw_range_size(due),
                       slot_of(self, replica), &pending);
    }
    sw_status status = sw_window_await(self->comm, self->call.name, &pending);
    sw_comm_unlock(self->comm);
    return status;
}

static sw_status run_rounds(sharing *self)
{
    int own = self->mesh->replica_index;
    for (bool has_more = true; has_more;) {
        self->stretch = (sw_range){self->stretch.end, self->stretch.end + self->slot_bytes};
        copy_stretch(self, own);
        SW_TRY(sw_comm_catch_up(self->comm, self->call.name));
        SW_TRY(sw_rendezvous(self->comm, self->call));
        SW_TRY(read_slots(self));
        for (int replica = 0; replica < self->mesh->replicate_count; replica++)
            if (replica != own) copy_stretch(self, replica);
        SW_TRY(sw_comm_catch_up(self->comm, self->call.name));
        has_more = run_bytes(self, own) > self->stretch.end;
        SW_TRY(sw_any(self->comm, self->call, &has_more)); /* after it, nobody reads a slot */
    }
    return SW_OK;
}

static sw_status share(sharing *self)
{
    int count = self->mesh->replicate_count;
    self->slot_bytes = sw_max(WINDOW_BYTES / count / MIN_SLOT_BYTES, 1) * MIN_SLOT_BYTES;
    if (sw_comm_injects_delays(self->comm)) self->slot_bytes = 4096; /* for many rounds */
    sw_status status = sw_window_open(self->comm, self->call, (size_t)(count * self->slot_bytes), 1,
                                      &self->window);
    if (status == SW_OK) status = run_rounds(self);
    sw_comm_lock(self->comm);
    sw_window_close(self->comm, &self->window);
    sw_comm_unlock(self->comm);
    return status;
}

static bool is_first_of_its_model(const sw_state *state, size_t item)
{
    for (size_t i = 0; i < item; i++)
        if (state->items[i].model == state->items[item].model) return false;
    return true;
}

sw_status sw_replicas_share(const sw_state *state, const sw_entries *entries, sw_call call)
{
    for (size_t i = 0; i < state->item_count; i++) {
        sw_model *model = state->items[i].model;
        if (!model || sw_model_mesh(model)->replicate_count == 1) continue;
        sharing self = {state->comm, call, entries, .model = model, .mesh = sw_model_mesh(model)};
        if (is_first_of_its_model(state, i)) SW_TRY(share(&self));
    }
    return SW_OK;
}
