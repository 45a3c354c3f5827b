/* Room for this rank's contributions, from their first write until every rank of the team has added
 * its part. Where the team votes, room is taken back only when it is needed, oldest first, so that
 * ranks which make the same calls get the same offsets. All but the first two are locked. */
#ifndef SW_ENGINE_STAGING_H
#define SW_ENGINE_STAGING_H

#include "engine/arena.h"
#include "engine/site.h"

#define SW_NOT_STAGED (-1)

typedef struct sw_parcel {
    int64_t number, microbatch, offset;
    int unit;
    int missing_receipts;
    bool is_announced; /* to each rank, and not by a vote */
    sw_mark used;      /* the reduce stream is done with it from there on */
} sw_parcel;

typedef struct sw_staging {
    const sw_site *site;
    /* The arena, then a place of its own for each unit, which takes memory only under zero1, or if
     * a micro-batch works on more units at once than the arena holds. */
    sw_window window;
    sw_rooms rooms;
    sw_arena arena;
    sw_parcel *parcels; /* handed over, oldest first */
    int parcel_count;
    int64_t sent_count;
    sw_mark vacated; /* on the reduce stream: room that has been returned is free from there on */
} sw_staging;

/* Free it after a failure too. Opening is collective. */
sw_status sw_staging_init(sw_staging *self, const sw_site *site);
sw_status sw_staging_open(sw_staging *self, sw_call call, bool is_sum_pooled);
void sw_staging_free(sw_staging *self);

/* zero1 has a whole gradient on each rank: here, unless it accumulates in one. */
static inline bool sw_staging_is_whole(const sw_topology *topology)
{
    return topology->mesh.strategy == SW_ZERO1 && sw_team_count(topology) == 1;
}

/* Whether NCCL's reduce-scatter may add up the team's terms, in an order of its own. */
static inline bool sw_staging_feeds_nccl(const sw_site *site)
{
    return site->topology.mesh.reduce == SW_REDUCE_FAST &&
           site->team.count == site->shard_group.count &&
           sw_group_has_clique(site->comm, site->team);
}

/* Sets `*offset`, or else `*in_the_way` to the number of a parcel that must be added first. */
sw_status sw_staging_try_take(sw_staging *self, int unit, int64_t *offset, int64_t *in_the_way);
float *sw_staging_at(const sw_staging *self, int64_t offset);

/* Keeps the room until the receipts for the number that it returns have come. */
int64_t sw_staging_hand_over(sw_staging *self, int unit, int64_t microbatch, int64_t offset);
sw_parcel *sw_staging_parcel(const sw_staging *self, int64_t number);
/* Takes back the room of all parcels that have been added. */
void sw_staging_sweep(sw_staging *self);

#endif
