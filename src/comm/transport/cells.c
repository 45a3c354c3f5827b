#include "comm/transport/cells.h"

#include <string.h>

#include "base/numbers.h"

#define PAGE_BYTES 4096
#define SEALED ((uint32_t)1 << 31)

typedef struct sw_mailbox {
    _Alignas(64) _Atomic uint32_t inbox; /* the newest cell */
    _Alignas(64) _Atomic uint32_t returns;
    _Atomic bool wants_returns;
} sw_mailbox;

typedef struct sw_cell {
    _Alignas(64) _Atomic uint32_t filled_bytes; /* and SEALED */
    uint32_t next;
} sw_cell;

static size_t head_bytes(sw_cell_sizes sizes, int rank_count)
{
    size_t a_rank = sizeof(sw_mailbox) + (size_t)sizes.cell_count * sizeof(sw_cell);
    return (size_t)sw_round_up(rank_count * (int64_t)a_rank, PAGE_BYTES);
}

size_t sw_cells_shared_bytes(sw_cell_sizes sizes, int rank_count)
{
    int64_t cell_count = (int64_t)rank_count * sizes.cell_count;
    return head_bytes(sizes, rank_count) +
           (size_t)sw_round_up(cell_count * (int64_t)sizes.cell_bytes, PAGE_BYTES);
}

void sw_cells_init(sw_cells *self, sw_cell_sizes sizes, int rank, int rank_count, void *shared,
                   sw_doorbell *doorbells)
{
    *self = (sw_cells){.sizes = sizes,
                       .rank = rank,
                       .mailboxes = shared,
                       .cells = (sw_cell *)((sw_mailbox *)shared + rank_count),
                       .bytes = (char *)shared + head_bytes(sizes, rank_count),
                       .doorbells = doorbells,
                       .allowance_left = sizes.allowance};
    for (int index = sizes.cell_count - 1; index >= 0; index--)
        self->unused[self->unused_count++] = (uint16_t)index;
}

static sw_cell *cell_named(const sw_cells *self, uint32_t name)
{
    return &self->cells[name - 1];
}

static char *bytes_of(const sw_cells *self, uint32_t name)
{
    return self->bytes + (name - 1) * self->sizes.cell_bytes;
}

static int owner_of(const sw_cells *self, uint32_t name)
{
    return (int)(name - 1) / self->sizes.cell_count;
}

static void push(const sw_cells *self, _Atomic uint32_t *pile, uint32_t name)
{
    uint32_t top = *pile;
    do cell_named(self, name)->next = top;
    while (!atomic_compare_exchange_weak(pile, &top, name));
}

static uint32_t take_all(_Atomic uint32_t *pile)
{
    return *pile ? atomic_exchange(pile, 0) : 0;
}

/* Writing. */

static void take_returns(sw_cells *self)
{
    for (uint32_t name = take_all(&self->mailboxes[self->rank].returns); name;
         name = cell_named(self, name)->next) {
        int index = (int)(name - 1) % self->sizes.cell_count, peer = self->holders[index];
        self->unused[self->unused_count++] = (uint16_t)index;
        self->allowance_left += --self->peers[peer].held_count > 0;
        if (self->peers[peer].last_sent == name) self->peers[peer].last_sent = 0;
    }
}

static bool has_cell_for(sw_cells *self, int peer)
{
    take_returns(self);
    int held_count = self->peers[peer].held_count;
    return self->unused_count > 0 &&
           (held_count == 0 || (held_count < self->sizes.most_a_peer && self->allowance_left > 0));
}

static bool join_last_cell(const sw_cells *self, int peer, const char *data, size_t size_bytes)
{
    uint32_t name = self->peers[peer].last_sent;
    uint32_t filled = name ? cell_named(self, name)->filled_bytes : SEALED;
    if (filled & SEALED || size_bytes > self->sizes.cell_bytes - filled) return false;
    memcpy(bytes_of(self, name) + filled, data, size_bytes);
    return atomic_compare_exchange_strong(&cell_named(self, name)->filled_bytes, &filled,
                                          filled + (uint32_t)size_bytes);
}

static void send_cell(sw_cells *self, int peer, const char *data, size_t size_bytes)
{
    int index = self->unused[--self->unused_count];
    uint32_t name = (uint32_t)(1 + self->rank * self->sizes.cell_count + index);
    self->holders[index] = (uint16_t)peer;
    self->allowance_left -= self->peers[peer].held_count++ > 0;
    self->peers[peer].last_sent = name;
    memcpy(bytes_of(self, name), data, size_bytes);
    cell_named(self, name)->filled_bytes = (uint32_t)size_bytes;
    push(self, &self->mailboxes[peer].inbox, name);
}

size_t sw_cells_write(sw_cells *self, int peer, const char *data, size_t size_bytes)
{
    /* The cell has yet to be read, and the doorbell has rung for it. */
    if (size_bytes == 0 || join_last_cell(self, peer, data, size_bytes)) return size_bytes;
    size_t written = 0;
    /* A fast reader must not keep this rank from its other peers. */
    for (int sent = 0; written < size_bytes && sent < self->sizes.most_a_peer; sent++) {
        if (!has_cell_for(self, peer)) {
            self->mailboxes[self->rank].wants_returns = true;
            /* Look again, or a cell could have returned just before we asked for a ring. */
            if (!has_cell_for(self, peer)) break;
        }
        size_t count =
            (size_t)sw_min((int64_t)(size_bytes - written), (int64_t)self->sizes.cell_bytes);
        send_cell(self, peer, data + written, count);
        written += count;
    }
    if (written > 0) sw_doorbell_ring(&self->doorbells[peer]);
    return written;
}

/* Reading. */

static sw_cell_queue *queue_of(sw_cells *self, int peer)
{
    return &self->peers[self->sizes.is_read_by_peer ? peer : 0].arrived;
}

static void sort_inbox(sw_cells *self)
{
    uint32_t oldest = 0;
    for (uint32_t name = take_all(&self->mailboxes[self->rank].inbox), older; name; name = older) {
        older = cell_named(self, name)->next;
        cell_named(self, name)->next = oldest;
        oldest = name;
    }
    for (uint32_t name = oldest, newer; name; name = newer) {
        sw_cell_queue *queue = queue_of(self, owner_of(self, name));
        newer = cell_named(self, name)->next;
        cell_named(self, name)->next = 0;
        *(queue->first ? &cell_named(self, queue->last)->next : &queue->first) = name;
        queue->last = name;
    }
}

size_t sw_cells_read(sw_cells *self, int *peer, char *data, size_t size_bytes)
{
    sort_inbox(self);
    sw_cell_queue *queue = queue_of(self, self->sizes.is_read_by_peer ? *peer : 0);
    if (!queue->first) return 0;
    *peer = owner_of(self, queue->first);
    sw_mailbox *owner = &self->mailboxes[*peer];
    size_t read = 0;
    bool has_returned = false;
    while (read < size_bytes && queue->first && owner_of(self, queue->first) == *peer) {
        uint32_t name = queue->first;
        uint32_t filled = atomic_fetch_or(&cell_named(self, name)->filled_bytes, SEALED) & ~SEALED;
        size_t count = (size_t)sw_min((int64_t)(size_bytes - read), filled - queue->read_bytes);
        memcpy(data + read, bytes_of(self, name) + queue->read_bytes, count);
        read += count;
        queue->read_bytes += (uint32_t)count;
        if (queue->read_bytes < filled) break;
        queue->first = cell_named(self, name)->next;
        queue->read_bytes = 0;
        push(self, &owner->returns, name);
        has_returned = true;
    }
    if (has_returned && owner->wants_returns && atomic_exchange(&owner->wants_returns, false))
        sw_doorbell_ring(&self->doorbells[*peer]);
    return read;
}
