/* What the trainer needs for saving, beyond the public calls. */
#ifndef SW_CHECKPOINT_SAVE_H
#define SW_CHECKPOINT_SAVE_H

#include <shardwright/checkpoint.h>

/* sw_state_add_model() for the parameters that `is_listed` marks, or with NULL for all. Borrows
 * that. Not collective. */
sw_status sw_state_add_params(sw_state *state, const char *part, sw_model *model,
                              const bool *is_listed);

/* While this holds on any rank, sw_save_poll() does nothing, and its collective can be spared. Not
 * collective. */
bool sw_save_is_busy(const sw_save *save);

#endif
