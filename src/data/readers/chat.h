/* Chats need the model's template, so they are told from text and refused. */
#ifndef SW_DATA_READERS_CHAT_H
#define SW_DATA_READERS_CHAT_H

#include "base/error.h"

#define SW_CHAT_ADVICE                                                                             \
    "chats are not implemented; apply the tokenizer's chat template first, and give \"prompt\" "   \
    "and \"completion\" as strings, or \"input_ids\" with \"assistant_masks\""

/* Whether the text is a list of turns, as JSON or as Python prints it. */
bool sw_is_chat(const char *text, size_t size);
sw_status sw_refuse_chat(const char *column);

#endif
