/* Renders chats with a model's Jinja template, as transformers' apply_chat_template() does, and
 * finds the parts that carry loss. The work is done by the Python helper, which is started by the
 * first rendering. One thread at a time may use a template. Nothing here is collective. */
#ifndef SW_DATA_CHAT_TEMPLATE_H
#define SW_DATA_CHAT_TEMPLATE_H

#include "base/buffer.h"

#define SW_CHAT_TEMPLATE_FILE "chat_template.jinja"
#define SW_CHAT_TEMPLATE_LIMIT_BYTES (1 << 20)

typedef struct sw_chat_template sw_chat_template;

/* Reads the file that --chat-template names. */
sw_status sw_chat_template_read(const char *path, sw_buffer *out);

/* Takes the template from the file `path`, or if that is NULL from the model's `folder`, which
 * also names the special tokens and may be NULL. Having no template is an error only once a chat is
 * rendered. Release `*out` with sw_chat_template_close(); it is NULL on failure. */
sw_status sw_chat_template_open(const char *folder, const char *path, sw_chat_template **out);
/* Stops the helper. Accepts NULL. */
void sw_chat_template_close(sw_chat_template *chat_template);

/* Whether there is a template at all. */
bool sw_chat_template_exists(const sw_chat_template *chat_template);

/* Changes with anything but the records and the purpose that could change a rendering. */
uint64_t sw_chat_template_digest(const sw_chat_template *chat_template);

typedef enum sw_chat_purpose {
    SW_CHAT_TRAIN_ON_ASSISTANT,
    SW_CHAT_TRAIN_ON_ALL,
    SW_CHAT_ANSWER /* the text ends where the assistant is to go on */
} sw_chat_purpose;

/* The text of one JSON object, with one of
 *   "messages", "conversations", "conversation" or "chat": turns, with role and content, or from
 *       and value;
 *   "prompt" and "completion": such turns each;
 *   "instruction" and "output", with "input" and "history" if wanted;
 * and if wanted "system", "tools", "documents" and "chat_template_kwargs". A list or an object may
 * come as a string that holds it, as in a table's cell. Other keys are passed over in silence. */
typedef struct sw_chat_record {
    const char *json;
    size_t size;
} sw_chat_record;

typedef struct sw_byte_span {
    uint32_t start, end;
} sw_byte_span;

/* Encode `text` as a whole, with no prefix, suffix or end token. A token carries loss if it
 * overlaps a span, unless it is among the first tokens that the text shares with `prompt`, encoded
 * the same way. */
typedef struct sw_rendered_chat {
    const char *problem; /* NULL, or what is wrong with this record; nothing else is then set */
    const char *warning; /* NULL, or something harmless to pass on; each kind comes only once */
    const char *text;    /* valid UTF-8 */
    size_t text_size;
    const char *prompt; /* empty but for a prompt with its completion */
    size_t prompt_size;
    const sw_byte_span *spans; /* in order, none empty, none overlapping */
    size_t span_count;
    /* For SW_CHAT_ANSWER: what the template puts after the assistant's words. May be empty. */
    const char *turn_end;
} sw_rendered_chat;

/* Fills `rendered[0..count)`, whose contents last until the next call. It may stop at the first
 * record with a problem, and leave the later ones empty. The call itself fails only for what is no
 * record's fault, such as a missing helper. A few hundred records a call are enough for speed. */
sw_status sw_chat_template_render(sw_chat_template *chat_template, sw_chat_purpose purpose,
                                  const sw_chat_record *records, size_t count,
                                  sw_rendered_chat *rendered);

#endif
