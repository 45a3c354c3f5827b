/* Note on turns. NCCL's sends and receives block their stream until the peer's run too, so ranks
 * that issue them as requests happen to come would deadlock. Rank 0 therefore hears of each
 * transfer once both its ends are ready, and sorts the transfers into numbered turns. Every rank
 * runs its part of each turn as one group, in the order of the turns. The lowest unfinished turn is
 * then first in line on all its ranks, so it always completes.
 *
 * A rank gets a new turn only while it has fewer than two unfinished. Transfers collect meanwhile,
 * so that under load a turn has many, and they share the links. */
#ifndef SW_COMM_TURNS_H
#define SW_COMM_TURNS_H

#include "base/error.h"

#define SW_OPEN_TURNS 2
/* Of one rank in one turn; well below what NCCL allows in a group. */
#define SW_MOST_MOVES 256

/* The oldest transfer with that peer and direction that has had no turn yet. */
typedef struct sw_move {
    int32_t peer, is_send;
} sw_move;

typedef struct sw_turns sw_turns;

sw_status sw_turns_create(int rank_count, sw_turns **out);
void sw_turns_destroy(sw_turns *turns);

sw_status sw_turns_add(sw_turns *turns, int from, int to);
/* That rank has finished its oldest turn. */
void sw_turns_finish(sw_turns *turns, int rank);

/* Makes a turn if any transfer can have one, and tells each of its ranks their moves. */
typedef sw_status (*sw_tell_moves_fn)(void *context, int rank, const sw_move *moves, int count);
sw_status sw_turns_deal(sw_turns *turns, sw_tell_moves_fn tell, void *context);

#endif
