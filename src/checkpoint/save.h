/* What a caller with a collective of its own in each step needs to spare sw_save_poll()'s. */
#ifndef SW_CHECKPOINT_SAVE_H
#define SW_CHECKPOINT_SAVE_H

#include <shardwright/checkpoint.h>

/* While this holds on any rank, sw_save_poll() does nothing. Not collective. */
bool sw_save_is_busy(const sw_save *save);

#endif
