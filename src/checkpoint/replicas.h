/* Replicas read a part each of the shard that they have in common, so that a checkpoint is read
 * once, and then get the other parts from each other. */
#ifndef SW_CHECKPOINT_REPLICAS_H
#define SW_CHECKPOINT_REPLICAS_H

#include "checkpoint/state.h"

/* Completes the loaded entries, of which each rank has its sw_entry_saved_range(). Collective. */
sw_status sw_replicas_share(const sw_state *state, const sw_entries *entries, sw_call call);

#endif
