/* Room for this rank's contributions, from their first write until every rank of the team has
 * added its part. All but the first function are locked. */
#ifndef SW_ENGINE_STAGING_H
#define SW_ENGINE_STAGING_H

#include "comm/comm.h"
#include "engine/arena.h"

typedef struct sw_parcel {
    int64_t number, microbatch, offset;
    int unit;
    int missing_receipts;
} sw_parcel;

typedef struct sw_staging {
    /* The arena, then a place of its own for each unit, which takes memory only under zero1,
     * or if a micro-batch works on more units at once than the arena holds. */
    sw_window window;
    sw_arena arena;
    sw_parcel *parcels; /* handed over, oldest first */
    int parcel_count;
    int64_t sent_count;
    sw_mark vacated; /* on the reduce stream: room that has been returned is free from there on */
} sw_staging;

sw_status sw_staging_init(sw_model *model);
void sw_staging_close(sw_model *model);
int64_t sw_staging_arena_elems(const sw_mesh *mesh, int64_t working_elems);

/* May wait for earlier contributions to be added. */
sw_status sw_staging_take(sw_model *model, int unit, const char *call, int64_t *offset,
                          float **room);
/* Keeps the room until the receipts for the number that it returns have come. */
int64_t sw_staging_hand_over(sw_model *model, int unit, int64_t microbatch, int64_t offset);
void sw_staging_receive(sw_model *model, int64_t number);

#endif
