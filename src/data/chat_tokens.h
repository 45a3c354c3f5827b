/* From a rendered chat to its tokens and labels, as TRL makes them. */
#ifndef SW_DATA_CHAT_TOKENS_H
#define SW_DATA_CHAT_TOKENS_H

#include "data/chat_template.h"
#include "data/tokenizer.h"

/* Start from {0}. It keeps its memory from one chat to the next. */
typedef struct sw_chat_tokens {
    sw_ids ids, labels;
    sw_ids offsets, prompt_ids;
} sw_chat_tokens;

sw_status sw_chat_tokens_make(sw_chat_tokens *tokens, sw_encoder *encoder,
                              const sw_rendered_chat *chat);
void sw_chat_tokens_free(sw_chat_tokens *tokens);

#endif
