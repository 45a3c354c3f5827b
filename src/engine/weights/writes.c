#include "engine/weights/writes.h"

#include <string.h>

#include "base/memory.h"

sw_status sw_writes_init(sw_writes *self, sw_cache *cache)
{
    const sw_site *site = cache->site;
    size_t shard_count = (size_t)site->shard_group.count,
           unit_count = (size_t)site->layout->unit_count;
    *self =
        (sw_writes){site,
                    cache->store,
                    cache,
                    cache->vote,
                    .ready.noted = sw_calloc(shard_count, sizeof(int64_t)),
                    .done.noted = sw_calloc(shard_count, sizeof(int64_t)),
                    .is_written = sw_calloc(unit_count, sizeof(bool)),
                    .was_written = sw_calloc(unit_count, sizeof(bool)),
                    .copy_is_stale = sw_calloc((size_t)site->layout->param_count, sizeof(bool))};
    bool has_all = self->ready.noted && self->done.noted && self->is_written && self->was_written &&
                   self->copy_is_stale;
    return has_all ? SW_OK : SW_ERR_MEMORY;
}

void sw_writes_free(sw_writes *self)
{
    sw_free(self->ready.noted);
    sw_free(self->done.noted);
    sw_free(self->is_written);
    sw_free(self->was_written);
    sw_free(self->copy_is_stale);
}

void sw_writes_receive(sw_writes *self, int from, const sw_note *note, const bool *units)
{
    sw_write_counts *counts = note->kind == SW_NOTE_WRITE_READY ? &self->ready : &self->done;
    counts->noted[sw_group_member(self->site->shard_group, from)] = note->number;
    if (note->kind == SW_NOTE_WRITE_DONE) sw_cache_invalidate(self->cache, units);
}

typedef struct awaited {
    const sw_writes *writes;
    const sw_write_counts *counts;
} awaited;

static bool have_all(void *context)
{
    const awaited *self = context;
    if (self->counts->agreed == self->counts->own) return true;
    for (int member = 0; member < self->writes->site->shard_group.count; member++)
        if (self->counts->noted[member] < self->counts->own) return false;
    return true;
}

static bool is_behind(void *context, int rank)
{
    const awaited *self = context;
    sw_group group = self->writes->site->shard_group;
    return sw_vote_is_broken(self->writes->vote) && sw_group_has(group, rank) &&
           self->counts->noted[sw_group_member(group, rank)] < self->counts->own;
}

static sw_status await_group(sw_writes *self, const char *call, const sw_write_counts *counts)
{
    sw_comm *comm = self->site->comm;
    SW_TRY(sw_comm_status(comm, call));
    return sw_comm_wait(comm, &(sw_wait){call, have_all, is_behind, &(awaited){self, counts}});
}

sw_status sw_writes_await(sw_writes *self, const char *call)
{
    if (self->depth > 0)
        return SW_FAIL(SW_ERR_STATE, "%s: whole weights can't be read before sw_edit_end", call);
    return await_group(self, call, &self->done);
}

static sw_bytes written_units(const sw_writes *self)
{
    return (sw_bytes){self->was_written, (size_t)self->site->layout->unit_count};
}

static void decide_ready(const sw_ballot *ballot, bool is_agreed)
{
    sw_writes *self = ballot->context;
    sw_note note = {SW_NOTE_WRITE_READY, .number = self->ready.own, .mark = ballot->mark};
    if (is_agreed)
        self->ready.agreed = self->ready.own;
    else
        sw_site_announce(self->site, self->site->shard_group, note, (sw_bytes){0});
}

static void decide_done(const sw_ballot *ballot, bool is_agreed)
{
    sw_writes *self = ballot->context;
    sw_note note = {SW_NOTE_WRITE_DONE, .number = self->done.own, .mark = ballot->mark};
    if (!is_agreed) {
        sw_site_announce(self->site, self->site->shard_group, note, written_units(self));
        return;
    }
    self->done.agreed = self->done.own;
    sw_cache_invalidate(self->cache, self->was_written);
}

static sw_status stop_reading(sw_writes *self, const char *call)
{
    SW_TRY(sw_cache_await_idle(self->cache, call));
    self->ready.own++;
    uint64_t value = sw_note_digest((sw_note){.kind = SW_NOTE_WRITE_READY}, (sw_bytes){0});
    sw_vote_cast(self->vote,
                 (sw_ballot){value, sw_comm_mark(self->site->comm), decide_ready, self});
    SW_TRY(await_group(self, call, &self->ready));
    if (self->ready.agreed == self->ready.own) return SW_OK;
    sw_vote_restart(self->vote);
    sw_cache_forget(self->cache);
    return SW_OK;
}

sw_status sw_write_begin(sw_writes *self, const char *call)
{
    sw_comm *comm = self->site->comm;
    sw_comm_settle(comm);
    sw_status status = SW_OK;
    if (self->depth == 0) {
        sw_comm_lock(comm);
        status = stop_reading(self, call);
        sw_comm_unlock(comm);
    }
    if (status == SW_OK) self->depth++;
    return status;
}

void sw_write_mark(sw_writes *self, int param, bool copy_is_current)
{
    self->is_written[self->site->layout->params[param].unit] = true;
    self->copy_is_stale[param] |= !copy_is_current;
}

void sw_write_end(sw_writes *self)
{
    const sw_site *site = self->site;
    if (--self->depth > 0) return;
    size_t unit_count = (size_t)site->layout->unit_count;
    sw_store_refresh_copy(self->store, self->copy_is_stale);
    sw_comm_lock(site->comm);
    memcpy(self->was_written, self->is_written, unit_count);
    self->done.own++;
    uint64_t value = sw_note_digest((sw_note){.kind = SW_NOTE_WRITE_DONE}, written_units(self));
    sw_vote_cast(self->vote, (sw_ballot){value, sw_comm_mark(site->comm), decide_done, self});
    sw_comm_unlock(site->comm);
    /* Readers must not depend on this rank's driver, in which its caller may block next. Nor does
     * the stream that fetches offloaded shards wait. A failure stays with the communicator. */
    if (site->shard_group.count > 1 || site->offloads_shards)
        (void)sw_comm_catch_up(site->comm, "the end of a write");
    memset(self->is_written, 0, unit_count);
    memset(self->copy_is_stale, 0, (size_t)site->layout->param_count);
}
