/* Note on the all-gather. Each member of a group has a range of a unit, and all end with all of
 * them. In each step a member gets, from the one d places on, the d ranges that start there, and d
 * doubles (Bruck et al., 1997). The first steps go between hosts, among the members that have the
 * same place on theirs, and the rest go within the host. So a byte enters a host once, and all its
 * ranks share that work. Up to 8 hosts give each other their ranges directly, all at once: that is
 * one round for three, over the connections that the reduce-scatter keeps up to speed.
 *
 * All members start the same jobs in the same order, whenever their room is ready, and ask for each
 * step then. The rest is up to service threads alone. All functions but the first two are locked.
 */
#ifndef SW_ENGINE_ALL_GATHER_H
#define SW_ENGINE_ALL_GATHER_H

#include "engine/site.h"

#define SW_MOST_GATHER_STEPS 32

typedef struct sw_gather_job {
    int unit;
    int64_t base;        /* where the unit would start in the window, in elements */
    const bool *is_used; /* of a gradient, by a tensor's place in the unit; NULL for weights */

    /* The all-gather's own. */
    int64_t number;
    uint32_t missing_steps, owed_steps;
    int receiving[SW_MOST_GATHER_STEPS], sending;
    struct sw_gather_job *next;
} sw_gather_job;

typedef struct sw_all_gather {
    const sw_site *site;
    sw_note_kind kind;
    sw_group group;
    const sw_window *window;
    size_t elem_bytes;
    sw_range (*range_of)(const sw_placement *place, int unit, int rank);

    int host_size; /* in members */
    int step_count;
    int64_t started_count;
    sw_gather_job *jobs;
    sw_fifo requests;     /* notes that can't be answered yet */
    sw_put_piece *pieces; /* scratch */
} sw_all_gather;

/* Completes a struct whose first six fields are set. Free it after a failure too. */
sw_status sw_all_gather_init(sw_all_gather *self);
void sw_all_gather_free(sw_all_gather *self);

int sw_all_gather_step_count(int member_count, int host_size);

/* This rank's range must be in place. `job` is borrowed until it is finished. */
void sw_all_gather_start(sw_all_gather *self, sw_gather_job *job);
bool sw_gather_job_has_arrived(const sw_gather_job *job);
/* The others have all that they need of it, too. Only sw_all_gather_advance() makes it so. */
bool sw_gather_job_is_finished(const sw_gather_job *job);
bool sw_all_gather_is_moving(const sw_all_gather *self);

sw_status sw_all_gather_receive(sw_all_gather *self, const sw_note *note);
int *sw_all_gather_expect(sw_all_gather *self, const sw_note *note);
void sw_all_gather_advance(sw_all_gather *self, bool *moved);

#endif
