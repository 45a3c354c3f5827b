/* The token that ends a chat model's answers, which needn't be the one that ends its texts. */
#ifndef SW_TRAIN_SOURCE_TURN_END_H
#define SW_TRAIN_SOURCE_TURN_END_H

#include "train/source/source.h"

/* For a run on chats: makes the generation_config.json that is saved name it, so that
 * transformers' generate() stops there. Not collective. */
sw_status sw_turn_end_carry(sw_source *source, const sw_settings *settings,
                            const sw_observer *observer);

#endif
