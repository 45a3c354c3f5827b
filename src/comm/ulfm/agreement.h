/* How the ranks under MPI agree on who is left, with no leader to lose. MPIX_Comm_shrink can't
 * serve: it waits for a rank that is out of reach, which MPI doesn't call dead.
 *
 * Note on the protocol. A joining rank publishes a generation and the ranks that it counts out. It
 * counts out the dead and the silent, and whoever those that it counts in have counted out, and it
 * takes their highest generation. It has formed a world when all that it counts in say the same.
 * Others may by then have learnt of a further loss; their notes show that, and it joins again.
 *
 * Nobody is ever counted in again, so the worlds that a rank offers to be in are nested. It offers
 * only a strict majority of its last world's ranks that aren't certainly gone. Two such majorities
 * share a rank, so they can't both go on. A rank without one leaves and counts nobody out, and
 * nobody listens to a rank that is out, so a minority that comes back disturbs nothing. */
#ifndef SW_COMM_ULFM_AGREEMENT_H
#define SW_COMM_ULFM_AGREEMENT_H

#include <shardwright/comm.h>

#include "comm/ulfm/board.h"

#ifdef SW_HAVE_MPI

/* The places of a world's ranks, in their order. */
typedef struct sw_members {
    int count;
    int *places;
} sw_members;

/* Blocks until the ranks that are left agree, and makes `members` those. If the job has finished
 * instead, so has this rank's stage. */
sw_status sw_agreement_reach(sw_board *board, const sw_comm_config *config, bool is_after_loss,
                             sw_members *members);

/* Whether the world that this rank has formed is over, and why, as of the last poll. */
bool sw_agreement_is_broken(const sw_board *board, const sw_members *members, char *text,
                            size_t capacity);

/* Publishes a last stage, and stays until the others know enough to do without this rank. */
void sw_agreement_leave(sw_board *board, sw_stage stage);

#endif
#endif
