/* Note on copies. The ranks of a host share an arena. Each packs its bundle into it, and fetches
 * into it those of its guests, who are ranks of the host before. So any rank that is left holds all
 * of its own host's bundles and of that one's. Where memory can't be shared, each rank has an arena
 * of its own, and on one host its guest is the rank before it.
 *
 * A copy goes into the spare arena, and a loss may come at any point:
 * 1. The ranks exchange reports. All have then left the last copy, and know that it is complete.
 * 2. Each forgets what its spare holds, and they agree before any writes.
 * 3. They write, and agree again. A rank that learns of this agreement keeps the new copy, and
 *    still offers the old one, which is all that another rank may know of.
 * 4. They meet once more. All now have the new copy, and salvages can go. */
#include <inttypes.h>
#include <string.h>
#include <unistd.h>

#include "base/host_memory.h"
#include "base/memory.h"
#include "checkpoint/backup.h"
#include "checkpoint/backup/fetches.h"
#include "checkpoint/backup/holdings.h"
#include "checkpoint/manifest.h"

#define PAGE_BYTES 4096
/* For files that grow. Pages that are never touched cost nothing. */
#define SLACK_BYTES ((int64_t)4 << 20)
#define NO_RANK (-1)

typedef struct report {
    int64_t step, bundle_bytes;
    int local_rank, local_size;
    uint64_t host_name; /* its checksum */
    bool cannot_share;
    sw_copy_arena kept, spare;
} report;

typedef struct member {
    report told;
    int host;         /* the lowest rank on its host */
    int next_on_host; /* a ring */
    int keeper;       /* whose guest it is, or NO_RANK */
} member;

typedef struct copier {
    sw_backup *backup;
    sw_comm *comm;
    sw_call call;
    int rank, size;
    sw_bundle_plan plan;
    member *members;
} copier;

int64_t sw_backup_copy_bytes(int64_t state_bytes, int host_count)
{
    return host_count > 1 ? 4 * state_bytes + 3 * SW_FETCH_STRETCH_BYTES : 2 * state_bytes;
}

static sw_status exchange_reports(copier *self)
{
    char name[256] = "";
    gethostname(name, sizeof name - 1);
    report mine;
    memset(&mine, 0, sizeof mine);
    mine.step = self->plan.head->step;
    mine.bundle_bytes = self->plan.head->size_bytes;
    mine.local_rank = sw_comm_local_rank(self->comm);
    mine.local_size = sw_comm_local_size(self->comm);
    mine.host_name = sw_checksum(name, strlen(name));
    mine.cannot_share = self->backup->cannot_share;
    mine.kept = self->backup->kept.arena;
    mine.spare = self->backup->spare.arena;
    SW_TRY(sw_exchange(self->comm, self->call, (sw_bytes){&mine, sizeof mine}, false));
    for (int rank = 0; rank < self->size; rank++) {
        report *told = &self->members[rank].told;
        *told = *(const report *)sw_exchanged(self->comm, rank).data;
        self->backup->cannot_share |= told->cannot_share;
        if (told->step != self->members[0].told.step)
            return SW_FAIL(SW_ERR_MISMATCH,
                           "the step is %" PRId64 " on rank 0 but %" PRId64 " on rank %d",
                           self->members[0].told.step, told->step, rank);
    }
    return SW_OK;
}

static bool are_hosts_runs(const copier *self)
{
    for (int rank = 1; rank < self->size; rank++) {
        const report *before = &self->members[rank - 1].told;
        if (self->members[rank].told.local_rank != (before->local_rank + 1) % before->local_size)
            return false;
    }
    return true;
}

static void find_hosts(copier *self)
{
    bool are_runs = are_hosts_runs(self);
    member *members = self->members;
    for (int rank = 0; rank < self->size; rank++) {
        int before = members[rank].told.local_rank == 0 ? NO_RANK : rank - 1;
        while (!are_runs && before >= 0 &&
               members[before].told.host_name != members[rank].told.host_name)
            before--;
        members[rank].host = members[rank].next_on_host = before < 0 ? rank : members[before].host;
        if (before >= 0) members[before].next_on_host = rank;
    }
}

static int host_after(const copier *self, int host)
{
    do host = (host + 1) % self->size;
    while (self->members[host].host != host);
    return host;
}

static void choose_keepers(copier *self)
{
    member *members = self->members;
    for (int host = 0; host < self->size; host++) {
        if (members[host].host != host) continue;
        int rank = host, keeper = host_after(self, host);
        bool is_only_host = keeper == host;
        if (is_only_host) keeper = members[host].next_on_host;
        bool needs_keepers = !is_only_host || (self->backup->cannot_share && keeper != host);
        do {
            members[rank].keeper = needs_keepers ? keeper : NO_RANK;
            keeper = members[keeper].next_on_host;
            rank = members[rank].next_on_host;
        } while (rank != host);
    }
}

static bool shares_arena(const copier *self, int rank)
{
    if (rank == NO_RANK || self->backup->cannot_share) return rank == self->rank;
    return self->members[rank].host == self->members[self->rank].host;
}

/* The room that a rank's bundle takes in this rank's arena. */
static int64_t room_bytes(const copier *self, int rank)
{
    bool is_here = shares_arena(self, rank) || shares_arena(self, self->members[rank].keeper);
    return is_here ? sw_round_up(self->members[rank].told.bundle_bytes, PAGE_BYTES) : 0;
}

static bool may_reuse(const copier *self, const sw_copy_arena *arena, int64_t size_bytes)
{
    if (arena->is_shared == self->backup->cannot_share || arena->size_bytes < size_bytes ||
        arena->size_bytes > size_bytes + size_bytes / 4 + 2 * SLACK_BYTES)
        return false;
    /* After a loss, ranks may differ in which copy they took for the last. */
    for (int rank = 0; rank < self->size; rank++)
        if (shares_arena(self, rank) &&
            sw_copy_arena_is_same(arena, &self->members[rank].told.kept))
            return false;
    return true;
}

static sw_status create_arena(copier *self, int64_t size_bytes)
{
    sw_copy_arena *arena = &self->backup->spare.arena;
    int arena_count = self->backup->cannot_share ? sw_comm_local_size(self->comm) : 1;
    int64_t available_bytes = sw_host_available_bytes(arena_count);
    if (available_bytes > 0 && size_bytes * arena_count > available_bytes)
        return SW_FAIL(SW_ERR_MEMORY,
                       "it takes %" PRId64 " bytes on a host that has %" PRId64 " free",
                       size_bytes * arena_count, available_bytes);
    if (self->backup->cannot_share)
        return sw_copy_arena_create_private(arena, size_bytes + SLACK_BYTES);
    sw_copy_arena_create_shared(arena, size_bytes + SLACK_BYTES);
    return SW_OK;
}

/* Leaves the spare without memory if that can't be shared. Collective. */
static sw_status provide_arena(copier *self)
{
    sw_copy_arena *arena = &self->backup->spare.arena;
    int64_t size_bytes = 0;
    for (int rank = 0; rank < self->size; rank++) size_bytes += room_bytes(self, rank);
    int owner = NO_RANK;
    for (int rank = 0; rank < self->size && owner == NO_RANK; rank++)
        if (shares_arena(self, rank) &&
            may_reuse(self, &self->members[rank].told.spare, size_bytes))
            owner = rank;
    bool is_new = owner == NO_RANK;
    if (is_new) owner = self->backup->cannot_share ? self->rank : self->members[self->rank].host;
    bool has_it =
        owner == self->rank || sw_copy_arena_is_same(arena, &self->members[owner].told.spare);
    if (is_new || !has_it) sw_copy_arena_free(arena);
    SW_TRY(sw_rendezvous(self->comm, self->call)); /* old arenas are gone before new ones count */

    sw_status status = is_new && owner == self->rank ? create_arena(self, size_bytes) : SW_OK;
    SW_TRY(sw_agree(self->comm, self->call, status));
    SW_TRY(sw_exchange(self->comm, self->call, (sw_bytes){arena, sizeof *arena}, false));
    if (!arena->memory) sw_copy_arena_reach(arena, sw_exchanged(self->comm, owner).data);
    return SW_OK;
}

static sw_status find_room(copier *self)
{
    sw_backup *backup = self->backup;
    choose_keepers(self);
    SW_TRY(provide_arena(self));
    bool lacks_memory = !backup->spare.arena.memory;
    SW_TRY(sw_any(self->comm, self->call, &lacks_memory));
    if (!lacks_memory) return SW_OK;
    backup->cannot_share = true;
    sw_copy_arena_free(&backup->spare.arena);
    for (int rank = 0; rank < self->size; rank++)
        self->members[rank].told.spare = (sw_copy_arena){0};
    choose_keepers(self);
    return provide_arena(self);
}

static char *place_of(const copier *self, int rank)
{
    char *place = self->backup->spare.arena.memory;
    for (int before = 0; before < rank; before++) place += room_bytes(self, before);
    return place;
}

/* Collective. */
static sw_status write_bundles(copier *self)
{
    char *own = place_of(self, self->rank);
    sw_copy_arena_prepare(&self->backup->spare.arena, own, self->plan.head->size_bytes);
    SW_TRY(sw_agree(self->comm, self->call, sw_bundle_pack(&self->plan, own)));
    if (self->members[0].keeper == NO_RANK) return SW_OK;
    SW_TRY(sw_exchange(self->comm, self->call, (sw_bytes){&own, sizeof own}, false));
    sw_fetches fetches = {0};
    sw_status status = SW_OK;
    for (int guest = 0; status == SW_OK && guest < self->size; guest++) {
        if (self->members[guest].keeper != self->rank) continue;
        sw_move move = {.from.at = *(char *const *)sw_exchanged(self->comm, guest).data,
                        .to.at = place_of(self, guest),
                        .size_bytes = self->members[guest].told.bundle_bytes};
        status = sw_fetches_add(&fetches, (sw_fetch){guest, move});
    }
    return sw_fetches_finish(&fetches, self->comm, self->call, status);
}

static void keep_spare(copier *self)
{
    sw_copy written = self->backup->spare;
    const char *place = written.arena.memory;
    for (int rank = 0; rank < self->size; place += room_bytes(self, rank++))
        if (room_bytes(self, rank) > 0)
            written.bundles[written.bundle_count++] = (const void *)place;
    self->backup->spare = self->backup->kept;
    self->backup->kept = written;
}

/* `bundles` is the room for the new list, which it takes. */
static sw_status copy(copier *self, const sw_bundle ***bundles)
{
    sw_backup *backup = self->backup;
    SW_TRY(exchange_reports(self));
    find_hosts(self);
    sw_free(backup->spare.bundles);
    backup->spare = (sw_copy){.arena = backup->spare.arena, .bundles = *bundles};
    *bundles = NULL;
    backup->change_count++;

    sw_status status = find_room(self);
    if (status == SW_OK) status = write_bundles(self);
    if (status != SW_OK) {
        sw_copy_free(&backup->spare); /* a rank that was only silent may yet write to it */
        return status;
    }
    keep_spare(self);
    SW_TRY(sw_rendezvous(self->comm, self->call));
    sw_backup_drop_salvages(backup, (sw_range){0, 0});
    return SW_OK;
}

sw_status sw_backup_copy(sw_backup *backup, const sw_state *state, int64_t step)
{
    if (!backup || !state || step < 0)
        return SW_FAIL(SW_ERR_ARGUMENT, "%s: an argument is NULL, or the step negative", __func__);
    sw_comm *comm = state->comm;
    copier self = {backup, comm, {__func__, 0}, sw_comm_rank(comm), .size = sw_comm_size(comm)};
    self.members = sw_calloc((size_t)self.size, sizeof *self.members);
    const sw_bundle **bundles = sw_calloc((size_t)self.size, sizeof *bundles);
    unsigned flags = SW_BUNDLE_SKIPS_REPLICAS | (self.rank == 0 ? SW_BUNDLE_DESCRIBES : 0);
    sw_entries entries;
    sw_status status = sw_entries_list(state, self.call,
                                       self.members && bundles ? SW_OK : SW_ERR_MEMORY, &entries);
    if (status == SW_OK)
        status = sw_agree(comm, self.call,
                          sw_bundle_plan_make(&self.plan, state, &entries, step, flags));
    if (status == SW_OK && self.members && self.plan.head) status = copy(&self, &bundles);
    sw_bundle_plan_free(&self.plan);
    sw_entries_free(&entries);
    sw_free(self.members);
    sw_free(bundles);
    return status == SW_OK ? SW_OK : SW_FAIL_WITHIN(status, "cannot keep a copy of the state");
}
