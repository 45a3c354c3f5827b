/* Copies within one process, gathered first and then shared out among the rank's threads. */
#ifndef SW_CHECKPOINT_MOVES_H
#define SW_CHECKPOINT_MOVES_H

#include "base/pool.h"
#include "device/device.h"

typedef struct sw_spot {
    const sw_device *device; /* NULL for the host */
    char *at;
    sw_dtype dtype; /* as in an entry */
} sw_spot;

/* At least one end is on the host, and the source is if the types differ. */
typedef struct sw_move {
    sw_spot from, to;
    int64_t size_bytes; /* at the source */
    bool may_round;     /* as in a read */
} sw_move;

/* Start from {pool}. */
typedef struct sw_moves {
    sw_pool *pool;
    sw_move *list;
    size_t count, capacity;
} sw_moves;

/* The move of `size_bytes` of the source from `first_byte` on. */
sw_move sw_move_part(sw_move move, int64_t first_byte, int64_t size_bytes);
sw_status sw_moves_add(sw_moves *moves, sw_move move);
/* Does the moves, unless `status` is a failure, and frees them. */
sw_status sw_moves_finish(sw_moves *moves, sw_status status);

#endif
