/* Copies out of any rank's host memory, on any transport and device.
 *
 * Note on fetches. The ranks tell each other what they want. All that is asked of one rank, in the
 * order of those who ask, is its run. In each round every rank puts the next stretch of its run in
 * its window, where the others read their parts. Rounds use two halves of the window in turn, so
 * that one meeting a round is enough. */
#ifndef SW_CHECKPOINT_FETCHES_H
#define SW_CHECKPOINT_FETCHES_H

#include "checkpoint/backup/moves.h"
#include "comm/comm.h"

/* A rank takes room for three of these. */
#define SW_FETCH_STRETCH_BYTES ((int64_t)8 << 20)

typedef struct sw_fetch {
    int holder;
    sw_move move; /* whose source is an address that the holder has given out */
} sw_fetch;

/* Start from {0}. */
typedef struct sw_fetches {
    sw_fetch *list;
    size_t count, capacity;
} sw_fetches;

sw_status sw_fetches_add(sw_fetches *fetches, sw_fetch fetch);
/* Does the fetches, unless `status` is a failure on any rank, and frees them. The ranks agree on
 * the outcome. Collective. */
sw_status sw_fetches_finish(sw_fetches *fetches, sw_comm *comm, sw_call call, sw_status status);

#endif
