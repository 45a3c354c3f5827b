#include "checkpoint/backup/fetches.h"

#include "base/memory.h"
#include "comm/handle.h"
#include "engine/placement.h"

/* So that no stretch ends within a value. */
#define RUN_ALIGN_BYTES 8

/* A fetch of this rank's or from it, and where that lies in the holder's run. */
typedef struct placed {
    sw_fetch fetch;
    int64_t start;
} placed;

typedef struct placed_list {
    placed *list;
    size_t count, capacity;
} placed_list;

typedef struct fetcher {
    sw_comm *comm;
    sw_call call;
    const sw_device *device;
    placed_list outgoing, incoming;
    int64_t longest_run_bytes, stretch_bytes;
    sw_window window; /* the two halves, then an inbox */
    char *scratch;    /* a GPU's inbox, on the host */
    int64_t inbox_bytes;
    int pending;
    sw_moves moves;
    sw_status status; /* of this rank's own work; it goes on with the rounds after a failure */
} fetcher;

sw_status sw_fetches_add(sw_fetches *fetches, sw_fetch fetch)
{
    SW_TRY(sw_reserve(&fetches->list, &fetches->capacity, fetches->count + 1, sizeof fetch));
    fetches->list[fetches->count++] = fetch;
    return SW_OK;
}

/* Leaves those from other ranks in the list. */
static sw_status copy_own(fetcher *self, sw_fetches *fetches)
{
    sw_status status = SW_OK;
    size_t left_count = 0;
    for (size_t i = 0; status == SW_OK && i < fetches->count; i++) {
        if (fetches->list[i].holder == sw_comm_rank(self->comm))
            status = sw_moves_add(&self->moves, fetches->list[i].move);
        else
            fetches->list[left_count++] = fetches->list[i];
    }
    fetches->count = left_count;
    return sw_moves_finish(&self->moves, status);
}

static sw_status append(placed_list *to, placed item)
{
    SW_TRY(sw_reserve(&to->list, &to->capacity, to->count + 1, sizeof item));
    to->list[to->count++] = item;
    return SW_OK;
}

static sw_status lay_out_runs(fetcher *self, int64_t *run_bytes)
{
    int own = sw_comm_rank(self->comm);
    for (int rank = 0; rank < sw_comm_size(self->comm); rank++) {
        sw_bytes wanted = sw_exchanged(self->comm, rank);
        for (size_t i = 0; i < wanted.size / sizeof(sw_fetch); i++) {
            const sw_fetch *fetch = (const sw_fetch *)wanted.data + i;
            placed item = {*fetch, run_bytes[fetch->holder]};
            run_bytes[fetch->holder] += sw_round_up(fetch->move.size_bytes, RUN_ALIGN_BYTES);
            self->longest_run_bytes = sw_max(self->longest_run_bytes, run_bytes[fetch->holder]);
            if (rank == own) SW_TRY(append(&self->incoming, item));
            if (fetch->holder == own) SW_TRY(append(&self->outgoing, item));
        }
    }
    return SW_OK;
}

static sw_status plan(fetcher *self)
{
    int64_t *run_bytes = sw_calloc((size_t)sw_comm_size(self->comm), sizeof *run_bytes);
    sw_status status = run_bytes ? lay_out_runs(self, run_bytes) : SW_ERR_MEMORY;
    sw_free(run_bytes);
    int64_t most_bytes = sw_comm_injects_delays(self->comm) ? 4096 : SW_FETCH_STRETCH_BYTES;
    self->stretch_bytes = sw_min(self->longest_run_bytes, most_bytes);
    if (status != SW_OK || self->device->is_host) return status;
    self->scratch = sw_pages_alloc((size_t)self->stretch_bytes);
    return self->scratch ? SW_OK : SW_ERR_MEMORY;
}

/* The part of a fetch that is due in a round, and its place in the holder's window. */
static sw_move due_part(const fetcher *self, const placed *item, int64_t round, int64_t *offset)
{
    sw_range stretch = {round * self->stretch_bytes, (round + 1) * self->stretch_bytes};
    sw_range due =
        sw_range_meet((sw_range){item->start, item->start + item->fetch.move.size_bytes}, stretch);
    *offset = round % 2 * self->stretch_bytes + (due.start - stretch.start);
    return sw_move_part(item->fetch.move, due.start - item->start, sw_range_size(due));
}

static void add_move(fetcher *self, sw_move move)
{
    if (self->status == SW_OK) self->status = sw_moves_add(&self->moves, move);
}

static void offer(fetcher *self, int64_t round)
{
    for (size_t i = 0; i < self->outgoing.count; i++) {
        int64_t offset;
        sw_move move = due_part(self, &self->outgoing.list[i], round, &offset);
        if (move.size_bytes == 0) continue;
        move.to = (sw_spot){self->device, self->window.memory + offset, move.from.dtype};
        add_move(self, move);
    }
    self->status = sw_moves_finish(&self->moves, self->status);
}

static char *inbox_of(const fetcher *self)
{
    return self->window.memory + 2 * self->stretch_bytes;
}

static sw_status empty_inbox(fetcher *self)
{
    sw_comm_lock(self->comm);
    sw_status status = sw_window_await(self->comm, self->call.name, &self->pending);
    sw_comm_unlock(self->comm);
    SW_TRY(status);
    if (self->scratch && self->inbox_bytes > 0 && self->status == SW_OK)
        self->status = self->device->download(self->device, self->scratch, inbox_of(self),
                                              (size_t)self->inbox_bytes);
    self->inbox_bytes = 0;
    self->status = sw_moves_finish(&self->moves, self->status);
    return SW_OK;
}

/* Where the bytes are on this host, at the latest once empty_inbox() has waited for them. */
static char *request(fetcher *self, int holder, int64_t offset, int64_t size_bytes)
{
    sw_comm_lock(self->comm);
    char *place = sw_window_at(self->comm, &self->window, holder, (size_t)offset);
    if (!place) {
        sw_window_read(self->comm, &self->window, holder, (size_t)offset, (size_t)size_bytes,
                       inbox_of(self) + self->inbox_bytes, &self->pending);
        place = (self->scratch ? self->scratch : inbox_of(self)) + self->inbox_bytes;
        self->inbox_bytes += sw_round_up(size_bytes, RUN_ALIGN_BYTES);
    }
    sw_comm_unlock(self->comm);
    return place;
}

static sw_status collect(fetcher *self, int64_t round)
{
    for (size_t i = 0; i < self->incoming.count; i++) {
        const placed *item = &self->incoming.list[i];
        int64_t offset;
        sw_move move = due_part(self, item, round, &offset);
        if (move.size_bytes == 0) continue;
        if (self->inbox_bytes + move.size_bytes > self->stretch_bytes) SW_TRY(empty_inbox(self));
        move.from.at = request(self, item->fetch.holder, offset, move.size_bytes);
        add_move(self, move);
    }
    return empty_inbox(self);
}

static sw_status run_rounds(fetcher *self)
{
    SW_TRY(
        sw_window_open(self->comm, self->call, 3 * (size_t)self->stretch_bytes, 1, &self->window));
    for (int64_t round = 0; round * self->stretch_bytes < self->longest_run_bytes; round++) {
        offer(self, round);
        SW_TRY(sw_comm_catch_up(self->comm, self->call.name));
        SW_TRY(sw_agree(self->comm, self->call, self->status));
        SW_TRY(collect(self, round));
    }
    return sw_agree(self->comm, self->call, self->status); /* after it, nobody reads a window */
}

static sw_status fetch_all(fetcher *self, sw_fetches *fetches, sw_status status)
{
    SW_TRY(sw_agree(self->comm, self->call, status == SW_OK ? copy_own(self, fetches) : status));
    SW_TRY(sw_exchange(self->comm, self->call,
                       (sw_bytes){fetches->list, fetches->count * sizeof(sw_fetch)}, true));
    SW_TRY(sw_agree(self->comm, self->call, plan(self)));
    return self->longest_run_bytes > 0 ? run_rounds(self) : SW_OK;
}

sw_status sw_fetches_finish(sw_fetches *fetches, sw_comm *comm, sw_call call, sw_status status)
{
    fetcher self = {comm, call, sw_comm_device(comm), .moves.pool = sw_comm_hardware(comm)->pool};
    status = sw_moves_finish(&self.moves, fetch_all(&self, fetches, status));
    sw_comm_lock(comm);
    sw_window_close(comm, &self.window);
    sw_comm_unlock(comm);
    sw_pages_free(self.scratch, (size_t)self.stretch_bytes);
    sw_free(self.outgoing.list);
    sw_free(self.incoming.list);
    sw_free(fetches->list);
    *fetches = (sw_fetches){0};
    return status;
}
