#include "engine/gradients/staging.h"

#include <string.h>

#include "base/memory.h"

sw_status sw_staging_init(sw_staging *self, const sw_site *site)
{
    int unit_count = site->layout->unit_count;
    self->site = site;
    self->rooms = sw_site_rooms(site, true, !sw_staging_is_whole(&site->topology),
                                sw_staging_feeds_nccl(site));
    SW_TRY(sw_arena_init(&self->arena, self->rooms.arena_elems, 2 * unit_count));
    self->parcels = sw_calloc(3 * (size_t)unit_count, sizeof *self->parcels);
    return self->parcels ? SW_OK : SW_ERR_MEMORY;
}

sw_status sw_staging_open(sw_staging *self, sw_call call, bool is_sum_pooled)
{
    const sw_site *site = self->site;
    if (is_sum_pooled)
        self->arena.size =
            sw_min(self->arena.size, sw_working_elems(&site->place, true, SW_POOLED_WORKING_UNITS,
                                                      SW_LEAST_WORKING_ELEMS));
    size_t all = (size_t)sw_rooms_end(self->rooms);
    size_t used = self->arena.size > 0 ? (size_t)self->arena.size : all;
    return sw_window_reserve(site->comm, call, all * sizeof(float), used * sizeof(float), false,
                             &self->window);
}

void sw_staging_free(sw_staging *self)
{
    if (self->site) sw_window_close(self->site->comm, &self->window);
    sw_arena_free(&self->arena);
    sw_free(self->parcels);
}

static void take_back(sw_staging *self, sw_parcel *parcel)
{
    if (parcel->offset < self->arena.size) sw_arena_return(&self->arena, parcel->offset);
    self->vacated = sw_max(self->vacated, parcel->used);
    self->parcel_count--;
    memmove(parcel, parcel + 1,
            (size_t)(self->parcels + self->parcel_count - parcel) * sizeof *parcel);
}

void sw_staging_sweep(sw_staging *self)
{
    for (int i = self->parcel_count - 1; i >= 0; i--)
        if (self->parcels[i].missing_receipts == 0) take_back(self, &self->parcels[i]);
}

/* The oldest parcel that is in the arena or in the unit's own place, or NULL. */
static sw_parcel *oldest_in_the_way(const sw_staging *self, int unit)
{
    for (int i = 0; i < self->parcel_count; i++)
        if (self->parcels[i].offset < self->arena.size || self->parcels[i].unit == unit)
            return &self->parcels[i];
    return NULL;
}

sw_status sw_staging_try_take(sw_staging *self, int unit, int64_t *offset, int64_t *in_the_way)
{
    const sw_site *site = self->site;
    int64_t count = sw_room_elems(self->rooms, unit);
    if (sw_site_vote_kind(site, site->team) == SW_VOTE_NEVER) sw_staging_sweep(self);
    while ((*offset = sw_arena_claim(&self->arena, count)) < 0) {
        sw_parcel *parcel = oldest_in_the_way(self, unit);
        if (!parcel) {
            *offset = sw_own_place(self->rooms, unit);
            return sw_window_claim(&self->window, (size_t)*offset * sizeof(float),
                                   (size_t)count * sizeof(float));
        }
        *in_the_way = parcel->number;
        if (parcel->missing_receipts > 0) break;
        take_back(self, parcel);
    }
    return SW_OK;
}

float *sw_staging_at(const sw_staging *self, int64_t offset)
{
    return (float *)(void *)sw_window_at(self->site->comm, &self->window, self->site->rank,
                                         (size_t)offset * sizeof(float));
}

int64_t sw_staging_hand_over(sw_staging *self, int unit, int64_t microbatch, int64_t offset)
{
    self->parcels[self->parcel_count++] = (sw_parcel){self->sent_count, microbatch, offset, unit,
                                                      .missing_receipts = self->site->team.count};
    return self->sent_count++;
}

sw_parcel *sw_staging_parcel(const sw_staging *self, int64_t number)
{
    for (int i = 0; i < self->parcel_count; i++)
        if (self->parcels[i].number == number) return &self->parcels[i];
    return NULL;
}
