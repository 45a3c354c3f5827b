/* The transport of one world: some of a post's places, and two tags of their own. It makes no
 * communicator, since that blocks for ever if a rank goes out of reach meanwhile. */
#ifndef SW_COMM_ULFM_WORLD_H
#define SW_COMM_ULFM_WORLD_H

#include "comm/transport/transport.h"
#include "comm/ulfm/post.h"

#ifdef SW_HAVE_MPI

#define SW_NOTE_TAG 0 /* no world's */

/* `shape` has the ranks and hosts, and `places` is copied. Borrows `post`. */
sw_status sw_world_create(sw_post *post, int generation, const sw_transport *shape,
                          const int *places, sw_transport **out);

/* Throws away what has come from `place` for the world of that generation. */
void sw_world_discard(sw_post *post, int place, int generation);

#endif
#endif
