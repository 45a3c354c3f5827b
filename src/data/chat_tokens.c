#include "data/chat_tokens.h"

static sw_status count_prompt(sw_chat_tokens *tokens, sw_encoder *encoder,
                              const sw_rendered_chat *chat, size_t *count)
{
    sw_ids *prompt = &tokens->prompt_ids;
    *count = prompt->count = 0;
    if (chat->prompt_size > 0)
        SW_TRY(sw_encoder_run(encoder, chat->prompt, chat->prompt_size, prompt));
    while (*count < prompt->count && *count < tokens->ids.count &&
           prompt->items[*count] == tokens->ids.items[*count])
        ++*count;
    return SW_OK;
}

sw_status sw_chat_tokens_make(sw_chat_tokens *tokens, sw_encoder *encoder,
                              const sw_rendered_chat *chat)
{
    size_t prompt_count;
    tokens->ids.count = tokens->labels.count = tokens->offsets.count = 0;
    SW_TRY(sw_encoder_run_with_offsets(encoder, chat->text, chat->text_size, &tokens->ids,
                                       &tokens->offsets));
    SW_TRY(count_prompt(tokens, encoder, chat, &prompt_count));
    for (size_t i = 0, next = 0; i < tokens->ids.count; i++) {
        uint32_t start = (uint32_t)tokens->offsets.items[2 * i];
        uint32_t end = (uint32_t)tokens->offsets.items[2 * i + 1];
        while (next < chat->span_count && chat->spans[next].end <= start) next++;
        bool takes_loss =
            i >= prompt_count && next < chat->span_count && chat->spans[next].start < end;
        SW_TRY(sw_ids_push(&tokens->labels, takes_loss ? tokens->ids.items[i] : SW_NO_LABEL));
    }
    return SW_OK;
}

void sw_chat_tokens_free(sw_chat_tokens *tokens)
{
    sw_ids_free(&tokens->ids);
    sw_ids_free(&tokens->labels);
    sw_ids_free(&tokens->offsets);
    sw_ids_free(&tokens->prompt_ids);
}
