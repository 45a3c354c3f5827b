/* Who owns which elements. A position counts elements from the start of a unit.
 *
 * Tensors start on blocks, and a unit is padded to equal shards of whole blocks. A shard is cut
 * again into one slice for each replica, so that every rank has a slice of its own. */
#ifndef SW_ENGINE_PLACEMENT_H
#define SW_ENGINE_PLACEMENT_H

#include "base/numbers.h"
#include "engine/layout.h"
#include "engine/topology.h"

typedef struct sw_range {
    int64_t start, end;
} sw_range;

static inline int64_t sw_range_size(sw_range range)
{
    return range.end - range.start;
}

/* If they don't overlap, an empty range at the nearer end of `a`. */
static inline sw_range sw_range_meet(sw_range a, sw_range b)
{
    int64_t start = sw_min(sw_max(a.start, b.start), a.end);
    return (sw_range){start, sw_max(start, sw_min(a.end, b.end))};
}

typedef struct sw_unit_place {
    int64_t elem_count; /* up to the end of its last block */
    int64_t shard_elems;
    int first_flag; /* in a list of all tensors, unit by unit */
    int *params;
    int param_count;
    int *homes; /* the other units that store tensors tied into this one */
    int home_count;
    bool is_trainable;
} sw_unit_place;

typedef struct sw_packed_unit {
    int64_t elem_count, shard_elems; /* of the whole, and of the fullest shard */
    int64_t whole_offset;            /* in a buffer of whole units */
    int64_t local_offset;            /* in a buffer of one shard of each unit */
    int64_t slice_offset;            /* in a buffer of one slice of each unit */
} sw_packed_unit;

/* The buffers for some of the tensors, in which these move up to close the others' gaps. Owners go
 * by positions, and addresses by packed positions. All ranks' buffers have the same sizes. */
typedef struct sw_packing {
    const struct sw_placement *place;
    sw_packed_unit *units;
    int64_t *param_positions;
    int64_t whole_elems, local_elems, slice_elems;
} sw_packing;

typedef struct sw_placement {
    const sw_layout *layout;
    int shard_count, replicate_count, team_size;
    sw_unit_place *units;
    int64_t *param_positions;
    int *lists; /* the memory behind `params` and `homes` */
    sw_packing all;
    sw_packing mastered;  /* for fp32 weights */
    sw_packing trainable; /* for gradients and optimizer state */
    int most_unit_params;
} sw_placement;

/* Borrows `layout`. Free it after a failure too. */
sw_status sw_placement_init(sw_placement *self, const sw_layout *layout,
                            const sw_topology *topology, sw_dtype compute_dtype);
void sw_placement_free(sw_placement *self);

sw_range sw_param_range(const sw_placement *self, int param);
sw_range sw_shard_range(const sw_placement *self, int unit, int shard);
sw_range sw_slice_range(const sw_placement *self, int unit, int rank);
/* What a rank adds up of its team's contributions, and the slice of that in which it adds up the
 * teams' sums. With one team, both are its slice. */
sw_range sw_team_part_range(const sw_placement *self, int unit, int rank);
sw_range sw_summed_range(const sw_placement *self, int unit, int rank);
/* The next stretch of `within` that tensors cover for which `is_used` holds, by their place in the
 * unit. It is empty at the end. Start with `*cursor` at 0. */
sw_range sw_next_used_range(const sw_placement *self, int unit, const bool *is_used,
                            sw_range within, int *cursor);
/* The part of a tensor that lies in a shard. */
sw_range sw_param_in_shard(const sw_placement *self, int param, int shard);

/* Room for the few units that are in use or on their way at one time. Small models get `least`,
 * or room for all their units, since they would gain nothing by waiting. */
int64_t sw_working_elems(const sw_placement *self, bool trainable_only, int unit_count,
                         int64_t least);
/* One that encloses the rest, one in use, and two on their way. */
#define SW_WORKING_UNITS 4
/* The first rank never waits for room if the sum is pooled, so the others need less slack. */
#define SW_POOLED_WORKING_UNITS 3
#define SW_LEAST_WORKING_ELEMS ((int64_t)1 << 22)
/* In elements, over all units. */
int64_t sw_largest_trainable_shard(const sw_placement *self);

/* packing.c */

/* Borrows `place`. `holds` is NULL for all tensors. Free it after a failure too. */
sw_status sw_packing_init(sw_packing *self, const sw_placement *place,
                          bool (*holds)(const sw_layout *layout, int param));
void sw_packing_free(sw_packing *self);

/* How many of the unit's elements before `position` the packing holds. */
int64_t sw_packed_position(const sw_packing *self, int unit, int64_t position);
sw_range sw_packed_range(const sw_packing *self, int unit, sw_range range);
/* Where a position lies in a buffer of whole units, or in its owner's buffer of shards. */
int64_t sw_buffer_offset(const sw_packing *self, int unit, int64_t position, bool is_whole);

#endif
