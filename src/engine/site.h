/* A model's site is what all its parts know and none changes: the ranks, the layout and who owns
 * what. Through it they send notes to their twins on other ranks. */
#ifndef SW_ENGINE_SITE_H
#define SW_ENGINE_SITE_H

#include "comm/clique.h"
#include "comm/collectives/vote.h"
#include "engine/placement.h"

typedef enum sw_note_kind {
    SW_NOTE_WRITE_READY,  /* the sender has stopped reading, for write `number` */
    SW_NOTE_WRITE_DONE,   /* followed by a flag for each unit, set if it was written */
    SW_NOTE_PROGRESS,     /* of the sender's round: it has closed `microbatch` micro-batches */
    SW_NOTE_CONTRIBUTION, /* followed by a flag for each tensor of the unit, set if it was used */
    SW_NOTE_RECEIPT,      /* the sender is done with the contribution `number` */
    /* These ask for a step of an all-gather, and come with its data. */
    SW_NOTE_WEIGHTS,
    SW_NOTE_SLICES,
    /* These come with a stripe of a reduce-scatter. */
    SW_NOTE_TERM,
    SW_NOTE_TEAM_SUM /* followed by flags, as a contribution is */
} sw_note_kind;

typedef struct sw_note {
    int32_t kind, unit, step;
    bool is_open, is_last, is_finished, unused;
    int64_t microbatch; /* of the sender, from 0 in each round */
    int64_t offset;     /* in the sender's window */
    int64_t number;
    sw_mark mark; /* on the sender's compute stream, of the work that the note vouches for */
} sw_note;

typedef struct sw_site {
    sw_endpoint *endpoint;
    sw_status (*deliver)(sw_endpoint *endpoint, int from, const sw_note *note, const bool *flags);
    sw_comm *comm;
    const sw_device *device;
    int rank;
    sw_layout *layout;
    sw_dtype dtype;
    sw_topology topology;
    sw_group shard_group, replica_group, team;
    sw_placement place;
    bool is_trainable;
    bool offloads_shards; /* never on the CPU */
} sw_site;

/* Completes a site whose first three fields are set. Free it after a failure too. */
sw_status sw_site_init(sw_site *self, const sw_layout *layout, const sw_model_config *config,
                       bool is_frozen);
void sw_site_free(sw_site *self);

/* Locked. `to` is a run of ranks that holds this one. All get the note once its mark has passed,
 * but a rank alone gets it at once, and has its streams wait instead. A failure ends the
 * communicator. */
void sw_site_announce(const sw_site *self, sw_group to, sw_note note, sw_bytes flags);
/* Locked. Sends at once, to another rank. */
void sw_site_send(const sw_site *self, int to, sw_note note);

/* Of a vote among a run of ranks on what to do next. */
sw_vote_kind sw_site_vote_kind(const sw_site *self, sw_group group);
/* Of the shard group's vote on reads and writes. */
sw_vote_kind sw_site_shard_vote_kind(const sw_site *self);
/* A ballot's value. Marks differ among ranks, and don't count. */
uint64_t sw_note_digest(sw_note note, sw_bytes flags);

/* Room for whole units: an arena for those in use, then a place of its own for each. */
typedef struct sw_rooms {
    const sw_packing *packing;
    int64_t arena_elems;
    int64_t padding_elems; /* after each unit, for a collective that takes equal shards */
} sw_rooms;

/* The arena has sw_working_elems(), except that tests' small models run out as large ones do. */
sw_rooms sw_site_rooms(const sw_site *self, bool trainable_only, bool has_arena, bool is_padded);

static inline int64_t sw_room_elems(sw_rooms rooms, int unit)
{
    return rooms.packing->units[unit].elem_count + rooms.padding_elems;
}

static inline int64_t sw_own_place(sw_rooms rooms, int unit)
{
    return rooms.arena_elems + rooms.packing->units[unit].whole_offset + unit * rooms.padding_elems;
}

static inline int64_t sw_rooms_end(sw_rooms rooms)
{
    int last = rooms.packing->place->layout->unit_count - 1;
    return sw_own_place(rooms, last) + sw_room_elems(rooms, last);
}

#endif
