/* What a chat model is given to answer a user's turn. */
#ifndef SW_TRAIN_CHAT_PROMPT_H
#define SW_TRAIN_CHAT_PROMPT_H

#include "train/job/job.h"

/* Start from {0}. */
typedef struct sw_chat_prompt {
    sw_buffer text;
    sw_buffer turn_end; /* what the template puts after an answer; may be empty */
} sw_chat_prompt;

/* `system` may be NULL. Rank 0 renders it for all, since a template may write today's date. Release
 * `out` with sw_chat_prompt_free() whatever the outcome. Collective. */
sw_status sw_chat_prompt_make(const sw_job *job, const sw_settings *settings, const char *system,
                              const char *user, const sw_observer *observer, sw_chat_prompt *out);
void sw_chat_prompt_free(sw_chat_prompt *prompt);

#endif
